"""The rules that kernels and funcs share for declaring parameters and for matching arguments to them."""

import inspect
from collections.abc import Callable
from typing import Any

from ti_runtime.base.errors import TaichiSyntaxError

Arranger = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...]]

_REFUSED: dict[Any, str] = {
    inspect.Parameter.VAR_POSITIONAL: "variable positional parameters (i.e., *args)",
    inspect.Parameter.VAR_KEYWORD: "variable keyword parameters (i.e., **kwargs)",
    inspect.Parameter.KEYWORD_ONLY: "keyword parameters",
}


def require_positional(noun: str, function: str, parameter: inspect.Parameter) -> None:
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise TaichiSyntaxError(
            f'Taichi {noun}s only support "positional or keyword" parameters: `{parameter.name}` of {function}'
        )
    if parameter.kind in _REFUSED:
        raise TaichiSyntaxError(
            f"Taichi {noun}s do not support {_REFUSED[parameter.kind]}: `{parameter}` of {function}"
        )


def _spelled(parameter: inspect.Parameter) -> str:
    return parameter.name if parameter.annotation is parameter.empty else f"{parameter.name} : {parameter.annotation}"


def positional(
    function: str, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """One value for each parameter."""
    parameters = signature.parameters

    def refusal(text: str) -> TaichiSyntaxError:
        return TaichiSyntaxError(f"{text} The call is to {function}({', '.join(parameters)}).")

    if len(args) > len(parameters):
        raise refusal(f"Too many arguments. Expected {len(parameters)}, got {len(args)}.")
    given = dict(zip(parameters, args, strict=False))
    for name in kwargs:
        if name in given:
            raise refusal(f"Multiple values for argument '{name}'.")
        if name not in parameters:
            raise refusal(f"Unexpected argument '{name}'.")
    given |= kwargs
    for name, parameter in parameters.items():
        if name not in given and parameter.default is parameter.empty:
            raise refusal(f"Parameter `{_spelled(parameter)}` missing.")
    return tuple(given.get(name, parameter.default) for name, parameter in parameters.items())


def arranger(function: str, signature: inspect.Signature, count: int, keywords: list[str]) -> Arranger:
    """A quick `positional`, for calls with so many positional arguments and these keywords."""
    positional(function, signature, (None,) * count, dict.fromkeys(keywords))
    names = list(signature.parameters)[count:]
    defaults = [signature.parameters[name].default for name in names]
    return lambda args, kwargs: (*args, *map(kwargs.get, names, defaults))


def require_valid_result(annotation: Any) -> None:
    items = annotation if isinstance(annotation, tuple | list) else getattr(annotation, "__args__", ())
    if any(item is Ellipsis for item in items):
        raise TaichiSyntaxError("Ellipsis is not supported in return type annotations")
