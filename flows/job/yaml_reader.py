"""YAML as a job's tree. It is built from the parser's events, so limits stop a huge or recursive document early."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ti_flows.job import brackets, dumped, limits
from ti_flows.job.document import Node, too_deep
from ti_flows.messages import JobError, Where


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
    for event in YAML(typ="safe", pure=True).parse(brackets.hidden(spaced)):
        if isinstance(event, events.ScalarEvent):
            event.value = brackets.shown(event.value)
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
    return replace(where, line=mark.line + 1 if lines else None).error(f"{brackets.shown(cause)}.")


class _Reader:
    def __init__(self, stream: Iterator[Any], source: str, lines: bool) -> None:
        self.stream, self.source, self.lines = stream, source, lines
        self.count = 0
        self.anchors: dict[str, Node] = {}
        self.tags: list[str] = []
        """Of the values that hold the one being read."""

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
            raise too_deep(where)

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
        tag = str(event.tag or "!").replace("tag:yaml.org,2002:", "!!")
        dumped.check_tag(tag, where, inside=self.tags)
        self.tags.append(tag)
        if isinstance(event, events.ScalarEvent):
            empty = tag in dumped.NULLS or (not event.style and event.value in ("", "~", "null", "Null", "NULL"))
            node = Node(None if empty else event.value, where, is_quoted=bool(event.style))
        elif isinstance(event, events.SequenceStartEvent):
            node = Node(list(self.children(depth)), where)
        else:
            node = Node(self.entries(depth), where)
        node = dumped.untagged(self.tags.pop(), node)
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
