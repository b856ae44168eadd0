"""A column of a CSV file, as an array's starting values. Cells mean what they do in a sweep's table."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.job import limits, spreadsheets
from ti_flows.job.document import Node
from ti_flows.job.spreadsheets import COMMENT, DELIMITERS, HEADER_ROWS, Row
from ti_flows.job.text import text_of
from ti_flows.messages import Where, suggest

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WHOLE = re.compile(r"[-+]?\d{1,30}", re.ASCII)
_SPECIAL = dict.fromkeys(("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "<na>"), math.nan) | {
    f"{sign}{word}": float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_SUMMARY = re.compile(r"(grand |sub-?)?(totals?|sum|mean|average):?", re.IGNORECASE)
_UNITS = re.compile(r".*?[(\[](.+)[)\]]")


@dataclass(frozen=True)
class _Header:
    delimiter: str
    line: int
    """0 if the file is one column of numbers with no heading."""
    cells: list[str]
    column: int


def read_column(file: IO[bytes], location: str, member: str, name: str, where: Where) -> store.Input:
    """The column headed `member`. Without that, the one headed `name`, or the only one."""
    text = text_of(file, location, limits.COLUMN_FILE_BYTES, where)
    top = "\n".join(text[: 1 << 20].split("\n")[: 10 * HEADER_ROWS])
    header = _named(top, member or name, location) or _only(top, member, name, location, where)
    title = header.cells[header.column]
    rows = list(_body(text, header, location))
    if not rows:
        raise Where(location, header.line or 1).error("the table has no rows below its header.")
    values = _numbers(rows, header, title or name, location)
    units = _UNITS.fullmatch(title)
    return store.Input(location, values.shape, values.dtype, values.copy, units=units[1] if units else None)


def _first_rows(top: str, delimiter: str, location: str) -> list[Row]:
    rows = (row for row in spreadsheets.all_rows(top, delimiter, location) if any(row[1]))
    # NumPy starts its header with "# ".
    return [(line, [cells[0].removeprefix("#").strip(), *cells[1:]]) for line, cells in rows]


def _named(top: str, name: str, location: str) -> _Header | None:
    """Of the rows that hold the name, the widest, because a title may hold it too."""
    for delimiters in (DELIMITERS, " "):
        found = []
        for delimiter in delimiters:
            for line, cells in _first_rows(top, delimiter, location):
                cells = list(filter(None, cells)) if delimiter == " " else cells
                exact = [k for k, cell in enumerate(cells) if cell == name]
                if columns := exact or [k for k, cell in enumerate(cells) if spreadsheets.heading(cell, [name])]:
                    found.append((_Header(delimiter, line, cells, columns[0]), len(columns)))
        if found:
            header, count = max(found, key=lambda each: len(each[0].cells))
            if count > 1:
                raise Where(location, header.line).error(f"{count} columns are headed '{name}'.")
            return header
    return None


def _only(top: str, member: str, name: str, location: str, where: Where) -> _Header:
    """The header is taken to be the last line above the numbers."""
    lines = [(number, line) for number, line in enumerate(top.split("\n"), 1) if line.strip()]
    above = list(itertools.takewhile(lambda each: not _is_data(each[1]), lines))
    if not above and not member and not any(re.search(r"[,;|\s]", line.strip()) for _, line in lines):
        if lines and lines[0][1].strip() == "0":
            raise Where(location, lines[0][0]).error(
                "this 0 could be a value, or what pandas writes above a column with no name. Give the column a heading."
            )
        return _Header(",", 0, [""], 0)
    if not above:
        raise where.error(f"{location} has no row of headings. Add one that has '{member or name}' above its column.")
    number, line = above[-1]
    readings = {delimiter: _first_rows(line, delimiter, location) or [(0, [""])] for delimiter in DELIMITERS}
    delimiter = max(readings, key=lambda delimiter: len(readings[delimiter][0][1]))
    cells = readings[delimiter][0][1]
    if len(headings := list(filter(None, cells))) == 1 and not member:
        return _Header(delimiter, number, cells, cells.index(headings[0]))
    wanted = member or name
    raise where.error(f"{location} has no column '{wanted}'.{suggest(wanted, headings)} Name one as FILE.csv/NAME.")


def _is_data(line: str) -> bool:
    cells = [cell.strip('"') for cell in re.split(r"[,;|\s]+", line.strip())]
    numbers = [cell for cell in cells if _PLAIN.fullmatch(spreadsheets.plain(cell)) or cell.lower() == "nan"]
    return not line.startswith("#") and 2 * len(numbers) >= len(cells)


def _body(text: str, header: _Header, location: str) -> Iterator[Row]:
    """Leaving out a row that stands for a missing value would move all later values, so a doubtful one is refused."""
    width, gap, has_begun = len(header.cells), None, False
    # This is how pandas writes a missing value in a table of one column.
    quoted = {line for line, content in enumerate(text.split("\n"), 1) if content == '""'} if width == 1 else ()
    for line, cells in spreadsheets.all_rows(text, header.delimiter, location):
        if line <= header.line or cells == header.cells != [""] or (cells and COMMENT.match(cells[0])):
            continue
        if not any(cells) and not (width == 1 and line in quoted):
            if has_begun and (width == 1 or len(cells) > 1):
                gap = gap or line
            continue
        if gap:
            raise Where(location, gap).error("this row is empty. Delete it, or write NaN for a missing value.")
        if width == 1 and header.delimiter == ",":  # Then nothing makes a spreadsheet quote a decimal comma.
            cells = [",".join(cells)]
        if len(cells) <= header.column:
            raise Where(location, line).error(f"this row ends before the column '{header.cells[header.column]}'.")
        if len(cells) > width and any(cells[width:]):
            raise Where(location, line).error(
                f"this row has {len(cells)} cells, and the header {width}. Put quotes round a number that has a comma."
            )
        if _SUMMARY.fullmatch(cells[0]):
            raise Where(location, line).error(
                f"the row '{cells[0]}' sums up the others. Delete it, or start it with #."
            )
        has_begun = True
        yield line, cells


def _numbers(rows: list[Row], header: _Header, name: str, location: str) -> NDArray[Any]:
    cells = [row[header.column] for _, row in rows]
    if all(map(_WHOLE.fullmatch, cells)):
        return _array(list(map(int, cells)))
    # With commas between the cells, a table that has no decimal comma needs no closer look.
    if header.delimiter != ";" and all(_PLAIN.fullmatch(cell) or cell.lower() in _SPECIAL for cell in cells):
        numbers = np.array([_SPECIAL[cell.lower()] if cell.lower() in _SPECIAL else float(cell) for cell in cells])
        if not np.isinf(numbers).any():
            return numbers
    marks = {spreadsheets.decimal_mark(cell) for cell in cells} - {None}
    marks = marks or {spreadsheets.decimal_mark(cell) for _, row in rows for cell in row} - {None}
    decimal = marks.pop() if len(marks) == 1 else None
    values: list[int | float] = []
    for (line, _), cell in zip(rows, cells, strict=True):
        at = Where(location, line)
        if cell.lower() in _SPECIAL:
            values.append(_SPECIAL[cell.lower()])
        elif (flag := Node(cell, at).maybe_flag()) is not None:
            values.append(int(flag))
        else:
            values.append(spreadsheets.number_in(cell, name, decimal, header.delimiter, at))
    return _array(values)


def _array(values: Sequence[int | float]) -> NDArray[Any]:
    """Of integers if they all are, so that large ones are not rounded."""
    if all(isinstance(value, int) for value in values):
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max:
                return np.array(values, dtype)
    return np.array(values, np.float64)
