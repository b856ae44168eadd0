"""The kinds of value that several keys share."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ti_flows import store
from ti_flows.job import expressions, limits
from ti_flows.job.document import Node
from ti_flows.job.model import Value, shape_of
from ti_flows.messages import Where, suggest

_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}


def identifier(name: str, what: str, where: Where) -> str:
    if not re.fullmatch(r"[^\W\d_]\w{0,63}", name) or not name.isidentifier():
        raise where.error(f"'{name}' cannot name {what}: use a letter, then up to 63 letters, digits or underscores.")
    return name


def value(node: Node, what: str) -> Value:
    """A number, a vector or a matrix. True and false are 1 and 0."""
    if not isinstance(node.value, list):
        if (flag := node.maybe_flag()) is not None:
            return int(flag)
        if (number := node.maybe_number()) is None:
            raise node.expected(what, "a finite number, a vector or a matrix")
        return number
    items = tuple(value(item, f"an element of {what}") for item in node.value)
    shapes = {shape_of(item) for item in items}
    if len(shapes) != 1 or len(shapes.pop()) > 1:
        raise node.where.error(f"{what} must be a vector, such as [0, 1], or a matrix with rows of one length.")
    return items


def path(node: Node, what: str) -> str:
    """The way to something that the kernels' code makes."""
    if not expressions.is_path(text := node.text(what)) or len(text) > limits.CALL_CHARACTERS:
        raise node.expected(what, "a name or a path, such as model.now or levels[1].u")
    return expressions.plain_path(text)


def duration(node: Node, what: str, otherwise: str) -> float:
    """Seconds, from text such as `90s`, `5 min` or `1h30m`."""
    text = node.text(what).lower().replace(" ", "")
    parts = re.findall(r"(\d{1,9}(?:\.\d+)?)([a-z]+)", text)
    if "".join(map("".join, parts)) == text and all(unit in _UNITS for _, unit in parts):
        seconds: float = sum(float(count) * _UNITS[unit] for count, unit in parts)
        if 0 < seconds < 1e9:
            return seconds
    raise node.expected(what, f"{otherwise} or a duration such as 30s, 5m, 2h or 1d")


def location(node: Node, what: str, base: Path) -> str:
    text = node.text(what)
    if re.match(r"s3:/(?!/)", text):
        raise node.where.error(f"{what} has one slash after s3:, as a Path makes of a URL. Give s3://... as text.")
    try:
        return store.absolute(text, base)
    except store.Refused as error:
        raise node.where.error(str(error)) from None


def is_within(location: str, output: str) -> bool:
    return f"{location}/".startswith(f"{output}/")


def by_need(location: str, needs: Mapping[str, str]) -> str:
    """With the name of a needed job in place of its output."""
    named = (name + location.removeprefix(output) for name, output in needs.items() if is_within(location, output))
    return next(named, location)


@dataclass(frozen=True)
class FileFinder:
    """Finds the files that a job names, which are relative to its own folder."""

    folder: Path
    needs: Mapping[str, str] = field(default_factory=dict)
    """The outputs of the jobs that it needs, by their names."""

    def need_of(self, text: str) -> str | None:
        name = re.split(r"[/\\]", text)[0]
        return name if name in self.needs else None

    def source(self, node: Node, what: str) -> str:
        """The location of an input, which may begin with the name of a needed job."""
        if name := self.need_of(text := node.text(what)):
            return location(
                Node(self.needs[name] + text[len(name) :].replace("\\", "/"), node.where), what, self.folder
            )
        found = self.locate(node, what)
        is_mistyped = text.isidentifier() and difflib.get_close_matches(text.lower(), map(str.lower, self.needs))
        if is_mistyped and not Path(found).exists():
            raise node.where.error(f"'{text}' is neither a file nor a needed job.{suggest(text, self.needs)}")
        return found

    def locate(self, node: Node, what: str) -> str:
        folder = node.folder or self.folder
        beside = location(node, what, folder)
        if "\\" in beside and not Path(beside).exists():  # Written on Windows.
            node = Node(node.text(what).replace("\\", "/"), node.where)
            beside = location(node, what, folder)
        if node.where.line is not None:
            return beside
        # A shell completes the path in an override from the current folder.
        here = location(node, what, Path.cwd())
        if here == beside or not Path(here).exists():
            return beside
        if Path(beside).exists() and not Path(beside).samefile(here):
            raise node.where.error(f"this could mean {beside} or {here}. Give the whole path.")
        return here
