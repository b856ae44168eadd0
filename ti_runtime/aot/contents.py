"""`contents.json`: what `ti.aot.load` needs beyond the metadata.

These records and those of `build_records` are stored by field name, so they are the format: a field is never renamed or
given another meaning. One may be added, with a default and `codec.ADDED`. An earlier release takes a field that it does
not know for damage, so `container.VERSION` goes up if a file that some release reads can then hold it. Records refer to
each other by position.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ti_runtime.aot import codec
from ti_runtime.aot.build_records import BuildRecord
from ti_runtime.base.dtypes import DataType
from ti_runtime.ir.nodes import Layout

FILE = "contents.json"


@dataclass(frozen=True)
class Type:
    """An annotation. What is None is left to the argument."""

    kind: str  # "scalar", "matrix", "struct", "argpack", "tuple", "ndarray", "texture", "rw_texture" or "template"
    dtype: DataType | None = None
    shape: tuple[int | None, ...] | None = None
    ndim: int | None = None
    members: tuple[tuple[str, Type], ...] = ()
    format: str | None = None
    is_wide: bool = False  # of the arrays that a variant is for: an extent needs 64 bits


@dataclass(frozen=True)
class Constant:
    """The value of a template."""

    kind: str  # "none", "bool", "int", "float", "str", "dtype", "type", "field", "tuple", "list", "matrix" or "struct"
    text: str = ""
    items: tuple[Constant, ...] = ()


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type


@dataclass(frozen=True)
class Variant:
    """The code for one choice of array types and template values. `choices` has an entry for each parameter."""

    code: int
    choices: tuple[Type | Constant, ...]


@dataclass(frozen=True)
class KernelRecord:
    name: str
    parameters: tuple[Parameter, ...]
    result: Type | None
    variants: tuple[Variant, ...]


@dataclass(frozen=True)
class Code:
    build: BuildRecord
    roots: tuple[int, ...]  # the regions that it uses
    meaning: str  # what stores know it by; `ir.meaning` writes and reads it


@dataclass(frozen=True)
class DispatchRecord:
    kernel: KernelRecord
    args: tuple[str, ...]


@dataclass(frozen=True)
class LoopRecord:
    body: int
    count: int | str
    flag: str | None


@dataclass(frozen=True)
class GraphRecord:
    """A node refers only to earlier ones, and the last is the root. A tuple of them runs in order."""

    args: dict[str, Type]
    nodes: tuple[DispatchRecord | LoopRecord | tuple[int, ...], ...]


@dataclass(frozen=True)
class LayoutRecord:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    component_stride: int = 1
    alignment: int = 1

    @staticmethod
    def of(layout: Layout) -> LayoutRecord:
        return LayoutRecord(layout.shape, layout.strides, layout.component_stride, layout.alignment)

    def restore(self) -> Layout:
        return Layout(
            shape=self.shape, strides=self.strides, component_stride=self.component_stride, alignment=self.alignment
        )


@dataclass(frozen=True)
class TreeRecord:
    """Sparse or quantized fields. The code relies on the places that `compiler/trees/layout.py` makes of these."""

    words: str  # those of `ir.trees.Tree`, as JSON
    budget: int
    values: bytes | None  # as `runtime/trees/snapshots.py` packs them; None: zeros


@dataclass(frozen=True)
class Region:
    """Where the numbers of a scalar, vector or matrix field lie in the root buffer. A tree has memory of its own."""

    name: str
    offset: int
    dtype: DataType
    element_shape: tuple[int, ...]
    layout: LayoutRecord
    tree: TreeRecord | None = field(default=None, metadata=codec.ADDED)


@dataclass(frozen=True)
class Field:
    """It has a region or, if its elements are structs, members."""

    region: int | None = None
    origin: tuple[int, ...] | None = None
    members: dict[str, Field] = field(default_factory=dict)
    component: int | None = None  # if it is one component of the region's elements
    member: int | None = field(default=None, metadata=codec.ADDED)  # if the region is a tree


@dataclass(frozen=True)
class Contents:
    arch: str  # "cpu" or "cuda"
    code: tuple[Code, ...]
    kernels: dict[str, KernelRecord]
    graphs: dict[str, GraphRecord]
    regions: tuple[Region, ...]
    fields: dict[str, Field]
    values: bytes | None  # of the root buffer; None: zeros
    driver: bytes | None  # CPU: the pool of threads, for a machine that cannot compile its own
