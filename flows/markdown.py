"""Users' text in the Markdown that Prefect shows."""

import itertools
import re
import textwrap

from ti_flows.messages import without_credentials

_PLAIN_WORD = re.compile(r"""(?!.*www\.)([^\W_]|(?<=[^\W_])_(?=[^\W_])|[,.;?!=+^()/'"%-]|[^\x00-\x7f\w])*:?|\*""", re.I)
_BRACKETS = re.compile(r"\[(?=[-\d\[])|(?<=[\d\]])\](?![(\[:])")  # Round numbers, where they make no link.
_STARTS_A_LIST = re.compile(r"[-+*]+|\d+[.)]")


def literal(text: object, *, as_code: bool = False, most: int = 500, longest_word: int | None = None) -> str:
    """Text that Markdown shows as it is, with no tag, link, emphasis or new table cell.

    A line may break within a word that is longer than `longest_word`.
    """
    line = " ".join(without_credentials(str(text)).split())
    words = (line if len(line) <= most else f"{line[:most]}...").split()
    is_code = [as_code or not _PLAIN_WORD.fullmatch(_BRACKETS.sub("(", word)) for word in words]
    if len(words) > 1 and _STARTS_A_LIST.fullmatch(words[0]):
        is_code[0] = True
    parts = []
    for code, run in itertools.groupby(zip(words, is_code, strict=True), key=lambda pair: pair[1]):
        joined = " ".join(_breakable(word, longest_word) if longest_word else word for word, _ in run)
        parts.append(_code_span(joined) if code else joined)
    return " ".join(parts)


def cell(text: object, *, as_code: bool = False, width: int = 60, most: int = 500) -> str:
    """As `literal`, in lines of at most `width` letters: one of Prefect's two UIs never wraps a table's cell."""
    line = " ".join(without_credentials(str(text)).split())
    lines = textwrap.wrap(line if len(line) <= most else f"{line[:most]}...", width, break_on_hyphens=False)
    return "<br>".join(literal(each, as_code=as_code) for each in lines)


def message(text: str, *, most: int, longest_word: int) -> str:
    """As `literal`, but what an error or a warning puts in backticks is shown as code."""
    line = " ".join(without_credentials(text).split())
    pieces = re.split(r"(?<![^ (])`([^`]+)`(?![^ .,;:)])", line if len(line) <= most else f"{line[:most]}...")
    return "".join(
        piece.replace(piece.strip(), literal(piece, as_code=bool(k % 2), most=len(line), longest_word=longest_word))
        for k, piece in enumerate(pieces)
    )


def _breakable(word: str, longest: int) -> str:
    """Prefect drops `<wbr>` and styles, which leaves this character. It never goes beside an underscore, which
    would then stand for emphasis."""
    pieces = re.findall(rf".{{1,{longest}}}$|.{{1,{longest}}}(?<=[/,=])(?!_)|.{{{longest},}}?(?<!_)(?!_)|.+", word)
    return "\N{ZERO WIDTH SPACE}".join(pieces)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code_span(text: str) -> str:
    """Not escapes, because one of Prefect's two UIs shows character references as they are written."""
    fence, in_cell = _fence(text, 1), text.replace("\\|", "\\ |").replace("|", "\\|")
    return f"{fence} {in_cell} {fence}" if "`" in text else f"`{in_cell}`"


def code_block(text: str) -> str:
    """For what people copy, such as a path. It scrolls if it is long, and nothing is added to it."""
    fence = _fence(text, 3)
    return f"{fence}\n{without_credentials(text)}\n{fence}"
