"""What a launch needs to know of an array. Unlike a view, it keeps neither the memory nor the program alive."""

from dataclasses import dataclass

from ti_runtime.base.dtypes import DataType
from ti_runtime.ir.nodes import FieldSlot, Layout


@dataclass(frozen=True, eq=False)
class Footprint:
    """Of an ndarray, or with a `slot` of a field. Both are the program's own, and neither is a texture."""

    pointer: int
    dtype: DataType
    element_shape: tuple[int, ...]
    layout: Layout
    token: str
    name: str = ""
    slot: FieldSlot | None = None
    handle: None = None

    @property
    def key(self) -> FieldSlot | str:
        """An ndarray that takes the place of a freed one is as good as that one. A field is not."""
        return self.slot or self.token
