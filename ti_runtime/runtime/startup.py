"""`ti.init`: chooses an arch and starts a program."""

import difflib
import os
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from ti_runtime.backends import cuda
from ti_runtime.runtime import program
from ti_runtime.runtime.config import Arch, Config, configure

# Taichi's options that mean nothing here.
_IGNORED = frozenset(
    """
    require_version log_level print_ir print_kernel_llvm_ir device_memory_GB device_memory_fraction packed
    """.split()  # noqa: SIM905
)


def _choose(wanted: Sequence[Arch], enable_fallback: bool) -> Arch:
    reasons = []
    for arch in wanted:
        if not isinstance(arch, Arch):
            raise TypeError(f"arch must be ti.cpu, ti.cuda or ti.gpu, not {arch!r}")
        reason = {Arch.cpu: lambda: None, Arch.cuda: cuda.why_unavailable}.get(arch, lambda: "it is not supported")()
        if reason is None:
            return arch
        reasons.append(f"Arch {arch.name} is not available: {reason}.")
    if not enable_fallback:
        raise RuntimeError(reasons[0])
    best = Arch.cpu if Arch.cuda in wanted or cuda.why_unavailable() else Arch.cuda
    warnings.warn(f"{reasons[0]} Falling back to {'the CPU' if best is Arch.cpu else 'CUDA'}.", stacklevel=3)
    return best


def init(arch: Arch | Sequence[Arch] | None = None, enable_fallback: bool = True, **options: Any) -> None:
    """Starts a new program, which ends the arrays and fields of the one before. `Config` lists the options."""
    known = {field.name for field in fields(Config)} | _IGNORED
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, 1)
        raise KeyError(
            f"Unrecognized keyword argument(s) for ti.init: {name}" + (f". Did you mean {close[0]}?" if close else "")
        )
    if named := os.environ.get("TI_ARCH"):
        if named not in Arch.__members__:
            raise ValueError(f"TI_ARCH={named} is not valid: use cpu or cuda")
        # A program that forbids the fallback must not be moved to another arch behind its back.
        arch = Arch[named] if enable_fallback or arch is None else arch
    config = configure(options)
    wanted: Sequence[Any] = arch if isinstance(arch, list | tuple) else [arch or Arch.cpu]
    program.start(replace(config, arch=_choose(wanted, enable_fallback)))
