"""A graph as a function of PyTorch's autograd."""

import importlib
from collections.abc import Mapping
from functools import cache
from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.graph.arg import ArgKind


def _plain(gradient: Any, args: Mapping[str, Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
    """PyTorch may need a tensor again for its own gradients, so one that the graph overwrites is copied."""
    plain, kinds = dict(args), gradient._graph.args
    for name, tensor in tensors.items():
        if kinds[name].kind is not ArgKind.NDARRAY:
            plain[name] = tensor.tolist()
        else:
            plain[name] = tensor.detach().clone() if gradient._writes(name) else tensor.detach()
    return plain


def _loss(torch: Any, gradient: Any, args: Mapping[str, Any]) -> Any:
    loss = args[gradient.of] if isinstance(gradient.of, str) else gradient.of
    return (loss.to_torch() if hasattr(loss, "to_torch") else torch.as_tensor(loss).detach().clone()).reshape(())


@cache
def _function(torch: Any) -> Any:
    class Graph(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, gradient: Any, args: Mapping[str, Any], names: list[str], *tensors: Any) -> Any:
            plain = _plain(gradient, args, dict(zip(names, tensors, strict=True)))
            found = gradient.run(plain)
            context.derivatives = [
                torch.from_dlpack(found[name]).to(tensor.device)
                if hasattr(found[name], "to_torch")
                else tensor.new_tensor(found[name]).reshape(tensor.shape)
                for name, tensor in zip(names, tensors, strict=True)
            ]
            return _loss(torch, gradient, plain).to(tensors[0].device)

        @staticmethod
        @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
        def backward(context: Any, change: Any) -> Any:
            return None, None, None, *(each * change.to(each.device) for each in context.derivatives)

    return Graph


def apply(gradient: Any, args: Mapping[str, Any]) -> Any:
    torch = importlib.import_module("torch")
    tensors = {name: each for name, each in args.items() if isinstance(each, torch.Tensor)}
    for name in tensors.keys() - gradient.wrt:
        if tensors.pop(name).requires_grad:
            raise TaichiRuntimeError(f"The tensor {name} requires a gradient, and `wrt` does not name it")
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors.values()):
        return _function(torch).apply(gradient, args, list(tensors), *tensors.values())
    gradient._graph.run(plain := _plain(gradient, args, tensors))
    return _loss(torch, gradient, plain)
