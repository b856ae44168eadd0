"""The `params` key. A param is a number, a vector, a matrix, true or false, or text.

What reads as a number is one, even in quotes, and what nearly does is refused. `{text: 1}` is always text.
"""

import contextlib
import re
from collections.abc import Collection, Mapping

from ti_flows.job import expressions, limits, values
from ti_flows.job.document import Node, as_flag
from ti_flows.job.grammar import BadExpression
from ti_flows.job.model import Param
from ti_flows.messages import JobError

_NEARLY_A_NUMBER = re.compile(r"[-+(\s\N{MINUS SIGN}\N{EN DASH}]*([.,]?\d.*|\.?(nan|inf|infinity))", re.I | re.S)
_PLACEHOLDER = "???"


def own_params(root: Node) -> tuple[dict[str, Param], dict[str, type]]:
    """The values before any override, and their types. The file may hold a placeholder that is no value."""
    nodes = root.mapping("the job").get("params", Node(None, root.where)).mapping("params")
    own, types = {}, {}
    for name, node in nodes.items():
        with contextlib.suppress(JobError):
            own[name] = _param(node, name, None, nodes)
            types[name] = _type(node, own[name])
    return own, types


def parse_params(node: Node, own_types: Mapping[str, type]) -> tuple[dict[str, Param], dict[str, type]]:
    """The values and their types. An override keeps the type of the value that it replaces."""
    nodes = node.mapping("params")
    params, types = {}, {}
    for name, entry in nodes.items():
        values.identifier(name, "a param", entry.where)
        own_type = own_types.get(name)
        params[name] = _param(entry, name, own_type, nodes)
        types[name] = _type(entry, params[name]) if own_type is None or own_type is str else own_type
    return params, types


def _param(node: Node, name: str, own_type: type | None, names: Collection[str]) -> Param:
    what = f"params.{name}"
    if own_type is str:
        # A word may be a placeholder for a number, such as TODO, so a plain number stays one.
        is_word = node.is_quoted or (node.maybe_number() is None and str(node.value).lower() not in ("true", "false"))
        return text(node, what) if is_word and not isinstance(node.value, list) else values.value(node, what)
    if own_type is not None:
        return number(node, what, own_type)
    if isinstance(node.value, dict) and "text" in node.value:
        return text(node, what)
    if not isinstance(node.value, str) or _is_number(node):
        return values.value(node, what)
    if node.value == _PLACEHOLDER:
        raise node.where.error(f"{what} has no value yet. Give it one, as in {what}=1.")
    if not node.is_quoted and _NEARLY_A_NUMBER.fullmatch(node.value):
        hint = _hint(node.value, names) or " If it is text, put it in quotes."
        raise node.expected(what, "a finite number, a vector, a matrix or text", hint)
    if not node.is_quoted and (hint := _hint(node.value, names)):
        raise node.expected(what, "a plain value", hint)
    return text(node, what)


def _is_number(node: Node) -> bool:
    return node.maybe_number() is not None or node.maybe_flag() is not None


def _hint(written: str, params: Collection[str]) -> str:
    """For arithmetic, which would otherwise pass for text."""
    try:
        names = expressions.names(expressions.checked(written))
    except BadExpression:
        return ""
    is_arithmetic = written not in params and all(name in params or name in expressions.CONSTANTS for name in names)
    return " Put arithmetic under `derived`, or text in quotes." if is_arithmetic else ""


def _type(node: Node, value: Param) -> type:
    if isinstance(value, tuple):
        types = {_type(item, element) for item, element in zip(node.items(), value, strict=True)}
        return types.pop() if len(types) == 1 else float if float in types else int
    return bool if not isinstance(value, str) and node.maybe_flag() is not None else type(value)


def number(node: Node, what: str, own_type: type) -> Param:
    """For a param whose own value is not text."""
    if own_type is bool and isinstance(node.value, str) and not _is_number(node):
        hint = " The job's own value is one of these. If it is meant as text, write it as in {text: off}."
        raise node.expected(what, "true or false", hint)
    return values.value(node, what)


def text(node: Node, what: str) -> str:
    if isinstance(node.value, dict):
        node = node.record(what, ["text"], required=["text"])["text"]
    if not isinstance(node.value, str) or re.search(r"[\x00-\x08\n-\x1f\x7f-\x9f\ud800-\udfff]", node.value):
        raise node.expected(what, "one line of text")
    if len(node.value) > limits.TEXT_CHARACTERS:
        raise node.where.error(f"{what} is longer than the limit of {limits.TEXT_CHARACTERS:,} characters.")
    return node.value if node.is_quoted else node.value.strip()


def described(value: str) -> str | dict[str, str]:
    """Text in a form that stays text, with quotes or without."""
    is_word = value.isidentifier() and value not in expressions.CONSTANTS and not _NEARLY_A_NUMBER.fullmatch(value)
    return value if is_word and as_flag(value) is None else {"text": value}
