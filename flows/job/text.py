"""Text files as editors and spreadsheets save them."""

import codecs
import re
from pathlib import Path
from typing import IO

from ti_flows.messages import Where, in_bytes, suggest

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINE_END = re.compile(r"\r+\n|[\r\v\x85\u2028\u2029]")
_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f\u205f]|(?<![^\s:])\u3000|\u3000(?=[\s#]|$)")
"""The last is the wide space of East Asian keyboards, which within a file's name is part of that name."""
_UNSEEN = re.compile(r"[\f\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
"""Page breaks, spaces of no width, and the marks of direction that come with copied text."""


def no_such_file(path: Path) -> str:
    """The cause, for an error about a path that does not exist."""
    try:
        beside = sorted(entry.name for entry in path.parent.iterdir() if entry.suffix == path.suffix)
    except OSError:
        beside = []
    return f"{path} does not exist.{suggest(path.name, beside)}"


def read_text(path: Path, limit: int, where: Where) -> str:
    """Read at most `limit` bytes as text with plain spaces and line ends. Errors are reported at `where`."""
    try:
        with path.open("rb") as file:
            return text_of(file, path.name, limit, where)
    except FileNotFoundError:
        raise where.error(no_such_file(path)) from None
    except OSError as error:
        raise where.error(f"cannot read {path}: {error.strerror}.") from None


def text_of(file: IO[bytes], name: str, limit: int, where: Where) -> str:
    data = file.read(limit + 1)
    if len(data) > limit:
        raise where.error(f"{name} is larger than the limit of {in_bytes(limit)}.")
    text = _decode(data).rstrip("\x1a")
    if "\0" in text:
        raise where.error(f"{name} is not a text file. Save it as UTF-8 text.")
    return _LINE_END.sub("\n", _SPACE.sub(" ", _UNSEEN.sub("", text)))


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and len(data) >= 4:
        encoding = {(False, True): "utf-16-le", (True, False): "utf-16-be"}.get((not data[0], not data[1]), encoding)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        # Windows' default. A wrong guess can garble a label, never a number.
        return data.decode("cp1252", errors="replace")
