"""YAML ends a value at the comma of `{dx: max(a, b)}` and fails on `{is: levels[1].u}`. A job takes both as meant.

So the signs within such brackets are hidden from the YAML parser, as characters that Unicode keeps for internal use.
"""

import re
from collections.abc import Iterator

_SIGNS, _STAND_INS = ",[]{}:#", "".join(chr(0xFDD0 + k) for k in range(7))
_HIDE, _SHOW = str.maketrans(_SIGNS, _STAND_INS), str.maketrans(_STAND_INS, _SIGNS)
_TOKEN = re.compile(
    r"""(?<![^\s\[{,:(=])(?P<quoted>"(?:\\.|[^"\\\n])*"|'(?:''|[^'\n])*')"""
    r"""|(?<!\S)#.*|:\s|(?P<subscript>(?<=[\w\])])\[)|[()\[\]\n]"""
)


def hidden(text: str) -> str:
    """Every character keeps its place."""
    parts, done = [], 0
    for start, end in _spans(text):
        parts += [text[done:start], text[start:end].translate(_HIDE)]
        done = end
    return "".join([*parts, text[done:]])


def shown(text: str) -> str:
    return text.translate(_SHOW)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Of the parentheses and subscripts that close before the line ends, a comment starts or a key comes."""
    start, unclosed = 0, ""
    for token in _TOKEN.finditer(text):
        if token[0] == "(" or token["subscript"] or (unclosed and token[0] == "["):
            start, unclosed = start if unclosed else token.start(), unclosed + token[0]
        elif unclosed[-1:] + token[0] in ("()", "[]"):
            if not (unclosed := unclosed[:-1]):
                yield start, token.end()
        elif not token["quoted"]:
            unclosed = ""
