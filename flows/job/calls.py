"""The lists under `init` and `step`. A call is matched against a small grammar, and nothing in it is evaluated."""

import re
from collections.abc import Collection

from ti_flows.job import limits, values
from ti_flows.job.document import Node
from ti_flows.job.model import Call, GraphCall, Item, Repeat, Value
from ti_flows.job.yaml_reader import from_yaml
from ti_flows.messages import Where, suggest

_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_CALL = re.compile(rf"({_NAME})\s*\((.*)\)\s*;?", re.DOTALL)
_KEYS = ("graph", "repeat", "repeat_while", "max", "do")


def items(node: Node, what: str, params: Collection[str], arrays: Collection[str]) -> tuple[Item, ...]:
    return tuple(
        _block(item, what, params, arrays) if isinstance(item.value, dict) else _call(item, what)
        for item in _rejoined(node.items())
    )


def _rejoined(nodes: list[Node]) -> list[Node]:
    """YAML splits `[f(a, b)]` at the comma."""
    joined: list[Node] = []
    for node in nodes:
        last = joined[-1].value if joined else None
        if isinstance(last, str) and last.count("(") > last.count(")") and isinstance(node.value, str):
            joined[-1] = Node(f"{last}, {node.value}", joined[-1].where)
        else:
            joined.append(node)
    return joined


def _block(node: Node, what: str, params: Collection[str], arrays: Collection[str]) -> Item:
    keys = node.record(f"an entry of {what}", _KEYS)
    if "graph" in keys:
        node.record("a graph entry", ["graph"])
        return GraphCall(keys["graph"].text("graph"), node.where)
    flag = None
    if "repeat_while" in keys:
        node.record("repeat_while", ["repeat_while", "max", "do"], required=["max", "do"])
        flag = keys["repeat_while"].text("repeat_while")
        if flag not in arrays:
            raise node.where.error(f"repeat_while names '{flag}', which is no array.{suggest(flag, arrays)}")
    else:
        node.record("repeat", ["repeat", "do"], required=["repeat", "do"])
    key = "max" if flag else "repeat"
    count = values.size(keys[key], key, params, 0, limits.COUNT)
    if not (body := items(keys["do"], "do", params, arrays)):
        raise keys["do"].where.error("do lists no calls.")
    return Repeat(count, flag, body, node.where)


def _call(node: Node, what: str) -> Call:
    text = node.text(f"an entry of {what}")
    if len(text) > limits.CALL_CHARACTERS:
        raise node.where.error(f"a call is longer than the limit of {limits.CALL_CHARACTERS:,} characters.")
    if not (match := _CALL.fullmatch(text)):
        hint = f" Did you mean '{text}()'?" if re.fullmatch(_NAME, text) else ""
        raise node.where.error(f"'{text[:80]}' is not a call such as kernel(array, param, 0.5).{hint}")
    args: list[Value | str] = []
    keywords: dict[str, Value | str] = {}
    for part in _split(match[2]):
        if named := re.fullmatch(r"(\w+)\s*=\s*(.*)", part, re.DOTALL):
            if named[1] in keywords:
                raise node.where.error(f"{match[1]} is given '{named[1]}' twice.")
            keywords[named[1]] = _argument(named[2], node.where)
        elif keywords:
            raise node.where.error(f"in the call of {match[1]}, '{part}' comes after an argument with a name.")
        else:
            args.append(_argument(part, node.where))
    return Call(match[1], tuple(args), tuple(keywords.items()), node.where)


def _split(text: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "[(") - (character in "])")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    if not parts[-1].strip():
        parts.pop()
    return [part.strip() for part in parts]


def _argument(text: str, where: Where) -> Value | str:
    if re.fullmatch(_NAME, text) and text.lower() not in ("true", "false"):
        return text
    if re.fullmatch(r"\[[-+\w\s.,\[\]]*\]", text):
        return literal(text, where)
    node = Node(text, where)
    if node.maybe_number() is None and node.maybe_flag() is None:
        raise where.error(
            f"the argument '{text[:80]}' is not a name, a number or a list of numbers. "
            "Calls are not evaluated: do arithmetic in the kernel, and list one call to a line."
        )
    return values.value(node, "an argument")


def literal(text: str, where: Where) -> Value:
    """A number, a vector or a matrix that is written inside other text."""
    return values.value(from_yaml(text, str(where), lines=False), f"'{text[:80]}'")
