"""The annotations of parameters that are not passed by value."""

from dataclasses import dataclass
from typing import Any

from ti_runtime.arrays.array_ref import ArrayRef
from ti_runtime.arrays.texture import TextureRef
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiCompilationError, TaichiSyntaxError, TaichiTypeError
from ti_runtime.runtime.formats import Format, texel_of
from ti_runtime.runtime.view import ArrayType
from ti_runtime.values.expr import require_primitive
from ti_runtime.values.matrix_type import MatrixType, element_of


@dataclass(frozen=True)
class Template:
    """`ti.template()`: the argument is fixed when the kernel is compiled, and a func gets it by reference."""


def _element(dtype: Any, element_dim: int | None, element_shape: Any) -> Any:
    """The element type that Taichi's older keywords spell."""
    if isinstance(dtype, MatrixType):
        raise TypeError(f"Cannot specify the matrix dtype {dtype} and element shape or dim at the same time.")
    shape = (None,) * (element_dim or 0) if element_shape is None else tuple(element_shape)
    if element_dim is not None and element_dim >= 0 and element_dim != len(shape):
        raise ValueError(
            "Both element_shape and element_dim are specified, but shape doesn't match specified dim: "
            f"{len(shape)}!={element_dim}"
        )
    if len(shape) > 2 or (element_dim or 0) < 0:
        raise ValueError("Only scalars, vectors, and matrices are allowed as elements of ti.types.ndarray()")
    return MatrixType(shape, dtype) if shape else dtype  # type: ignore[arg-type]


def spell_element(dtype: DataType | None, shape: tuple[Any, ...]) -> str:
    if not shape:
        return str(dtype)
    return f"{'Vector' if len(shape) == 1 else 'Matrix'}Type[{','.join(map(str, shape))}, {dtype}]"


@dataclass(frozen=True, init=False)
class NdarrayType:
    """`ti.types.ndarray()`. What is None is taken from the argument. `boundary="clamp"` clamps every index."""

    dtype: Any
    ndim: int | None
    needs_grad: bool | None
    boundary: str

    def __init__(
        self,
        dtype: Any = None,
        ndim: int | None = None,
        element_dim: int | None = None,
        element_shape: Any = None,
        field_dim: None = None,
        needs_grad: bool | None = None,
        boundary: str = "unsafe",
    ) -> None:
        if field_dim is not None:
            raise ValueError("The field_dim argument for ndarray type is already deprecated. Please use ndim instead.")
        if boundary not in ("unsafe", "clamp"):
            raise ValueError(f"Invalid boundary argument: {boundary}. It is 'unsafe' or 'clamp'.")
        if dtype is not None and not isinstance(dtype, MatrixType):
            require_primitive(dtype)
        if ndim is not None and (not isinstance(ndim, int) or ndim < 0):
            raise TaichiTypeError(f"ndim must be an integer that is not negative, not {ndim!r}")
        if element_dim is not None or element_shape is not None:
            dtype = _element(dtype, element_dim, element_shape)
        vars(self).update(dtype=dtype, ndim=ndim, needs_grad=needs_grad, boundary=boundary)

    def element(self) -> tuple[DataType | None, tuple[Any, ...] | None]:
        """The primitive type and the shape of an element. Either, or an extent, is None if it is left open."""
        if self.dtype is None or (isinstance(self.dtype, MatrixType) and self.dtype.given is None):
            return None, self.dtype.shape if self.dtype else None
        return element_of(self.dtype)

    def mismatch(self, given: ArrayType) -> tuple[str, Any, Any] | None:
        """The property, what is wanted and what is given."""
        dtype, shape = self.element()
        if shape is not None and len(shape) == len(given.element_shape):
            shape = tuple(wanted or got for wanted, got in zip(shape, given.element_shape, strict=True))
        checks = [
            ("element_shape", shape, given.element_shape),
            ("ndim", self.ndim, given.ndim),
            ("dtype", dtype, given.dtype),
        ]
        return next(((what, wanted, got) for what, wanted, got in checks if wanted is not None and wanted != got), None)

    def complaint(self, name: str, given: ArrayType, shape: Any = None) -> str | None:
        """Why an ndarray does not fit."""
        if (wrong := self.mismatch(given)) is None:
            return None
        (dtype, element), got = self.element(), spell_element(given.dtype, given.element_shape)
        if wrong[0] == "ndim" and dtype in (None, given.dtype):
            array = f"{given.ndim}d ndarray" + (f" with shape {shape}" if shape else "")
            return f"Invalid value for argument {name} - required ndim={self.ndim}, but {array} is provided"
        if not element:
            return f"Expect element type {dtype} for argument {name}, but get {got}"
        wanted = spell_element(dtype, element)
        return f"Invalid value for argument {name} - required element type: {wanted}, but {got} is provided"

    def check_argument(self, value: Any, name: str) -> None:
        """Of a func. As in Taichi, only the element counts there, and not `ndim`."""
        if not isinstance(value, ArrayRef):
            raise TaichiSyntaxError(f"Argument {name} of type ndarray is not recognized: got a {type(value).__name__}")
        given = ArrayType(value.dtype, len(value.shape), tuple(value.element_shape))
        if text := NdarrayType(self.dtype).complaint(name, given):
            raise TaichiTypeError(text)


@dataclass(frozen=True)
class TextureType:
    """`ti.types.texture()`: a texture of any format, to sample and to fetch from."""

    num_dimensions: int

    def __post_init__(self) -> None:
        if self.num_dimensions not in (1, 2, 3):
            raise TaichiTypeError(f"A texture has 1, 2 or 3 dimensions, not {self.num_dimensions!r}")

    def check_argument(self, value: Any, name: str) -> None:
        """Of a func."""
        texel = texel_of(fmt) if (fmt := getattr(self, "fmt", None)) else None
        if not isinstance(value, TextureRef) or (len(value.shape), value._texel) != (self.num_dimensions, texel):
            raise TaichiTypeError(f"Argument {name} must be a texture that fits {self}")


@dataclass(frozen=True)
class RWTextureType(TextureType):
    """`ti.types.rw_texture()`: a texture of one format, to load from and to store to."""

    lod: int = 0
    fmt: Format | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fmt is None:
            raise TaichiCompilationError("fmt is required for rw_texture type")
        if self.lod != 0:
            raise TaichiCompilationError(f"A texture has one level, so lod must be 0, not {self.lod!r}")
        texel_of(self.fmt)
