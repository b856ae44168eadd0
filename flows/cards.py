"""How a result or a job shows in a notebook. Everything given is text, and is escaped here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

MOST_ROWS = 50
_CELL = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
# Notebooks typeset what lies between dollar signs, except within these classes.
_PLAIN = 'class="tex2jax_ignore mathjax_ignore"'


def _row(cells: Iterable[object], tag: str = "td") -> str:
    return "".join(f"<{tag} {_CELL}>{escape(str(cell))}</{tag}>" for cell in cells)


def card(
    title: str, facts: Mapping[str, object], heads: Sequence[str] = (), rows: Sequence[Sequence[object]] = ()
) -> str:
    """A title, the facts that are not blank, and then a table if there are `rows`."""
    listed = "".join(f"<tr>{_row([name], 'th')}{_row([fact])}</tr>" for name, fact in facts.items() if str(fact))
    body = "".join(f"<tr>{_row(row)}</tr>" for row in rows[:MOST_ROWS])
    table = f"<table><thead><tr>{_row(heads, 'th')}</tr></thead><tbody>{body}</tbody></table>" if rows else ""
    more = f"<p>and {len(rows) - MOST_ROWS:,} more</p>" if len(rows) > MOST_ROWS else ""
    return f"<div {_PLAIN}><strong>{escape(title)}</strong><table>{listed}</table>{table}{more}</div>"


def bar(text: str, fraction: float | None) -> str:
    value = "" if fraction is None else f' value="{fraction:.4f}"'
    return f"<div {_PLAIN}><progress{value}></progress> {escape(text)}</div>"
