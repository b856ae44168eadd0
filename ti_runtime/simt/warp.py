"""`ti.simt.warp`. A warp is 32 consecutive threads of a block, and a mask has a bit for each that takes part."""

from collections.abc import Callable
from typing import Any

from ti_runtime.base.dtypes import DataType, f32, i32, u32
from ti_runtime.values.cooperation import as_number, as_vote, together

__all__ = [
    "active_mask",
    "all_nonzero",
    "any_nonzero",
    "ballot",
    "match_all",
    "match_any",
    "shfl_down_f32",
    "shfl_down_i32",
    "shfl_sync_f32",
    "shfl_sync_i32",
    "shfl_up_f32",
    "shfl_up_i32",
    "shfl_xor_i32",
    "sync",
    "unique",
]


def all_nonzero(mask: Any, predicate: Any) -> Any:
    return together("warp.all_nonzero", i32, as_number(mask, u32), as_vote(predicate))


def any_nonzero(mask: Any, predicate: Any) -> Any:
    return together("warp.any_nonzero", i32, as_number(mask, u32), as_vote(predicate))


def unique(mask: Any, predicate: Any) -> Any:
    """Whether the predicate is true in all lanes, or in none."""
    return together("warp.unique", i32, as_number(mask, u32), as_vote(predicate))


def ballot(predicate: Any) -> Any:
    """A bit for each lane in which it is true. All 32 take part."""
    return together("warp.ballot", u32, as_vote(predicate))


def _shuffle(way: str, dtype: DataType) -> Callable[[Any, Any, Any], Any]:
    def shuffle(mask: Any, val: Any, offset: Any) -> Any:
        """Another lane's `val`, or this one's own if there is no such lane."""
        return together(f"warp.shfl_{way}", dtype, as_number(mask, u32), as_number(val, dtype), as_number(offset, i32))

    shuffle.__name__ = shuffle.__qualname__ = f"shfl_{way}_{dtype.name}"
    return shuffle


shfl_sync_i32, shfl_up_i32, shfl_down_i32, shfl_xor_i32 = (_shuffle(way, i32) for way in ("sync", "up", "down", "xor"))
shfl_sync_f32, shfl_up_f32, shfl_down_f32 = (_shuffle(way, f32) for way in ("sync", "up", "down"))


def match_any(mask: Any, value: Any) -> Any:
    """The mask of the lanes that have this one's value."""
    return together("warp.match_any", u32, as_number(mask, u32), as_number(value, i32))


def match_all(mask: Any, val: Any) -> Any:
    """The mask if all its lanes have one value, and else 0."""
    return together("warp.match_all", u32, as_number(mask, u32), as_number(val, i32))


def active_mask() -> Any:
    return together("warp.active_mask", u32)


def sync(mask: Any) -> None:
    together("warp.sync", None, as_number(mask, u32))
