"""A sweep's points from a CSV file, as spreadsheets in any locale save it. What could mean two things is refused."""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ti_flows.job import calls, limits, params
from ti_flows.job.document import Node
from ti_flows.job.model import Param
from ti_flows.job.spreadsheets import (
    COMMENT,
    DELIMITERS,
    HEADER_ROWS,
    NUMERIC,
    WORKBOOKS,
    Row,
    all_rows,
    decimal_mark,
    heading,
    number_in,
    plain,
)
from ti_flows.job.text import read_text
from ti_flows.messages import JobError, Where, suggest


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    rows: tuple[tuple[Where, tuple[Param, ...]], ...]


def read_table(path: Path, known: Collection[str], texts: Collection[str], where: Where) -> Table:
    """Read the columns, each of which must be headed by a name in `known`. Those in `texts` hold text."""
    if path.suffix.lower() in WORKBOOKS:
        raise where.error(f"{path.name} is a workbook. Save the sheet as CSV.")
    text = read_text(path, limits.TABLE_BYTES, where)
    readings = {delimiter: _rows(text, delimiter, path) for delimiter in DELIMITERS}
    headers = {delimiter: _header(rows, known) for delimiter, rows in readings.items()}
    delimiter = max(headers, key=lambda delimiter: headers[delimiter][0])
    matches, start = headers[delimiter]
    if not matches:
        first = next((cell for _, cells in readings[","] for cell in cells if cell), "")
        raise Where(str(path), 1).error(f"no row names the params that the columns hold.{suggest(first, known)}")
    (line, header), *body = readings[delimiter][start:]
    if delimiter == "," and len(header) == 1:  # With one column, nothing makes a spreadsheet quote a decimal comma.
        body = [(number, [",".join(cells)]) for number, cells in body]
    if heading(header[0], known) in texts:
        _check_comments(body, str(path))
    body = [(number, cells) for number, cells in body if cells != header and not COMMENT.match(cells[0])]
    columns = _columns(header, body, known, Where(str(path), line))
    _check_remarks(header, known, [name for name in texts if name not in columns.values()], Where(str(path), line))
    if not body:
        raise Where(str(path), line).error("the table has no rows below its header.")
    if len(body) > limits.SWEEP_POINTS:
        raise where.error(f"{path.name} has {len(body):,} rows, and a sweep may have {limits.SWEEP_POINTS:,} points.")
    numeric = [index for index, name in columns.items() if name not in texts]
    marks = {decimal_mark(cell) for _, cells in body for i, cell in enumerate(cells) if i in numeric} - {None}
    decimal = marks.pop() if len(marks) == 1 else None
    rows = []
    for number, cells in body:
        at = Where(str(path), number)
        cells = cells + [""] * (len(header) - len(cells))
        row = [
            _cell(cells[i], name, decimal, delimiter, at) if i in numeric else _text(cells[i], name, at)
            for i, name in columns.items()
        ]
        rows.append((at, tuple(row)))
    return Table(tuple(columns.values()), tuple(rows))


def _rows(text: str, delimiter: str, path: Path) -> list[Row]:
    return [(line, cells) for line, cells in all_rows(text, delimiter, str(path)) if any(cells)]


def _header(rows: list[Row], known: Collection[str]) -> tuple[int, int]:
    """The most names that any of the first rows holds, and the index of the first such row."""
    counts = [sum(heading(cell, known) is not None for cell in cells) for _, cells in rows[:HEADER_ROWS]] or [0]
    return max(counts), counts.index(max(counts))


def _columns(header: list[str], body: list[Row], known: Collection[str], where: Where) -> dict[int, str]:
    columns: dict[int, str] = {}
    for index, cell in enumerate(header):
        if (name := heading(cell, known)) is None:
            # Remarks are no param. Numbers under an unknown heading may be one that is misspelt.
            values = (plain(cells[index]) for _, cells in body if index < len(cells))
            if cell[:1] in ("", "#") or not any(map(NUMERIC.fullmatch, values)):
                continue
            raise _no_param(cell, known, where)
        if name in columns.values():
            raise where.error(f"two columns are headed '{name}'.")
        columns[index] = name
    for line, cells in body:
        # pandas and R put row numbers in a first column with no heading.
        stray = [cell for i, cell in enumerate(cells) if cell and i and not "".join(header[i : i + 1])]
        if stray:
            raise Where(where.source, line).error(
                f"the value '{stray[0]}' is in a column with no heading. Put quotes round a number that has a comma."
            )
    return columns


def _check_comments(body: list[Row], source: str) -> None:
    for line, cells in body:
        if re.match(r"#\S", cells[0]):
            raise Where(source, line).error(
                f"'{cells[0][:60]}' could be text or a comment. Put a space after the # of a comment, "
                "or move this column from the first place."
            )


def _check_remarks(header: list[str], known: Collection[str], missing: list[str], where: Where) -> None:
    """Words under an unknown heading are remarks, unless it is nearly that of a text param without a column."""
    for cell in header:
        is_unknown = not cell.startswith("#") and heading(cell, known) is None
        if is_unknown and difflib.get_close_matches(cell.lower(), [name.lower() for name in missing], cutoff=0.75):
            raise _no_param(cell, missing, where)


def _no_param(cell: str, known: Collection[str], where: Where) -> JobError:
    return where.error(
        f"the column '{cell}' is no param.{suggest(cell, known)} To skip a column, start its heading with #."
    )


def _text(cell: str, name: str, where: Where) -> str:
    return params.text(Node(cell or None, where), name)


def _cell(cell: str, name: str, decimal: str | None, delimiter: str, where: Where) -> Param:
    if cell.startswith("["):
        return calls.literal(cell, where)
    if (flag := Node(cell, where).maybe_flag()) is not None:
        return int(flag)
    return number_in(cell, name, decimal, delimiter, where)
