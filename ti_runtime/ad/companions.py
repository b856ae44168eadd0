"""Finds the `.grad` and the `.dual` of what a kernel uses."""

import warnings
from collections.abc import Iterable
from typing import Any

from ti_runtime.arrays.field import number_field
from ti_runtime.arrays.ndarray import Ndarray
from ti_runtime.arrays.storage import Storage, require_all_placed
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.modes import SNodeGradType
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.trees import MemberBuffer
from ti_runtime.runtime import foreign, program, transfer
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.view import View
from ti_runtime.values.trace import require_python_scope


def storage_of(view: View) -> Storage | None:
    return next((each for each in list(view.program.fields.storages) if each._view is view), None)


def companion_of(storage: Storage | None, kind: str) -> View | None:
    """None unless the field has a `.grad`, or a `.dual`, with a place."""
    if storage is None or not (kind in storage.twins or kind in storage.companions):
        return None
    if (twin := storage.twins.get(kind)) and twin._view and twin._view.shape == (storage._view or storage.view()).shape:
        return twin._view
    if not (field := number_field(storage)._companion(kind)) or not field._storage.is_placed:
        return None
    if field.shape != storage.shape:
        raise TaichiRuntimeError(f"{field._storage} has the shape {field.shape}, and its field has {storage.shape}")
    return field._view


def gradient_of(argument: Any, like: View) -> View:
    """Of an ndarray that has one, or of a tensor that requires one."""
    if isinstance(argument, Ndarray):
        view = argument.grad._view if isinstance(argument.grad, Ndarray) else None
    else:
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns unless the tensor is a leaf
            if argument.grad is None:
                argument.grad = argument.detach().new_zeros(argument.shape)
            elif 0 in argument.grad.stride():  # what PyTorch hands on from a sum is one number, many times over
                argument.grad = argument.grad.contiguous()
            view = foreign.borrow(like.program, argument.grad, len(like.element_shape))
    if view is None or (view.type, view.shape) != (like.type, like.shape):
        raise TaichiRuntimeError(f"The .grad of an array of shape {like.shape} must have that array's shape and type")
    return view


def view_of(buffer: ir.Buffer, environment: Environment) -> View:
    """Of a field."""
    assert isinstance(buffer.owner, ir.FieldSlot)
    view: Any = environment.fields[buffer.owner]
    if isinstance(buffer, MemberBuffer):
        view = view.members.get(buffer.position) or MemberView(view, buffer.position, buffer.name, [])
    assert isinstance(view, View)
    return view


def buffer_of(view: View) -> ir.Buffer:
    """Through which a kernel uses a field."""
    if isinstance(view, MemberView):
        return view.buffer
    about = view.name, ir.Kind.FIELD, view.dtype, len(view.shape), view.element_shape, view.layout
    return ir.Buffer(*about, owner=view.slot)


def environment_of(fields: Iterable[View]) -> Environment:
    memories = (view.tree if isinstance(view, MemberView) else view for view in fields)
    return Environment({view.slot: view for view in memories})


def clear_all_gradients(gradient_type: SNodeGradType = SNodeGradType.ADJOINT) -> None:
    """Sets the `.grad` of every field to zero, or else its `.dual`. Ndarrays and tensors keep theirs."""
    require_python_scope("clear_all_gradients")
    if (kind := {SNodeGradType.ADJOINT: "grad", SNodeGradType.DUAL: "dual"}.get(gradient_type)) is None:
        raise TaichiRuntimeError(f"gradient_type is SNodeGradType.ADJOINT or DUAL, not {gradient_type!r}")
    require_all_placed(owner := program.current())
    storages = sorted(owner.fields.storages, key=lambda storage: storage.key)  # in one order, which can be recorded
    for storage in storages:
        if (twin := storage.twins.get(kind)) and (view := twin._view):
            transfer.fill(view, [0.0] * view.components)
