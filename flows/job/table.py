"""A sweep's points from a CSV file, as spreadsheets in any locale save it. What could mean two things is refused."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ti_flows.job import calls, limits
from ti_flows.job.document import Node, as_number
from ti_flows.job.model import Value
from ti_flows.job.text import read_text
from ti_flows.messages import Where, suggest

_Row = tuple[int, list[str]]
# 1,250 and 1.250 are each a fraction in one country and a thousand and more in another.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

_NUMERIC = re.compile(r"\[.*|true|false|[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$|#+$)")  # But not a spreadsheet's #DIV/0! or ####.


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    rows: tuple[tuple[Where, tuple[Value, ...]], ...]


def read_table(path: Path, known: Collection[str], where: Where) -> Table:
    """Read the columns, each of which must be headed by a name in `known`."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise where.error(f"{path.name} is a workbook. Save the sheet as CSV.")
    text = read_text(path, limits.TABLE_BYTES, where)
    readings = {delimiter: _rows(text, delimiter, path) for delimiter in ",;\t|"}
    headers = {delimiter: _header(rows, known) for delimiter, rows in readings.items()}
    delimiter = max(headers, key=lambda delimiter: headers[delimiter][0])
    matches, start = headers[delimiter]
    if not matches:
        first = next((cell for _, cells in readings[","] for cell in cells if cell), "")
        raise Where(str(path), 1).error(f"no row names the params that the columns hold.{suggest(first, known)}")
    (line, header), *body = readings[delimiter][start:]
    if delimiter == "," and len(header) == 1:  # With one column, nothing makes a spreadsheet quote a decimal comma.
        body = [(number, [",".join(cells)]) for number, cells in body]
    body = [(number, cells) for number, cells in body if cells != header and not _COMMENT.match(cells[0])]
    columns = _columns(header, body, known, Where(str(path), line))
    if not body:
        raise Where(str(path), line).error("the table has no rows below its header.")
    if len(body) > limits.SWEEP_POINTS:
        raise where.error(f"{path.name} has {len(body):,} rows, and a sweep may have {limits.SWEEP_POINTS:,} points.")
    marks = {_decimal_mark(cell) for _, cells in body for i, cell in enumerate(cells) if i in columns} - {None}
    decimal = marks.pop() if len(marks) == 1 else None
    rows = []
    for number, cells in body:
        at = Where(str(path), number)
        cells = cells + [""] * (len(header) - len(cells))
        rows.append((at, tuple(_cell(cells[i], name, decimal, delimiter, at) for i, name in columns.items())))
    return Table(tuple(columns.values()), tuple(rows))


def _rows(text: str, delimiter: str, path: Path) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise Where(str(path), reader.line_num).error(f"not valid CSV: {error}.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _name(cell: str, known: Collection[str]) -> str | None:
    bare = re.sub(r"^# |^params\.|\s*[(\[].*[)\]]$", "", cell.strip("'"))  # NumPy adds "# ", and people a unit.
    if bare in known:
        return bare
    alike = [name for name in known if name.lower() == re.sub(r"[\s-]+", "_", bare.lower())]
    return alike[0] if len(alike) == 1 else None


def _header(rows: list[_Row], known: Collection[str]) -> tuple[int, int]:
    """The most names that any of the first rows holds, and the index of the first such row."""
    counts = [sum(_name(cell, known) is not None for cell in cells) for _, cells in rows[:50]] or [0]
    return max(counts), counts.index(max(counts))


def _columns(header: list[str], body: list[_Row], known: Collection[str], where: Where) -> dict[int, str]:
    columns: dict[int, str] = {}
    for index, cell in enumerate(header):
        if (name := _name(cell, known)) is None:
            # Remarks are no param. Numbers under an unknown heading may be one that is misspelt.
            values = (_plain(cells[index]) for _, cells in body if index < len(cells))
            if cell[:1] in ("", "#") or not any(map(_NUMERIC.fullmatch, values)):
                continue
            raise where.error(
                f"the column '{cell}' is no param.{suggest(cell, known)} To skip a column, start its heading with #."
            )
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


def _plain(cell: str) -> str:
    """A cell without the marks that only guide the eye."""
    cell = re.sub(r'^="(.*)"$|^\'(.*?)\'?$', lambda match: match[1] or match[2] or "", cell)
    cell = re.sub(r"^\((.*)\)$", r"-\1", cell.replace("\N{MINUS SIGN}", "-"))
    return re.sub(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))", "", cell).rstrip("% ")


def _decimal_mark(cell: str) -> str | None:
    """The decimal mark that a cell proves its table to use."""
    number = _plain(cell)
    marks = re.findall("[.,]", number)
    if not marks or _AMBIGUOUS.fullmatch(number) or not re.fullmatch(r"[-+\d.,eE]+", number):
        return None
    last: str = marks[-1]
    return last if marks.count(last) == 1 else {".": ",", ",": "."}[last]


def _cell(cell: str, name: str, decimal: str | None, delimiter: str, where: Where) -> Value:
    if cell.startswith("["):
        return calls.literal(cell, where)
    if (flag := Node(cell, where).maybe_flag()) is not None:
        return int(flag)
    text = _plain(cell)
    mark = _decimal_mark(cell) or decimal
    if mark is None and _AMBIGUOUS.fullmatch(text) and ("," in text or delimiter == ";"):
        whole, fraction = re.split("[.,]", text)
        raise where.error(
            f"{name} is '{cell}', which could be a fraction or thousands. "
            f"Write {whole}.{fraction}0 or {whole}{fraction}."
        )
    whole, point, fraction = text.partition(mark or ".")
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+", whole):
        whole = re.sub("[.,]", "", whole)
    if (number := as_number(whole + ("." if point else "") + fraction)) is None:
        raise where.error(f"{name} must be a number, but it is {repr(cell) if cell else 'empty'}.")
    return float(f"{number / 100:.15g}") if cell.endswith("%") else number
