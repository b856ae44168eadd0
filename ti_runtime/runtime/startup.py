"""Choosing the arch and the settings of a new program."""

import difflib
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ti_runtime.backends import devices
from ti_runtime.runtime.config import DEFAULTS, Arch, Config, chosen_options, configure

TAICHI_VERSION = (1, 7, 4)  # whose language this is


class _Fixed(NamedTuple):
    arch: Arch
    seed: int


# Like the current program, this holds for the whole process. It must outlast `ti.reset()`, so it is no part of one.
_fixed: _Fixed | None = None


@contextmanager
def fixed_arch_and_seed(arch: Arch, seed: int) -> Iterator[None]:
    """Within the block `ti.init` takes these two whatever it is given, and never falls back. Other options hold."""
    global _fixed
    before, _fixed = _fixed, _Fixed(arch, seed)
    try:
        yield
    finally:
        _fixed = before


def is_for_a_job() -> bool:
    """Of a program that starts now."""
    return _fixed is not None


def why_unavailable(arch: Arch) -> str | None:
    if arch is Arch.cuda:
        return "TI_ENABLE_CUDA is 0" if os.environ.get("TI_ENABLE_CUDA") == "0" else devices.why_no_cuda()
    return (
        None
        if arch is Arch.cpu
        else "it is not supported, as back ends besides CUDA and the host's CPU are out of scope"
    )


def _choose(wanted: Sequence[Arch], enable_fallback: bool) -> Arch:
    reasons = []
    for arch in wanted:
        if not isinstance(arch, Arch):
            raise TypeError(f"arch must be ti.cpu, ti.cuda or ti.gpu, not {arch!r}")
        if (reason := why_unavailable(arch)) is None:
            return arch
        reasons.append(f"Arch {arch.name} is not available: {reason}.")
    if not enable_fallback:
        raise RuntimeError(reasons[0])
    best = Arch.cpu if {Arch.cuda, Arch.x64, Arch.arm64} & {*wanted} or why_unavailable(Arch.cuda) else Arch.cuda
    warnings.warn(f"{reasons[0]} Falling back to {'the CPU' if best is Arch.cpu else 'CUDA'}.", stacklevel=4)
    return best


def _require_version(text: str) -> None:
    if not (match := re.match(r"(\d+)\.(\d+)(?:\.(\d+)|$)", text)):
        raise ValueError(
            f"The require_version should be formatted following PEP 440, as major.minor.patch, not {text!r}"
        )
    wanted = tuple(map(int, match.groups("0")))
    if wanted[0] != TAICHI_VERSION[0] or wanted > TAICHI_VERSION:
        ours = ".".join(map(str, TAICHI_VERSION))
        raise RuntimeError(f"Taichi version mismatch. Required version >= {text}, but this is the language of {ours}.")


def _require_known(options: dict[str, Any]) -> None:
    if "default_up" in options:
        raise KeyError("'default_up' is always the unsigned type of 'default_ip'. Please set 'default_ip' instead.")
    if unknown := [name for name in options if name not in DEFAULTS]:
        hint = "".join(f". Did you mean {close}?" for close in difflib.get_close_matches(unknown[0], DEFAULTS, 1))
        raise KeyError(f"Unrecognized keyword argument(s) for ti.init: {', '.join(unknown)}{hint}")


def choose_config(
    arch: Arch | Sequence[Arch] | None, enable_fallback: bool, require_version: str | None, options: dict[str, Any]
) -> tuple[Config, bool]:
    """The settings that the arguments of `ti.init` and the environment ask for, and whether they name a log level."""
    _require_known(options)
    if require_version is not None:
        _require_version(require_version)
    if _fixed:
        arch, enable_fallback, options = _fixed.arch, False, options | {"random_seed": _fixed.seed}
    if named := os.environ.get("TI_ARCH"):
        if named not in Arch.__members__:
            raise ValueError(f"TI_ARCH={named} is not valid: use cpu or cuda")
        # A program that forbids the fallback must not be moved to another arch behind its back.
        arch = Arch[named] if enable_fallback or arch is None else arch
    config = configure(chosen := chosen_options(options))
    wanted: Sequence[Any] = arch if isinstance(arch, list | tuple) and arch else [arch or Arch.cpu]
    config.arch = _choose(wanted, enable_fallback)
    return config, "log_level" in chosen
