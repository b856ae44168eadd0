"""The passes for the CPU."""

from ti_runtime.compiler.cpu.partition import CHOICES, partition
from ti_runtime.compiler.cpu.split_sums import split_loop, split_sums
from ti_runtime.compiler.cpu.wavefronts import sweep_wavefronts
from ti_runtime.compiler.optimize.fuse import fuse
from ti_runtime.compiler.optimize.line_up import line_up
from ti_runtime.compiler.passes.common import CODE, Pass, for_any_machine, on_each
from ti_runtime.ir import nodes as ir

ARRANGING = (
    *for_any_machine(Pass("split_sums", on_each(CODE, split_sums)), split_loop),
    Pass("fuse", fuse),
    Pass("wavefronts", sweep_wavefronts),
    Pass("line_up", on_each(ir.LoopTask, line_up)),
)

MAPPING = (Pass("partition", on_each(CODE, partition), False, choices=CHOICES),)
