"""The comments that explain a job file's values, which the form shows as help."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping

from ti_flows.messages import Where

_SWITCHED_OFF = re.compile(r"\w+:\s*[-+.\d\[]")
"""A key and its value, made into a comment."""
_QUOTED_VALUE = re.compile(r"""[^:#]*:\s*("(\\.|[^"\\])*"|'(''|[^'])*')""")
_COMMENT = re.compile(r"(?<=\s)#")


def comments(text: str, places: Mapping[str, Where]) -> dict[str, str]:
    """For the keys that the form offers: the comment that ends the key's line, or else the comments right above it."""
    lines, keys_on = text.split("\n"), Counter(where.line for where in places.values())
    found = {
        key: _beside(lines, where.line - 1) or _above(lines, where.line - 1)
        for key, where in places.items()
        if where.line
        and keys_on[where.line] == 1
        and (key.startswith("params.") or key in ("steps", "seed", "until.time"))
    }
    return {key: comment for key, comment in found.items() if comment}


def _beside(lines: list[str], index: int) -> str:
    """It goes on in the lines below that have only a comment, in the same column."""
    quoted = _QUOTED_VALUE.match(lines[index])
    if not (match := _COMMENT.search(lines[index], quoted.end() if quoted else 0)):
        return ""
    below = itertools.takewhile(lambda line: line.startswith(" " * match.start() + "#"), lines[index + 1 :])
    return " ".join(line[match.start() :].lstrip("#").strip() for line in (lines[index], *below))


def _above(lines: list[str], index: int) -> str:
    """A comment that is indented further goes on from the line before, and one that opens the file is about the job."""
    margin, first = lines[index].removesuffix(lines[index].lstrip()), index
    while first and lines[first - 1].startswith(f"{margin}#"):
        first -= 1
    if not "".join(lines[:first]).strip("- \t"):
        return ""
    said = (line.lstrip(" \t#").strip() for line in lines[first:index])
    return " ".join(line for line in said if not _SWITCHED_OFF.match(line))
