"""What messages to users are made of, and the error that says where a job is at fault."""

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


class JobError(Exception):
    """The job or one of its inputs is at fault. Nothing was run or written."""


@dataclass(frozen=True)
class Where:
    """A line of a file, or an override."""

    source: str
    line: int | None = None

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"

    def error(self, cause: str) -> JobError:
        return JobError(without_credentials(f"{self}: {cause}"))


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^\s:@]*:[^\s@]*@", "***@", text)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error about `word`: the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f" Did you mean '{by_lower[near[0]]}'?"
    names = list(by_lower.values())
    return f" Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}." if names else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(things: Sequence[Any], most: int, name: Callable[[Any], str] = str) -> str:
    return ", ".join(map(name, things[:most])) + (f" and {len(things) - most:,} more" if len(things) > most else "")


def with_units(number: float, units: str | None) -> str:
    return f"{number:.6g} {units or ''}".strip()


def in_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.3g} PiB"
