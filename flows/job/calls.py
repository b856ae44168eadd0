"""`model`, and the lists under `init` and `step`. A call is matched against a small grammar, and is never `eval`ed."""

import re
from collections.abc import Collection

from ti_flows.job import expressions, limits, values
from ti_flows.job.amounts import Scope, as_text
from ti_flows.job.document import Node, as_flag, as_number
from ti_flows.job.grammar import NAME, QUOTED
from ti_flows.job.model import MOMENT, Argument, Call, Constant, Every, GraphCall, Item, Repeat, Value
from ti_flows.job.yaml_reader import from_yaml
from ti_flows.messages import Where, suggest

_DOTTED = rf"{NAME}(?:\.{NAME})*"
_CALL = re.compile(rf"({expressions.PATH})\s*\((.*)\)\s*;?", re.DOTALL)
_KEYS = ("graph", "with", "repeat", "repeat_while", "max", "every", "do")


def items(node: Node, what: str, scope: Scope) -> tuple[Item, ...]:
    return tuple(
        _block(item, what, scope) if isinstance(item.value, dict) else _call(item, f"an entry of {what}", scope)
        for item in _rejoined(node.items())
    )


def model(node: Node, scope: Scope) -> Call:
    if "model" in scope.numbers or "model" in scope.arrays:
        raise node.where.error("'model' names the result of this call, and cannot name a param or an array too.")
    if not isinstance(node.value, str):
        raise node.expected("model", "one call, such as Solver(n, dt)")
    call = _call(node, "model", scope, is_model=True)
    if array := next((argument for argument in call.arguments if argument in scope.arrays), None):
        raise node.where.error(
            f"model takes params, and '{array}' is an array. Pass it in a call under `init`, "
            "or fill the model's own with `is` and `from`."
        )
    return call


def _rejoined(nodes: list[Node]) -> list[Node]:
    """YAML splits `[f(a, b)]` at the comma, if the call runs over several lines."""
    joined: list[Node] = []
    for node in nodes:
        last = joined[-1].value if joined else None
        bare = re.sub(QUOTED, "", last) if isinstance(last, str) and len(last) <= limits.CALL_CHARACTERS else ""
        if bare.count("(") > bare.count(")") and isinstance(node.value, str):
            joined[-1] = Node(f"{last}, {node.value}", joined[-1].where)
        else:
            joined.append(node)
    return joined


def _block(node: Node, what: str, scope: Scope) -> Item:
    keys = node.record(f"an entry of {what}", _KEYS)
    if keys.keys() & {"graph", "with"}:
        node.record("a graph entry", ["graph", "with"], required=["graph"])
        given = keys["with"].mapping("with") if "with" in keys else {}
        return GraphCall(keys["graph"].text("graph"), node.where, tuple(_given(*pair, scope) for pair in given.items()))
    if "every" in keys:
        node.record("every", ["every", "do"], required=["do"])
        return Every(scope.count(keys["every"], "every", 1, limits.COUNT), _body(keys["do"], scope), node.where)
    flag = None
    if "repeat_while" in keys:
        node.record("repeat_while", ["repeat_while", "max", "do"], required=["max", "do"])
        flag = keys["repeat_while"].text("repeat_while")
        if flag not in scope.arrays:
            raise node.where.error(f"repeat_while names '{flag}', which is no array.{suggest(flag, scope.arrays)}")
    else:
        node.record("repeat", ["repeat", "do"], required=["repeat", "do"])
    key = "max" if flag else "repeat"
    return Repeat(scope.count(keys[key], key, 0, limits.COUNT), flag, _body(keys["do"], scope), node.where)


def _body(node: Node, scope: Scope) -> tuple[Item, ...]:
    if not (body := items(node, "do", scope)):
        raise node.where.error("do lists no calls.")
    return body


def _given(name: str, node: Node, scope: Scope) -> tuple[str, Value | str]:
    what = f"with.{name}"
    value = None if isinstance(node.value, dict | None) else _argument(as_text(node, what), node.where, scope, MOMENT)
    if isinstance(value, Constant | None):
        raise node.expected(what, "an array, a param or a number")
    return name, value


def _call(node: Node, what: str, scope: Scope, *, is_model: bool = False) -> Call:
    text = node.text(what)
    if len(text) > limits.CALL_CHARACTERS:
        raise node.where.error(f"a call is longer than the limit of {limits.CALL_CHARACTERS:,} characters.")
    if not (match := _CALL.fullmatch(text)):
        hint = f" Did you mean '{text}()'?" if re.fullmatch(_DOTTED, text) else ""
        raise node.where.error(f"'{text[:80]}' is not a call such as kernel(array, param, 0.5).{hint}")

    def argument(part: str) -> Argument:
        if part.lower() in ("true", "false"):
            return part.lower() == "true"
        return _argument(part, node.where, scope, () if is_model else MOMENT)

    args: list[Argument] = []
    keywords: dict[str, Argument] = {}
    for part in _split(match[2], node.where):
        if named := re.fullmatch(r"(\w+)\s*=(?!=)\s*(.*)", part, re.DOTALL):
            if named[1] in keywords:
                raise node.where.error(f"{match[1]} is given '{named[1]}' twice.")
            keywords[named[1]] = argument(named[2])
        elif keywords:
            raise node.where.error(f"in the call of {match[1]}, '{part}' comes after an argument with a name.")
        else:
            args.append(argument(part))
    return Call(expressions.plain_path(match[1]), tuple(args), tuple(keywords.items()), node.where)


def _split(text: str, where: Where) -> list[str]:
    parts, depth = [""], 0
    for token in re.findall(rf"{QUOTED}|.", text, re.DOTALL):
        depth += (token in ("[", "(")) - (token in ("]", ")"))
        if token in ("'", '"'):
            raise where.error(f"a {token} in this call opens text that is never closed.")
        if depth < 0:
            raise where.error(f"a {token} in this call closes nothing. List one call to an entry.")
        if token == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    if not parts[-1].strip():
        parts.pop()
    return [part.strip() for part in parts]


def _argument(text: str, where: Where, scope: Scope, moment: Collection[str]) -> Argument:
    if not text:
        raise where.error("an argument is missing, before a comma or after a =.")
    if text == "None" and text not in scope.numbers and text not in scope.arrays:
        return Constant(None)
    if re.fullmatch(_DOTTED, text) and text.lower() not in ("true", "false"):
        return text
    if re.fullmatch(QUOTED, text):
        return Constant(text[1:-1])
    if _is_literal(text):
        return literal(text, where) if text.startswith("[") else values.value(Node(text, where), "an argument")
    if expressions.is_path(text):
        [root] = expressions.names(text)
        if root not in scope.numbers and root not in scope.arrays:
            return expressions.plain_path(text)
    formula = scope.formula(Node(text, where), "an argument", "a name, a number, quoted text", moment)
    return literal(formula, where) if _is_literal(formula) else formula


def _is_literal(text: str) -> bool:
    words = re.findall(r"[^\s,\[\]]+", text) if re.fullmatch(r"\[[-+\w\s.,\[\]]*\]", text) else [text]
    return all(as_number(word) is not None or as_flag(word) is not None for word in words)


def literal(text: str, where: Where) -> Value:
    """A number, a vector or a matrix that is written inside other text."""
    return values.value(from_yaml(text, str(where), lines=False), f"'{text[:80]}'")
