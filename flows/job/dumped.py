"""The tags that `yaml.dump` puts on everyday Python values. They are read as data: nothing is imported or called."""

import base64
import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
from ti_flows.job import limits
from ti_flows.job.document import Node
from ti_flows.job.objects import from_python
from ti_flows.messages import Where

NULLS = ("!!null", "!!python/none")
_APPLY = "!!python/object/apply:"


def check_tag(tag: str, where: Where, inside: Iterable[str]) -> None:
    """`inside` has the tags of the values that hold this one."""
    is_stray = tag == "!!binary" and not any("numpy" in outer for outer in inside)
    if is_stray or not any(re.fullmatch(pattern, tag) for pattern in _READERS):
        advice = " Make it a number, text, a list or a dict, and write the file with yaml.safe_dump."
        raise where.error(f"the tag {tag} is not allowed: a job holds plain data.{advice * ('python/' in tag)}")


def untagged(tag: str, node: Node) -> Node:
    read = next(read for pattern, read in _READERS.items() if re.fullmatch(pattern, tag))
    try:
        return node if read is None else from_python(read(tag, _data(node)), node.where)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        raise node.where.error(
            f"the value with the tag {tag} cannot be read. Write the file with yaml.safe_dump, from plain values."
        ) from None


def _data(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _data(child) for key, child in node.value.items()}
    return [_data(child) for child in node.value] if isinstance(node.value, list) else node.value


def _pairs(tag: str, data: Any) -> dict[str, Any]:
    pairs = [pair for entry in data for pair in entry.items()] if tag == "!!omap" else data[0]
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return dict(pairs)


def _path(tag: str, parts: Any) -> str:
    return (PureWindowsPath if "Windows" in tag else PurePosixPath)(*parts).as_posix()


def _dtype(_: str, data: Any) -> str:
    """With its byte order, which is kept only where it is not the usual one."""
    dtype = np.dtype(data["state"][1] + data["args"][0])
    if dtype.kind not in "biuf":
        raise ValueError("not a number")
    return str(dtype)


def _scalar(_: str, data: Any) -> Any:
    return np.frombuffer(base64.b64decode(data[1]), np.dtype(data[0])).item()


def _ndarray(_: str, data: Any) -> Any:
    _, shape, dtype, is_fortran, content = data["state"]
    values = np.frombuffer(base64.b64decode(content), np.dtype(dtype))
    if not 0 < values.size <= limits.SWEEP_POINTS and shape != ["0"]:
        raise ValueError("too many values, or none")
    return values.reshape([int(n) for n in shape], order="F" if is_fortran == "true" else "C")


_READERS: dict[str, Callable[[str, Any], object] | None] = {
    r"!|!!(str|int|float|bool|null|seq|map|binary)": None,
    r"!!python/(tuple|list|dict|str|unicode|int|long|float|bool|none)": None,
    rf"!!omap|{_APPLY}collections\.OrderedDict": _pairs,
    rf"{_APPLY}builtins\.range": lambda _, ends: range(*map(int, ends)),
    rf"{_APPLY}pathlib\.(_local\.)?(Pure)?(Posix|Windows)Path": _path,
    r"!!python/name:numpy\.(bool|u?int\d+|float\d+|ndarray)": lambda tag, _: tag.rpartition(".")[2],
    rf"{_APPLY}numpy\.dtype": _dtype,
    rf"{_APPLY}numpy\._?core\.multiarray\.scalar": _scalar,
    rf"{_APPLY}numpy\._?core\.multiarray\._reconstruct": _ndarray,
}
