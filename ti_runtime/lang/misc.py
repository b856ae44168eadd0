"""`ti.lang.misc`: what this machine and this runtime support."""

import enum
from typing import Any

from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.startup import why_unavailable

__all__ = ["get_host_arch_list", "is_arch_supported", "is_extension_supported", "loop_unique"]

extension = enum.Enum("extension", "adstack assertion bls data64 extfunc mesh quant quant_basic sparse")


def is_extension_supported(arch: Arch, ext: extension) -> bool:
    return arch in (Arch.cpu, Arch.cuda) and ext.name not in ("bls", "extfunc", "mesh")


def is_arch_supported(arch: Arch) -> bool:
    return why_unavailable(arch) is None


def get_host_arch_list() -> list[Arch]:
    return [Arch.cpu]


def loop_unique(val: Any, covers: Any = None) -> Any:
    """Gives `val`. The compiler works out for itself which indices no two iterations share."""
    return val
