"""`ti._lib.core`: programs ask it which back ends and windows are present."""

from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.startup import why_unavailable

GGUI_AVAILABLE = True


def with_cuda() -> bool:
    return why_unavailable(Arch.cuda) is None


def _absent(*args: object) -> bool:
    return False


with_vulkan = with_metal = with_opengl = with_dx11 = with_dx12 = with_amdgpu = _absent
