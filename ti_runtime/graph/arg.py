"""A graph's symbolic arguments."""

import enum
import warnings
from dataclasses import dataclass
from typing import Any

from ti_runtime.arrays.annotations import NdarrayType, RWTextureType, TextureType
from ti_runtime.arrays.triplets import Triplets, sparse_matrix_builder
from ti_runtime.base.dtypes import DataType, f32, f64
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.runtime.formats import Format, texel_of
from ti_runtime.runtime.view import ArrayType
from ti_runtime.values.matrix_type import MatrixType, element_of


class ArgKind(enum.Enum):
    SCALAR = 0
    MATRIX = 1
    NDARRAY = 2
    TEXTURE = 3
    RWTEXTURE = 4
    SPARSE_MATRIX_BUILDER = 5


_NEEDED = {
    ArgKind.SCALAR: ["dtype"],
    ArgKind.MATRIX: ["dtype"],
    ArgKind.NDARRAY: ["dtype", "ndim"],
    ArgKind.TEXTURE: ["ndim"],
    ArgKind.RWTEXTURE: ["ndim", "fmt"],
    ArgKind.SPARSE_MATRIX_BUILDER: ["dtype"],
}
_TEXTURES = (ArgKind.TEXTURE, ArgKind.RWTEXTURE)
_GONE = "deprecated in v1.6.0, and"


def _refusal(tag: ArgKind, keyword: str) -> str:
    """Taichi 1.7 refuses the keywords of its earlier releases in these terms, which programs match."""
    if keyword == "element_shape" and tag is ArgKind.SCALAR:
        return f"The element_shape argument for scalar is {_GONE} is removed in v1.7.0. Please remove them."
    if keyword == "element_shape" and tag is ArgKind.NDARRAY:
        return (
            f"The element_shape argument for ndarray is {_GONE} it is removed in v1.7.0. "
            "Please use vector or matrix data type instead."
        )
    if keyword == "shape" and tag in _TEXTURES:
        return (
            f"The shape argument for texture is {_GONE} it is removed in v1.7.0. Please use ndim instead. "
            "(Note that you no longer need the exact texture size.)"
        )
    if keyword in ("channel_format", "num_channels") and tag in _TEXTURES:
        return "The channel_format and num_channels arguments " + (
            f"for texture are {_GONE} they are removed in v1.7.0. Please use fmt instead."
            if tag is ArgKind.RWTEXTURE
            else "are no longer required for non-RW textures since v1.6.0, and they are removed in v1.7.0. "
            "Please remove them."
        )
    return f"Invalid argument: {keyword}, you can only create a graph argument with: {['tag', 'name', *_NEEDED[tag]]}"


def _settled(tag: ArgKind, name: str, given: dict[str, Any]) -> dict[str, Any]:
    """The keywords that were given, which must be those that the kind needs."""
    given = {keyword: value for keyword, value in given.items() if value is not None}
    if tag is ArgKind.NDARRAY and "field_dim" in given:
        text = "The field_dim argument for ndarray will be deprecated in v1.6.0, use ndim instead."
        warnings.warn(text, DeprecationWarning, stacklevel=3)
        if "ndim" in given:
            raise TaichiRuntimeError(
                "field_dim is deprecated, please do not specify field_dim and ndim at the same time."
            )
        given["ndim"] = given.pop("field_dim")
    if tag in _TEXTURES and given.pop("dtype", None) is not None:
        text = "The dtype argument for texture will be deprecated in v1.6.0, use format instead."
        warnings.warn(text, DeprecationWarning, stacklevel=3)
    for keyword, value in given.items():
        if keyword not in _NEEDED[tag] and (keyword, value) != ("ndim", 0):
            raise TaichiRuntimeError(_refusal(tag, keyword))
    if missing := [keyword for keyword in _NEEDED[tag] if keyword not in given]:
        raise TaichiRuntimeError(f"Argument {name} is a {tag.name}, so it needs {' and '.join(missing)}")
    return given


@dataclass(frozen=True, init=False, repr=False)
class Arg:
    """Stands for a value that each run supplies under `name`. `dtype` may be a vector or a matrix type."""

    kind: ArgKind
    name: str
    dtype: DataType
    ndim: int
    element_shape: tuple[int, ...]
    fmt: Format | None  # of an RWTEXTURE

    def __init__(
        self,
        tag: ArgKind,
        name: str,
        dtype: Any = None,
        ndim: int | None = None,
        field_dim: int | None = None,
        element_shape: None = None,
        **more: Any,
    ) -> None:
        if not isinstance(tag, ArgKind) or not isinstance(name, str):
            raise TaichiRuntimeError(f"An Arg takes an ArgKind and then a name, not {tag!r} and {name!r}")
        given = _settled(
            tag, name, dict(dtype=dtype, ndim=ndim, field_dim=field_dim, element_shape=element_shape, **more)
        )
        ndim, fmt = given.get("ndim", 0), given.get("fmt")
        if not isinstance(ndim, int) or ndim < 0 or (tag in _TEXTURES and not 1 <= ndim <= 3):
            raise TaichiRuntimeError(f"Argument {name} is a {tag.name}, which cannot have ndim={ndim!r}")
        primitive, shape = element_of(given.get("dtype") or (texel_of(fmt).dtype if fmt is not None else f32))
        if tag is ArgKind.SCALAR and shape:
            raise TaichiRuntimeError(f"Tag {tag} must specify a scalar type, but found {dtype}. It is the Arg {name}.")
        if tag is ArgKind.MATRIX and not shape:
            raise TaichiRuntimeError(f"Tag {tag} must specify matrix type, but got {dtype}. It is the Arg {name}.")
        if tag is ArgKind.SPARSE_MATRIX_BUILDER and (shape or primitive not in (f32, f64)):
            raise TaichiRuntimeError(f"A sparse matrix holds f32 or f64, not {dtype}. It is the Arg {name}.")
        vars(self).update(kind=tag, name=name, dtype=primitive, ndim=ndim, element_shape=shape, fmt=fmt)

    @property
    def tag(self) -> ArgKind:
        return self.kind

    @property
    def field_dim(self) -> int:
        return self.ndim

    @property
    def _annotation(self) -> Any:
        """That of a kernel parameter which takes exactly this argument."""
        if self.kind in _TEXTURES:
            return RWTextureType(self.ndim, fmt=self.fmt) if self.fmt else TextureType(self.ndim)
        if self.kind is ArgKind.SPARSE_MATRIX_BUILDER:
            return sparse_matrix_builder()
        element = MatrixType(self.element_shape, self.dtype) if self.element_shape else self.dtype
        return NdarrayType(element, self.ndim) if self.kind is ArgKind.NDARRAY else element

    @property
    def _key(self) -> Any:
        """What that parameter's `flatten` gives for its values."""
        if self.kind is ArgKind.SPARSE_MATRIX_BUILDER:
            return Triplets._types(self.dtype)
        return ArrayType(self.dtype, self.ndim, self.element_shape) if self.kind is ArgKind.NDARRAY else None

    def __repr__(self) -> str:
        details = [f"{keyword}={getattr(self, keyword)}" for keyword in _NEEDED[self.kind]]
        details[1:1] = [f"element_shape={self.element_shape}"] * bool(self.element_shape)
        return f"Arg({self.kind.name}, {self.name!r}, {', '.join(details)})"
