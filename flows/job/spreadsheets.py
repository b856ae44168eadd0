"""Rows, headings and numbers, as spreadsheets in any locale save them. What could mean two things is refused."""

import csv
import io
import re
from collections.abc import Collection, Iterator

from ti_flows.job.document import Number, as_number
from ti_flows.messages import Where

Row = tuple[int, list[str]]
"""A line's number, and its cells."""
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
DELIMITERS = ",;\t|"
HEADER_ROWS = 50
"""A header is looked for in this many rows."""

NUMERIC = re.compile(r"\[.*|true|false|[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$|#+$)")  # But not a spreadsheet's #DIV/0! or ####.
# 1,250 and 1.250 are each a fraction in one country and a thousand and more in another.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def all_rows(text: str, delimiter: str, source: str) -> Iterator[Row]:
    """With the empty ones."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise Where(source, reader.line_num).error(f"not valid CSV: {error}.") from None


def heading(cell: str, known: Collection[str]) -> str | None:
    """Which of the known names a cell gives."""
    bare = re.sub(r"^# |^params\.|\s*[(\[].*[)\]]$", "", cell.strip("'"))  # NumPy adds "# ", and people a unit.
    if bare in known:
        return bare
    alike = [name for name in known if name.lower() == re.sub(r"[\s-]+", "_", bare.lower())]
    return alike[0] if len(alike) == 1 else None


def plain(cell: str) -> str:
    """A cell without the marks that only guide the eye."""
    cell = re.sub(r'^="(.*)"$|^\'(.*?)\'?$', lambda match: match[1] or match[2] or "", cell)
    cell = re.sub(r"^\((.*)\)$", r"-\1", cell.replace("\N{MINUS SIGN}", "-"))
    return re.sub(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))", "", cell).rstrip("% ")


def decimal_mark(cell: str) -> str | None:
    """The decimal mark that a cell proves its table to use."""
    number = plain(cell)
    marks = re.findall("[.,]", number)
    if not marks or _AMBIGUOUS.fullmatch(number) or not re.fullmatch(r"[-+\d.,eE]+", number):
        return None
    last: str = marks[-1]
    return last if marks.count(last) == 1 else {".": ",", ",": "."}[last]


def number_in(cell: str, name: str, decimal: str | None, delimiter: str, where: Where) -> Number:
    """`decimal` is the mark that other cells prove the table to use."""
    text = plain(cell)
    mark = decimal_mark(cell) or decimal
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
