"""`ti._lib.core`: private in Taichi, yet programs ask it which back ends and windows are present."""

import sys

from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.startup import why_unavailable

GGUI_AVAILABLE = False


def with_cuda() -> bool:
    return why_unavailable(Arch.cuda) is None


def _absent(*args: object) -> bool:
    return False


with_vulkan = with_metal = with_opengl = with_dx11 = with_dx12 = with_amdgpu = _absent
core = sys.modules[f"{__name__}.core"] = sys.modules[__name__]
