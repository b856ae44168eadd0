"""The `sweep` key."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from ti_flows.job import limits, params, values
from ti_flows.job.document import Node
from ti_flows.job.model import SEED, Job, Param, Sweep, SweepAxis, canonical, shape_of, spell
from ti_flows.job.table import read_table
from ti_flows.messages import Where, suggest

_SPECIAL: tuple[str, ...] = ("seeds", SEED, "zip", "table")
_Rows = Iterable[tuple[Where, tuple[Param, ...]]]


def parse_sweep(node: Node, job: Job, finder: values.FileFinder) -> tuple[Sweep | None, dict[str, Where]]:
    """The sweep, and where each of its names was given."""
    axes: list[SweepAxis] = []
    places: dict[str, Where] = {}
    for key, entry in node.mapping("sweep").items():
        if entry.value is None:
            continue
        axis = _axis(key, entry, job, finder)
        if len(axis.names) > 1 and any(len(other.names) > 1 for other in axes):
            raise entry.where.error("a sweep may have a zip or a table, not both.")
        for name in axis.names:
            _check_name(name, entry.where, job, places)
            places[f"sweep.{name}"] = entry.where
        axes.append(axis)
        _check_size(Sweep(tuple(axes)).size, node.where)
    return (Sweep(tuple(axes)) if axes else None), places


def _check_size(size: float, where: Where) -> None:
    if size > limits.SWEEP_POINTS:
        raise where.error(f"the sweep has at least {size:,.0f} points, and the limit is {limits.SWEEP_POINTS:,}.")


def _check_name(name: str, where: Where, job: Job, places: Mapping[str, Where]) -> None:
    if f"sweep.{name}" in places:
        raise where.error(f"'{name}' is swept twice.")
    taken = ("step", "status", "point", *(["time"] if job.clock else []))
    if name in taken or any(name in array.dims for array in job.arrays.values()):
        raise where.error(f"a swept param becomes a coordinate, and '{name}' already names one. Rename the param.")
    key = name if name == SEED else f"params.{name}"
    if (given := job.where(key)).source == f"override {key}":
        raise given.error(f"'{name}' is swept, so this has no effect. Override the sweep, or add sweep=null.")


def _axis(key: str, node: Node, job: Job, finder: values.FileFinder) -> SweepAxis:
    if key == "table":
        _name(key, node.where, job, _SPECIAL)
        texts = [name for name, value in job.params.items() if isinstance(value, str)]
        table = read_table(Path(finder.locate(node, "sweep.table")), [*job.params, SEED], texts, node.where)
        return _checked(tuple(_name(name, node.where, job, [SEED]) for name in table.names), table.rows, job)
    entries, special = {key: node}, _SPECIAL
    if key == "zip":
        _name(key, node.where, job, _SPECIAL)
        entries, special = node.mapping("sweep.zip"), _SPECIAL[:2]
    names = tuple(_name(name, entry.where, job, special) for name, entry in entries.items())
    columns = [_column(name, entry, job) for name, entry in entries.items()]
    if len({len(column) for column in columns}) != 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in zip(names, columns, strict=True))
        raise node.where.error(f"zip needs lists of one length: {lengths or 'it has none'}.")
    return _checked(names, ((node.where, row) for row in zip(*columns, strict=True)), job)


def _name(key: str, where: Where, job: Job, special: Iterable[str]) -> str:
    name = key.removeprefix("params.")
    if name in _SPECIAL and name in job.params:
        raise where.error(f"'{name}' has a meaning of its own in a sweep. Rename the param.")
    if name in job.derived and name not in special:
        raise where.error(f"'{name}' is derived, and a sweep varies params. Sweep those from which it is derived.")
    if name not in job.params and name not in special:
        raise where.error(f"the sweep names '{name}', which is no param.{suggest(name, [*job.params, *special])}")
    return SEED if name == "seeds" else name


def _column(key: str, node: Node, job: Job) -> list[Param]:
    what = f"sweep.{key}"
    name = key.removeprefix("params.")
    is_text = isinstance(job.params.get(name), str)
    if isinstance(node.value, dict):
        if is_text:
            raise node.where.error(f"{name} is text, so {what} must list its values.")
        return _range(node, what)
    if key == "seeds" and not isinstance(node.value, list):
        return list(range(job.seed, job.seed + node.integer(what, 1, limits.SWEEP_POINTS)))
    if not node.items():
        raise node.where.error(f"{what} lists no values.")
    each, own_type = f"a value of {what}", job.param_types.get(name, int)
    return [params.text(item, each) if is_text else params.number(item, each, own_type) for item in node.items()]


def _range(node: Node, what: str) -> list[Param]:
    keys = node.record(what, ["from", "to", "count", "step", "scale"], required=["from", "to"])
    first, last = keys["from"].number("from"), keys["to"].number("to")
    log = "scale" in keys and keys["scale"].choice("scale", ["linear", "log"]) == "log"
    if ("count" in keys) == ("step" in keys) or (log and "step" in keys):
        raise node.where.error(f"{what} needs either 'count' or, on a linear scale, 'step'.")
    if "step" in keys:
        step = keys["step"].number("step")
        if step == 0 or (last - first) / step < 0:
            raise keys["step"].where.error(f"steps of {step} never get from {first} to {last}.")
        _check_size((last - first) / step + 1, node.where)
        exact = [first + i * step for i in range(math.floor((last - first) / step + 1e-9) + 1)]
    else:
        count = keys["count"].integer("count", 1, limits.STEPS)
        _check_size(count, node.where)
        parts = [i / max(count - 1, 1) for i in range(count)]
        if log:
            if not first * last > 0:
                raise node.where.error("a log scale needs two ends of one sign, and neither may be 0.")
            return [float(f"{first * (last / first) ** part:.12g}") for part in parts]
        exact = [first + (last - first) * part for part in parts]
    # Rounding lets `.sel(alpha=0.3)` find its point, and keeps a point's folder when the range is refined.
    digits = 12 - math.floor(math.log10(max(abs(first), abs(last)) or 1))
    return [round(number, digits) for number in exact]


def _checked(names: tuple[str, ...], rows: _Rows, job: Job) -> SweepAxis:
    seen: dict[tuple[Param, ...], None] = {}
    for where, given in rows:
        row = tuple(map(canonical, given))
        for name, value in zip(names, row, strict=True):
            if name == SEED:
                if not isinstance(value, int) or not 0 <= value <= limits.SEED:
                    raise where.error(f"a seed must be a whole number from 0 to {limits.SEED:,}, not {spell(value)}.")
            elif shape_of(value) != shape_of(job.params[name]):
                raise where.error(f"the value {spell(value)} is not shaped like {name}: {spell(job.params[name])}.")
        if row in seen:
            point = ", ".join(f"{name}={spell(value)}" for name, value in zip(names, row, strict=True))
            raise where.error(f"the sweep has {point} twice. To repeat a point, sweep over seeds.")
        seen[row] = None
    return SweepAxis(names, tuple(seen))
