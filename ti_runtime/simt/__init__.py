"""`ti.simt`: what the iterations of a loop can do together on CUDA, as the threads of warps, blocks and the grid."""

from ti_runtime.base.absent import Absent
from ti_runtime.simt import block, grid, warp

__all__ = ["block", "grid", "subgroup", "warp"]

subgroup = Absent("ti.simt.subgroup", "Vulkan's subgroups, in whose place CUDA has ti.simt.warp")
