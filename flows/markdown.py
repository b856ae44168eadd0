"""Users' text in the Markdown that Prefect shows."""

import re

from ti_flows.errors import without_credentials

_PLAIN = re.compile(
    r"""(?!.*www\.)(?![-+] |\d+[.)] )([^\W_]|(?<=[^\W_])_(?=[^\W_])|[ ,.;?!=+^()/'"%-]|[^\x00-\x7f\w]|: | \* )*""",
    re.IGNORECASE,
)


def literal(text: object, *, as_code: bool = False) -> str:
    """Text that Markdown shows as it is, with no tag, link, emphasis or new table cell."""
    line = " ".join(without_credentials(str(text)).split())[:500]
    if not line or (_PLAIN.fullmatch(line) and not as_code):
        return line
    # A code span, because one of Prefect's two UIs shows character references as they are written.
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    in_cell = line.replace("\\|", "\\ |").replace("|", "\\|")
    return f"{fence} {in_cell} {fence}" if "`" in line else f"`{in_cell}`"
