"""The parameters that take ndarrays, other libraries' arrays, and textures."""

from typing import Any

from ti_runtime.arrays.annotations import NdarrayType, TextureType
from ti_runtime.arrays.array_ref import ArrayRef
from ti_runtime.arrays.field import Field
from ti_runtime.arrays.ndarray import Ndarray
from ti_runtime.arrays.texture import RWTextureAccessor, Texture, TextureSampler
from ti_runtime.base.dtypes import i32, i64
from ti_runtime.base.errors import TaichiRuntimeTypeError
from ti_runtime.frontend.parameters import Parameter, Values
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import foreign, losses
from ti_runtime.runtime.formats import Format, texel_of
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.texture import buffer_for
from ti_runtime.runtime.view import ArrayType, View
from ti_runtime.values.expr import Expr
from ti_runtime.values.matrix_type import MatrixType


class ArrayMismatchError(TaichiRuntimeTypeError, ValueError):
    """Taichi raises a TypeError for some of these, and a ValueError for the others."""


def _has_gradient(array: Any) -> bool:
    """As in Taichi, a tensor that requires one gets it from its first kernel."""
    if isinstance(array, Ndarray):
        return array.grad is not None
    if (is_required := getattr(array, "requires_grad", False)) and array.is_leaf and array.grad is None:
        array.grad = array.detach().new_zeros(array.shape)
    return is_required


class ArrayParameter(Parameter):
    """What is None is left to the argument."""

    def __init__(self, program: Program, name: str, label: str, annotation: NdarrayType) -> None:
        super().__init__(program, name, label)
        self.annotation, self.ndim = annotation, annotation.ndim
        self.dtype, self.element_shape = annotation.element()
        self._accepted: set[ArrayType] = set()
        # Taichi lets another library's array decide the number type of its matrices, and its ndim if there is no dtype.
        self._for_others = annotation if annotation.dtype else NdarrayType()
        if shape := self.element_shape:
            self._for_others = NdarrayType(MatrixType(shape, None), self.ndim)

    def check(self, view: View, is_foreign: bool) -> None:
        """Raises unless the array fits."""
        if text := (self._for_others if is_foreign else self.annotation).complaint(self.name, view.type, view.shape):
            raise ArrayMismatchError(f"{self._foreign_facts(view) if is_foreign else text} ({self.label})")

    def _foreign_facts(self, view: View) -> str:
        """The mismatch in terms of the array's own axes."""
        what, wanted, got = self._for_others.mismatch(view.type) or ("", (), ())
        rank, element_dim = len(view.shape + view.element_shape), len(self.element_shape or ())
        prefix = f"Invalid value for argument {self.name} - required"
        if what == "dtype":
            return f"{prefix} array has dtype={wanted}, array with dtype={got} is provided"
        if what == "element_shape" and len(wanted) == len(got) and self.ndim in (None, len(view.shape)):
            return f"{prefix} element_shape={wanted}, array with element shape of {got} is provided"
        ranks = [f"array has ndim={self.ndim}"] * (self.ndim is not None) + [f"element_dim={element_dim}"] * bool(
            element_dim
        )
        return f"{prefix} {' '.join(ranks)}, array with {rank} dimensions is provided"

    def flatten(self, value: Any, out: Values) -> ArrayType:
        view = value._view if isinstance(value, Ndarray) else self._foreign(value, out)
        if view.program is not self.program:
            view.program.refuse_elsewhere(self.label)
        if view.type not in self._accepted:
            self._admit(view, value)
        if self.annotation.needs_grad is not False and _has_gradient(value):
            out.owners += ((len(out), value),)
        out.append(view)
        return view.type

    def _admit(self, view: View, value: Any) -> None:
        self.check(view, not isinstance(value, Ndarray))
        if not self.annotation.needs_grad:
            if not self.annotation.mismatch(view.type):
                self._accepted.add(view.type)
        elif isinstance(value, Ndarray) and value.grad is None:
            raise ArrayMismatchError(
                f"Invalid value for argument {self.name} - required needs_grad=True, but False is provided"
            )

    def _foreign(self, value: Any, out: Values) -> View:
        try:
            view = foreign.borrow(self.program, value, len(self.element_shape or ()))
        except ValueError as error:
            raise ArrayMismatchError(f"{self.label}: {error}") from None
        if view is None:
            hint = ". Pass a field through ti.template()" * isinstance(value, Field)
            raise self.refusal(
                f"(type={type(value)}) cannot be converted into required type ndarray. "
                f"Invalid type for argument {self.name}, got {value!r:.60}{hint}"
            )
        losses.warn_of_mask(value, self.label)
        out.has_foreign = True
        return view

    def declare(self, key: ArrayType, value: Any, params: list[ir.Param]) -> Any:
        params.append(buffer := ir.Buffer(self.name, ir.Kind.NDARRAY, key.dtype, key.ndim, key.element_shape))
        extents = (ir.Value("extent", i64 if key.is_wide else i32, (), (buffer, axis)) for axis in range(key.ndim))
        return ArrayRef(buffer, tuple(map(Expr, extents)), _clamps=self.annotation.boundary == "clamp")


class TextureParameter(Parameter):
    """Without a `format` it is sampled."""

    def __init__(self, program: Program, name: str, label: str, annotation: TextureType) -> None:
        super().__init__(program, name, label)
        self.annotation, self.ndim = annotation, annotation.num_dimensions
        self.format: Format | None = getattr(annotation, "fmt", None)

    def require(self, ndim: int, fmt: Format | None) -> None:
        for what, wanted, got in (("dimension", self.ndim, ndim), ("format", self.format, fmt)):
            if wanted is not None and wanted != got:
                raise TaichiRuntimeTypeError(
                    f"{type(self.annotation).__name__} {what} mismatch for argument {self.name}: "
                    f"expected {wanted}, got {got} ({self.label})"
                )

    def flatten(self, value: Any, out: Values) -> None:
        if not isinstance(value, Texture):
            raise TaichiRuntimeTypeError(f"Argument {self.name} must be a texture, got {type(value)} ({self.label})")
        view = value._view
        view.program.require_current(self.label)
        self.require(len(view.shape), view.format)
        out.append(view)

    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        texel = texel_of(self.format) if self.format else None
        params.append(buffer := buffer_for(self.name, self.ndim, texel))
        return (RWTextureAccessor if texel else TextureSampler)(buffer, texel)
