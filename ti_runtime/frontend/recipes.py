"""How to make one of the runtime's objects again, in another program or process, from Python source."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from ti_runtime.arrays.annotations import NdarrayType, RWTextureType, Template, TextureType
from ti_runtime.arrays.argpack import ArgPackType, argpack
from ti_runtime.arrays.declare import field as declare_field
from ti_runtime.arrays.field import NumberField
from ti_runtime.arrays.ndarray import Ndarray, ndarray
from ti_runtime.arrays.struct_field import StructField
from ti_runtime.arrays.texture import Texture
from ti_runtime.arrays.triplets import sparse_matrix_builder
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.frontend.cuda_kernel import CudaKernel, cuda_kernel
from ti_runtime.frontend.func import Func, PyFunc, func, pyfunc
from ti_runtime.frontend.kernel import Kernel, kernel
from ti_runtime.frontend.real_func import RealFunc, real_func
from ti_runtime.frontend.source_text import Text, text_of
from ti_runtime.runtime.config import DEFAULTS, Config
from ti_runtime.values.conversion import Reference
from ti_runtime.values.matrix import Matrix, Vector
from ti_runtime.values.matrix_type import MatrixType, matrix, vector
from ti_runtime.values.struct import Struct, StructType

_DECORATORS: dict[type, Callable[..., Any]] = {Kernel: kernel, Func: func, PyFunc: pyfunc, RealFunc: real_func}
_PLAIN_DATA = (Template, TextureType, RWTextureType, Reference, MatrixType, sparse_matrix_builder)
# The others are about this machine, or are the job's to choose.
_PORTABLE_OPTIONS = (
    *("default_fp", "default_ip", "debug", "check_out_of_bound", "fast_math", "advanced_optimization"),
    *("short_circuit_operators", "print_full_traceback", "unrolling_limit", "cuda_stack_limit", "record_calls"),
    *("sparse_memory_GB", "device_memory_GB"),
)


@dataclass(frozen=True)
class Recipe:
    """A call. `contents` has the values for `from_numpy`: of the result at "", and of its gradient at ".grad"."""

    maker: Any
    args: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    contents: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Decorated:
    decorator: Any
    """A function, or the `Recipe` of one."""
    function: Any
    text: Text
    signature: inspect.Signature
    """With its annotations as they were evaluated."""


def decorated(thing: Any) -> Decorated | None:
    """The parts of a kernel or a func."""
    decorator: Any = _DECORATORS.get(type(thing))
    if isinstance(thing, CudaKernel):
        code = thing._code
        sizes = {"grid_dim": code.grid_dim, "block_dim": code.block_dim, "readonly": tuple(sorted(thing._readonly))}
        decorator = Recipe(cuda_kernel, (code.text,), sizes)
    if decorator is None:
        return None
    source = thing.source
    return Decorated(
        decorator, source.function, Text(source._lines, source._first, source._is_edited), source.signature
    )


def plain_function(function: FunctionType) -> Decorated:
    return Decorated(None, function, text_of(function), inspect.signature(function, follow_wrapped=False))


def portable_options(config: Config) -> dict[str, Any]:
    """The arguments of `ti.init` that bear on how kernels compile, where they are not the defaults."""
    return {name: getattr(config, name) for name in _PORTABLE_OPTIONS if getattr(config, name) != DEFAULTS[name]}


def recipe(thing: Any) -> Recipe | None:
    """None if there is no way."""
    if isinstance(thing, NumberField):
        return _of_field(thing)
    if isinstance(thing, Ndarray):
        contents = {"": thing.to_numpy()} | ({} if thing.grad is None else {".grad": thing.grad.to_numpy()})
        needs = {} if thing.grad is None else {"needs_grad": True}
        return Recipe(ndarray, (_element(thing), thing.shape), needs, contents)
    if isinstance(thing, Texture):
        return Recipe(Texture, (thing.fmt, thing.shape), contents={"": thing.to_numpy()})
    if isinstance(thing, StructField):
        return Recipe(StructField, (thing._fields, dict(thing._methods), thing._name))
    if isinstance(thing, Matrix):
        return Recipe(Vector if thing.ndim == 1 else Matrix, (thing.to_list(), thing._dtype))
    if isinstance(thing, Struct):
        entries = dict(zip(thing._entries, thing._parts(), strict=True))
        return Recipe(type(thing)._of, (entries, dict(thing._methods), thing._kind))
    return _of_type(thing)


def _of_type(thing: Any) -> Recipe | None:
    if isinstance(thing, MatrixType) and None not in thing.shape:
        return Recipe(vector if thing.ndim == 1 else matrix, (*thing.shape, thing.given))
    if isinstance(thing, StructType):
        return Recipe(StructType, (thing._declared, thing.methods))
    if isinstance(thing, ArgPackType):
        return Recipe(argpack, keywords=thing._declared)
    if isinstance(thing, (NdarrayType, *_PLAIN_DATA)):
        return Recipe(type(thing), keywords={name: getattr(thing, name) for name in thing.__dataclass_fields__})
    return None


def _element(array: NumberField | Ndarray) -> Any:
    return MatrixType(array.element_shape, array.dtype) if array.element_shape else array.dtype


def _of_field(own: NumberField) -> Recipe:
    """Its axes keep their order in memory, which loops follow. Any other shape of its tree is dropped."""
    storage = own._storage
    if own._component is not None or storage.is_companion:
        raise TaichiRuntimeError("it is a component or the gradient of another field. Name it through that field")
    if storage.top:
        raise TaichiRuntimeError(
            "it is sparse or quantized, and its SNodes cannot be written out. Declare it in a file"
        )
    keywords: dict[str, Any] = {"name": storage.name} if storage.name else {}
    if (order := own._loop_order()) != sorted(order):
        keywords["order"] = "".join(chr(ord("i") + axis) for axis in order)
    if own._origin:
        keywords["offset"] = own._origin
    contents = {"": own.to_numpy()}
    for kind in ("grad", "dual") if storage.dtype.is_float else ():
        twin = storage.twins.get(kind)
        if kind in storage.companions or (twin and any(twin.leaves)):
            keywords[f"needs_{kind}"] = True
        if twin and twin._view:
            contents[f".{kind}"] = getattr(own, kind).to_numpy()
    return Recipe(declare_field, (_element(own), own.shape), keywords, contents)
