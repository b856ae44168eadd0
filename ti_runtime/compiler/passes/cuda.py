"""The passes for a GPU."""

from ti_runtime.compiler.cuda.alternate import alternate
from ti_runtime.compiler.cuda.batch_accesses import batch_accesses
from ti_runtime.compiler.cuda.guard_turns import guard_turns
from ti_runtime.compiler.cuda.hand_over import hand_over
from ti_runtime.compiler.cuda.hide_constants import hide_constants
from ti_runtime.compiler.cuda.lanes import imitate_lanes, mark_lane_sums, marked, spread_over_lanes
from ti_runtime.compiler.cuda.lift_loads import lift_loads
from ti_runtime.compiler.cuda.map_threads import map_threads, split_epilogue, unroll_inner_loops
from ti_runtime.compiler.cuda.map_tiles import map_tiles
from ti_runtime.compiler.cuda.one_colour import take_one_colour
from ti_runtime.compiler.cuda.pack_scatters import pack_scatters
from ti_runtime.compiler.cuda.persist import persist
from ti_runtime.compiler.cuda.quick_roots import quick_roots
from ti_runtime.compiler.cuda.read_ahead import read_ahead
from ti_runtime.compiler.cuda.rotate import rotate
from ti_runtime.compiler.cuda.row_adds import row_adds
from ti_runtime.compiler.cuda.sift import sift
from ti_runtime.compiler.cuda.streams.passes import stream_chains
from ti_runtime.compiler.cuda.time_tiles import tile_time
from ti_runtime.compiler.cuda.update_late import update_late
from ti_runtime.compiler.optimize.fuse import fuse
from ti_runtime.compiler.optimize.line_up import line_up
from ti_runtime.compiler.passes.common import CODE, Pass, for_any_machine, on_each
from ti_runtime.compiler.tiling.recompute import recompute_temporaries
from ti_runtime.ir import nodes as ir

ARRANGING = (
    *for_any_machine(Pass("mark_lane_sums", on_each(ir.LoopTask, mark_lane_sums)), marked),
    Pass("pack_scatters", on_each(ir.LoopTask, pack_scatters)),
    Pass("fuse", fuse),
    Pass("streams", stream_chains),
    Pass("time_tiles", tile_time),
    Pass("recompute", recompute_temporaries),
    Pass("update_late", update_late),
    Pass("rotate", rotate),
    Pass("line_up", on_each(ir.LoopTask, line_up)),
    Pass("lift_loads", on_each(ir.LoopTask, lift_loads)),
    Pass("batch_accesses", on_each(CODE, batch_accesses)),
    Pass("alternate", alternate),
)

MAPPING = (
    Pass("one_colour", on_each(ir.LoopTask, take_one_colour)),
    Pass("persist", persist),
    Pass("lanes", on_each(ir.LoopTask, spread_over_lanes)),
    Pass("imitate_lanes", on_each(ir.LoopTask, imitate_lanes), False),
    Pass("sift", on_each(ir.LoopTask, sift)),
    Pass("read_ahead", on_each(ir.LoopTask, read_ahead)),
    Pass("unroll", on_each(ir.LoopTask, unroll_inner_loops)),
    Pass("quick_roots", on_each(ir.LoopTask, quick_roots)),
    Pass("hand_over", hand_over),
    Pass("split_epilogue", on_each(ir.LoopTask, split_epilogue), False),
    Pass("map_tiles", on_each(ir.TiledTask, map_tiles), False),
    Pass("map_threads", on_each(CODE, map_threads), False, choices=("block_tables", "jam")),
    Pass("row_adds", on_each(ir.MappedTask, row_adds)),
    Pass("hide_constants", on_each(ir.MappedTask, hide_constants), False),
    Pass("guard_turns", guard_turns),
)
