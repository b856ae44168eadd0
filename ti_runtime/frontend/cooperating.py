"""A kernel that uses `ti.simt`. It is compiled alone, for any shapes and with no optimisation, as hand-written code is.

So no pass needs to know of barriers, and each iteration has the thread that its author counts on.
"""

from ti_runtime.base.errors import TaichiCompilationError
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cuda
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.meaning import meaning_of, recorded
from ti_runtime.ir.schedule import External, Schedule, fields_of
from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.environment import Environment, declare_external
from ti_runtime.runtime.finishing import finish
from ti_runtime.runtime.launcher import nothing_known
from ti_runtime.runtime.program import Program

_MOST_SHARED_BYTES, _MOST_THREADS = 48 << 10, 1024


def _check(kernel: ir.Kernel) -> None:
    for piece in kernel.body:
        shared = (each for each in walk.buffers((piece,)) if each.kind is ir.Kind.SHARED and each.layout)
        size = sum(each.layout.span(each.components) * each.dtype.size for each in shared if each.layout)
        if size and not isinstance(piece, ir.Parallel):
            raise TaichiCompilationError(f"Kernel {kernel.name} uses a SharedArray outside a parallel loop")
        if size > _MOST_SHARED_BYTES:
            raise TaichiCompilationError(
                f"A loop of {kernel.name} has {size:,} bytes of SharedArrays, and the limit is {_MOST_SHARED_BYTES:,}"
            )
        if isinstance(piece, ir.Parallel) and walk.cooperates(piece.body) and (piece.block_dim or 0) > _MOST_THREADS:
            raise TaichiCompilationError(
                f"A loop of {kernel.name} has block_dim={piece.block_dim}, and a block may have {_MOST_THREADS} threads"
            )


def compiled_alone(owner: Program, kernel: ir.Kernel, environment: Environment) -> tuple[External, Environment]:
    _check(kernel)
    fast_math, facts = owner.config.fast_math, nothing_known(kernel.params, may_overlap=True)
    assembly = compile_schedule(Schedule.of_call(kernel), facts, Cuda(Options(False, fast_math)), as_kernel=True)
    build, refusal = (
        assembly.build,
        f"Kernel {kernel.name} uses ti.simt, so it cannot run on the CPU. It needs arch cuda.",
    )
    if owner.config.arch is Arch.cuda:
        build, refusal = finish(assembly, owner.backend.compiler), ""
    slots = list(dict.fromkeys([*assembly.roots, *fields_of(kernel.traced or kernel)]))
    meaning = recorded(meaning_of(kernel, fast_math), slots)
    roots = [environment.fields[slot] for slot in slots]
    return declare_external(kernel.name, kernel.params, build, roots, meaning, refusal)
