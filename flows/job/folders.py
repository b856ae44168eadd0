"""The name of a folder that stands for some values."""

import hashlib
import re

from ti_flows.job.model import Point, Value, spell


def _spelled(value: Value | str) -> str:
    """Other text than a word in lower case gets a hash, since a disk may ignore case and refuses some signs."""
    if not isinstance(value, str):
        return spell(value).replace(", ", "_")
    if re.fullmatch(r"[a-z0-9_-]+", value):
        return value
    return f"{re.sub(r'[^A-Za-z0-9-]+', '_', value)[:32]}.{hashlib.sha256(value.encode()).hexdigest()[:12]}"


def folder_name(point: Point) -> str:
    name = ",".join(f"{name}={_spelled(value)}" for name, value in sorted(point.items()))
    plain = name.replace("[", "").replace("]", "")
    if len(plain.encode()) <= 120:
        return plain
    return f"{plain.encode()[:100].decode(errors='ignore')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
