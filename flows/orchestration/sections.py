"""The pieces of Markdown that reports are made of."""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ti_flows.markdown import literal, message
from ti_flows.results import Result

PICTURE_BYTES = 400_000
_OUTCOMES = {"unchanged": "already finished"}


def as_line(text: object) -> str:
    return literal(text, longest_word=40)


def as_sentence(text: object, most: int = 3000) -> str:
    return message(str(text), most=most, longest_word=70)


def as_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, [":--"] * len(header), *rows))


def outcome_of(result: Result | None) -> str:
    return _OUTCOMES.get(result.status, result.status) if result else "not run"


def as_figure(draw: Callable[[], Any]) -> list[str]:
    try:
        picture = draw()
    except Exception as error:  # Whatever the values do to matplotlib, the run's results stand.
        return [f"No figure could be drawn: {as_sentence(error)}"]
    if picture is None:
        return []
    return [f"![](data:image/png;base64,{base64.b64encode(picture.png).decode()})", as_line(picture.caption)]
