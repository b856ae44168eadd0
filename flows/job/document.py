"""A job as a tree in which every value knows its line.

Scalars stay text until a key says what they are, so no YAML version can turn `no` into false or `010` into 8.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from ti_flows.job import limits
from ti_flows.messages import JobError, Where, suggest

Number = int | float
NEEDS, JOB = "needs", "job"

_INTEGER = re.compile(r"[-+]?\d{1,30}")
_REAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def as_number(text: str) -> Number | None:
    text = re.sub(r"(?<=\d)_(?=\d)", "", text.strip().replace("\N{MINUS SIGN}", "-"))
    if _INTEGER.fullmatch(text):
        return int(text)
    if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", text):
        return int(text, 16)
    return float(text) if _REAL.fullmatch(text) and math.isfinite(float(text)) else None


def as_flag(text: str) -> bool | None:
    return _FLAGS.get(text.lower())


@dataclass(frozen=True)
class Node:
    """A value. The methods give it as the type that a key expects, or raise an error that names `what` it is."""

    value: "str | list[Node] | dict[str, Node] | None"
    where: Where
    """Of its key, for a value in a mapping."""
    is_quoted: bool = False
    """Whether it was in quotes, or was a `str` in Python."""
    folder: Path | None = None
    """For a value from a base job, the folder of that job."""

    def expected(self, what: str, kind: str, hint: str = "") -> JobError:
        if isinstance(self.value, str):
            got = repr(self.value if len(self.value) <= 60 else self.value[:57] + "...")
        else:
            got = "empty" if self.value is None else "a list" if isinstance(self.value, list) else "a mapping"
        return self.where.error(f"{what} must be {kind}, but it is {got}.{hint}")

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
        return as_flag(self.value) if isinstance(self.value, str) else None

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

    def places(self, prefix: str = "") -> dict[str, Where]:
        """Where each dotted key was given. The entries of `save` count by their indices."""
        children = self.value if isinstance(self.value, dict) else {}
        if prefix == "save." and isinstance(self.value, list):
            children = {str(index): item for index, item in enumerate(self.value)}
        places: dict[str, Where] = {}
        for key, child in children.items():
            places |= {prefix + key: child.where, **child.places(f"{prefix}{key}.")}
        return places


def with_long_needs(root: Node) -> Node:
    """With `{job: FILE}` for each entry of `needs` that is only a file, so that other keys can join it."""
    if not (isinstance(root.value, dict) and (needs := root.value.get(NEEDS)) and isinstance(needs.value, dict)):
        return root
    entries = {
        name: replace(entry, value={JOB: entry}) if isinstance(entry.value, str) else with_long_needs(entry)
        for name, entry in needs.value.items()
    }
    return replace(root, value=root.value | {NEEDS: replace(needs, value=entries)})


def too_deep(where: Where) -> JobError:
    return where.error(f"the job is nested more than {limits.DEPTH} levels deep.")
