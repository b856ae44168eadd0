"""YAML, or plain Python data, as a tree in which every value knows its line.

The tree is built from the parser's events. That lets limits stop a huge or recursive document early, and keeps
scalars as text until a key says what they are, so no YAML version can turn `no` into false or `010` into 8.
"""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ti_flows.errors import JobError, Where, suggest
from ti_flows.job import limits

Number = int | float

_INTEGER = re.compile(r"[-+]?\d{1,30}")
_REAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def as_number(text: str) -> Number | None:
    text = re.sub(r"(?<=\d)_(?=\d)", "", text.strip().replace("\N{MINUS SIGN}", "-"))
    if _INTEGER.fullmatch(text):
        return int(text)
    if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", text):
        return int(text, 16)
    return float(text) if _REAL.fullmatch(text) and math.isfinite(float(text)) else None


@dataclass(frozen=True)
class Node:
    """A value. The methods give it as the type that a key expects, or raise an error that names `what` it is."""

    value: "str | list[Node] | dict[str, Node] | None"
    where: Where
    """Of its key, for a value in a mapping."""

    def expected(self, what: str, kind: str) -> JobError:
        if isinstance(self.value, str):
            got = repr(self.value if len(self.value) <= 60 else self.value[:57] + "...")
        else:
            got = "empty" if self.value is None else "a list" if isinstance(self.value, list) else "a mapping"
        return self.where.error(f"{what} must be {kind}, but it is {got}.")

    def text(self, what: str) -> str:
        if not isinstance(self.value, str) or not self.value.strip() or "\0" in self.value:
            raise self.expected(what, "text")
        return self.value.strip()

    def choice(self, what: str, choices: Collection[str]) -> str:
        word = self.text(what)
        if word.lower() not in choices:
            raise self.where.error(f"unknown {what} '{word}'.{suggest(word, choices)}")
        return word.lower()

    def maybe_number(self) -> Number | None:
        return as_number(self.value) if isinstance(self.value, str) else None

    def number(self, what: str) -> Number:
        if (number := self.maybe_number()) is None:
            raise self.expected(what, "a finite number")
        return number

    def integer(self, what: str, least: int, most: int) -> int:
        number = self.maybe_number()
        if number is None or number != int(number) or not least <= number <= most:
            raise self.expected(what, f"a whole number from {least:,} to {most:,}")
        return int(number)

    def maybe_flag(self) -> bool | None:
        return _FLAGS.get(self.value.lower()) if isinstance(self.value, str) else None

    def flag(self, what: str) -> bool:
        if (flag := self.maybe_flag()) is None:
            raise self.expected(what, "true or false")
        return flag

    def items(self) -> "list[Node]":
        """A list's items. A lone value stands for a list of one."""
        return self.value if isinstance(self.value, list) else [] if self.value is None else [self]

    def mapping(self, what: str) -> "dict[str, Node]":
        if not isinstance(self.value, dict | None):
            raise self.expected(what, "a mapping of `key: value` entries")
        return self.value or {}

    def record(self, what: str, keys: Collection[str], required: Collection[str] = ()) -> "dict[str, Node]":
        """A mapping with known keys. An empty value counts as absent."""
        entries = self.mapping(what)
        for key, node in entries.items():
            if key not in keys:
                hint = " Put a space after the colon." if ":" in key else suggest(key, keys)
                raise node.where.error(f"unknown key '{key}' in {what}.{hint}")
        present = {key: node for key, node in entries.items() if node.value is not None}
        for key in required:
            if key not in present:
                raise self.where.error(f"{what} needs the key '{key}'.")
        return present


def from_yaml(text: str, source: str, *, lines: bool = True) -> Node:
    try:
        return _Reader(_events(text), source, lines).document()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, Where(source), lines) from None
    except (YAMLError, AssertionError) as error:  # The parser asserts on a %YAML version that it does not know.
        position = getattr(error, "position", 0)
        where = Where(source, text.count("\n", 0, position) + 1 if lines else None)
        raise where.error(f"not valid YAML: {str(error).splitlines()[0]}.") from None


def _events(text: str) -> Iterator[Any]:
    """YAML takes a tab for a space anywhere but in indentation, and the parser in far fewer places."""
    spaced = "\n".join(_spaced(line) for line in text.split("\n"))
    for event in YAML(typ="safe", pure=True).parse(spaced):
        is_quoted = isinstance(event, events.ScalarEvent) and event.style in ("'", '"')
        if is_quoted and "\t" in (written := text[event.start_mark.index : event.end_mark.index]):
            event.value = list(YAML(typ="safe", pure=True).parse(written))[2].value
        yield event


def _spaced(line: str) -> str:
    content = line.lstrip(" \t")
    indentation = len(line) - len(content) if content[:1] not in ("", "#") else 0
    return line[:indentation] + line[indentation:].replace("\t", " ")


def _syntax_error(error: Any, text: str, where: Where, lines: bool) -> JobError:
    cause = f"not valid YAML: {error.problem or error.context}"
    mark = error.problem_mark or error.context_mark
    if error.context and error.context_mark and error.context_mark.line != mark.line and lines:
        cause += f", {error.context} that starts on line {error.context_mark.line + 1}"
    if "\t" in _spaced("".join(text.split("\n")[mark.line : mark.line + 1])):
        cause += ". To indent, YAML takes spaces, not tabs"
    return replace(where, line=mark.line + 1 if lines else None).error(f"{cause}.")


def _too_deep(where: Where) -> JobError:
    return where.error(f"the job is nested more than {limits.DEPTH} levels deep.")


class _Reader:
    def __init__(self, stream: Iterator[Any], source: str, lines: bool) -> None:
        self.stream, self.source, self.lines = stream, source, lines
        self.count = 0
        self.anchors: dict[str, Node] = {}

    def document(self) -> Node:
        found = Node(None, Where(self.source))
        for event in self.stream:
            if isinstance(event, events.NodeEvent) and (node := self.node(event, 0)).value is not None:
                if found.value is not None:
                    raise node.where.error("a second YAML document starts here. Put each job in a file of its own.")
                found = node
        return found

    def spend(self, where: Where, depth: int) -> None:
        self.count += 1
        if self.count > limits.VALUES:
            raise where.error(f"the job holds more than {limits.VALUES:,} values, with its aliases written out.")
        if depth > limits.DEPTH:
            raise _too_deep(where)

    def spend_on_alias(self, node: Node, where: Where, depth: int) -> None:
        children = node.value.values() if isinstance(node.value, dict) else node.value
        for child in () if isinstance(children, str | None) else children:
            self.spend(where, depth + 1)
            self.spend_on_alias(child, where, depth + 1)

    def node(self, event: Any, depth: int) -> Node:
        where = Where(self.source, event.start_mark.line + 1 if self.lines else None)
        self.spend(where, depth)
        if isinstance(event, events.AliasEvent):
            # An anchor is recorded only once its value is complete, which rules out recursion.
            if event.anchor not in self.anchors:
                raise where.error(f"the alias *{event.anchor} is undefined, or is inside the value that it names.")
            self.spend_on_alias(self.anchors[event.anchor], where, depth)
            return replace(self.anchors[event.anchor], where=where)
        if event.tag and not re.fullmatch(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)", str(event.tag)):
            raise where.error(f"the tag {event.tag} is not allowed: a job holds plain data.")
        if isinstance(event, events.ScalarEvent):
            empty = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            node = Node(None if empty else event.value, where)
        elif isinstance(event, events.SequenceStartEvent):
            node = Node(list(self.children(depth)), where)
        else:
            node = Node(self.entries(depth), where)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def entries(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        children = self.children(depth)
        for key, value in zip(children, children, strict=True):
            name = key.text("a key")
            if name == "<<":
                for base in value.items():
                    merged = base.mapping("the value of <<") | merged
            elif name in own:
                raise key.where.error(f"'{name}' is given twice; the first is at {own[name].where}.")
            else:
                own[name] = replace(value, where=key.where)
        return merged | own


def from_python(value: object, where: Where, depth: int = 0) -> Node:
    if depth > limits.DEPTH:
        raise _too_deep(where)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return Node({str(key): from_python(item, where, depth + 1) for key, item in value.items()}, where)
    if isinstance(value, list | tuple | range):
        if len(value) > limits.SWEEP_POINTS:
            raise where.error(f"a list of {len(value):,} values is longer than the limit of {limits.SWEEP_POINTS:,}.")
        return Node([from_python(item, where, depth + 1) for item in value], where)
    if not isinstance(value, str | int | float | os.PathLike | None):
        raise where.error(f"a job holds numbers, text, lists and mappings, not a {type(value).__name__}.")
    return Node(None if value is None else str(value), where)
