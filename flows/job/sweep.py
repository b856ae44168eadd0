"""The `sweep` key, whose entries `ensemble` takes too."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ti_flows.job import limits, params, samples, swept_inputs, values
from ti_flows.job.document import Node
from ti_flows.job.model import SEED, STEPS, Job, Param, Sweep, SweepAxis, SweptInput, canonical, shape_of, spell
from ti_flows.job.table import read_table
from ti_flows.messages import Where, suggest

_SPECIAL: tuple[str, ...] = ("seeds", SEED, "zip", "table")
_Rows = Iterable[tuple[Where, tuple[Param, ...]]]


@dataclass(frozen=True)
class Kind:
    """A key that takes such entries."""

    key: str
    article: str
    part: str
    most: int


SWEEP, ENSEMBLE = Kind("sweep", "a", "point", limits.SWEEP_POINTS), Kind("ensemble", "an", "member", limits.MEMBERS)


@dataclass
class Found:
    """What the entries give."""

    kind: Kind
    finder: values.FileFinder
    sweep: Sweep | None = None
    places: dict[str, Where] = field(default_factory=dict)
    inputs: dict[str, SweptInput] = field(default_factory=dict)
    recipes: dict[str, Any] = field(default_factory=dict)


def with_sweep(node: Node, job: Job, finder: values.FileFinder) -> Job:
    found = parse_axes(node, job, finder, SWEEP)
    places = {**job.places, **found.places}
    return replace(job, sweep=found.sweep, places=places, swept_inputs=found.inputs, sweep_recipes=found.recipes)


def parse_axes(node: Node, job: Job, finder: values.FileFinder, kind: Kind) -> Found:
    axes: list[SweepAxis] = []
    found = Found(kind, finder)
    for key, entry in node.mapping(kind.key).items():
        if entry.value is None:
            continue
        axis = _axis(key, entry, job, found)
        if len(axis.names) > 1 and any(len(other.names) > 1 for other in axes):
            raise entry.where.error(
                f"{kind.article} {kind.key} may have a zip or a table, not both, and a sample counts as one of those."
            )
        for name in axis.names:
            _check_name(name, entry.where, job, found)
            found.places[f"{kind.key}.{name}"] = entry.where
        axes.append(axis)
        found.sweep = Sweep(tuple(axes))
        _check_size(found.sweep.size, node.where, kind)
    return found


def varies_steps(node: Node, params: Collection[str], kind: Kind) -> bool:
    """Whether an entry stands in for the job's `steps`."""
    entries = node.mapping(kind.key)
    inner = [entries[key].value for key in ("zip", samples.KEY) if key in entries]
    groups = [entries, *(each for each in inner if isinstance(each, dict))]
    return STEPS not in params and any(STEPS in group and group[STEPS].value is not None for group in groups)


def _check_size(size: float, where: Where, kind: Kind) -> None:
    if size > kind.most:
        raise where.error(f"the {kind.key} has at least {size:,.0f} {kind.part}s, and the limit is {kind.most:,}.")


def _check_name(name: str, where: Where, job: Job, found: Found) -> None:
    if f"{found.kind.key}.{name}" in found.places:
        raise where.error(f"'{name}' is swept twice.")
    taken = ("step", "status", "point", *(["time"] if job.clock else []))
    if name in taken or any(name in array.dims for array in job.arrays.values()):
        raise where.error(f"a swept param becomes a coordinate, and '{name}' already names one. Rename the param.")
    key = f"params.{name}" if name in job.params else name
    key = f"arrays.{found.inputs[name].array}.from" if name in found.inputs else key
    if (given := job.where(key)).source == f"override {key}":
        of = found.kind.key
        raise given.error(f"'{name}' is swept, so this has no effect. Override the {of}, or add {of}=null.")


def _axis(key: str, node: Node, job: Job, found: Found) -> SweepAxis:
    kind = found.kind
    if key == "table":
        _name(key, node.where, job, _SPECIAL, kind)
        texts = [name for name, value in job.params.items() if isinstance(value, str)]
        path = Path(found.finder.locate(node, f"{kind.key}.table"))
        table = read_table(path, [*job.params, SEED, STEPS], texts, node.where)
        names = tuple(_name(name, node.where, job, [SEED, STEPS], kind) for name in table.names)
        return _checked(names, table.rows, job, kind)
    # A param may have that name, and its range has no method.
    if key == samples.KEY and (key not in job.params or (isinstance(node.value, dict) and "method" in node.value)):
        return _sample(node, job, found)
    entries, special = {key: node}, (*_SPECIAL, STEPS, samples.KEY)
    if key == "zip":
        _name(key, node.where, job, _SPECIAL, kind)
        entries, special = node.mapping(f"{kind.key}.zip"), (*_SPECIAL[:2], STEPS)
    names = tuple(_name(name, entry.where, job, special, kind) for name, entry in entries.items())
    columns = [_column(name, entry, job, found) for name, entry in entries.items()]
    if len({len(column) for column in columns}) != 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in zip(names, columns, strict=True))
        raise node.where.error(f"zip needs lists of one length: {lengths or 'it has none'}.")
    if key == "seeds" and not isinstance(node.value, list | dict):  # Only the last of these can be wrong.
        _checked(names, [(node.where, (columns[0][-1],))], job, kind)
        return SweepAxis(names, tuple(zip(*columns, strict=True)))
    return _checked(names, ((node.where, row) for row in zip(*columns, strict=True)), job, kind)


def _sample(node: Node, job: Job, found: Found) -> SweepAxis:
    names, kind = [], found.kind
    for key, entry in samples.sampled(node).items():
        names.append(name := _name(key, entry.where, job, [STEPS, *samples.SETTINGS], kind))
        if isinstance(job.params.get(name), str | tuple) or swept_inputs.array_of(key):
            raise entry.where.error(f"a sample gives numbers, and {key} is not one. List its values in the {kind.key}.")
    rows, recipe = samples.parse_sample(node, job, f"{kind.key}.{samples.KEY}", kind.most)
    sizes = {size for array in job.arrays.values() for size in array.shape or ()} | {job.steps_formula}
    for (key, entry), name in zip(samples.sampled(node).items(), names, strict=True):
        if name in sizes and not recipe[key]["whole"]:
            raise entry.where.error(f"{name} is a size or a count, so add `whole: true` to its range.")
    found.recipes[names[0]] = recipe
    return _checked(tuple(names), ((node.where, row) for row in rows), job, kind)


def _name(key: str, where: Where, job: Job, special: Iterable[str], kind: Kind) -> str:
    if array := swept_inputs.array_of(key):
        if array not in job.arrays:
            raise where.error(f"the {kind.key} names '{array}', which is no array.{suggest(array, job.arrays)}")
        if job.has_number(name := f"{array}_from") or name in job.arrays:
            raise where.error(f"the inputs of {array} become the coordinate '{name}', which names something else.")
        return name
    name = key.removeprefix("params.")
    if name in _SPECIAL and name in job.params:
        raise where.error(f"'{name}' has a meaning of its own in {kind.article} {kind.key}. Rename the param.")
    if name in job.derived and (name not in special or name == STEPS):
        raise where.error(
            f"'{name}' is derived, and {kind.article} {kind.key} varies params. Sweep those from which it is derived."
        )
    if name not in job.params and name not in special:
        array = name.removeprefix("arrays.").removesuffix("_from").partition(".")[0]
        hint = f" To vary an input, write `arrays.{array}.from: [...]`." if array in job.arrays else ""
        hint = hint or suggest(name, [*job.params, *special])
        raise where.error(f"the {kind.key} names '{name}', which is no param.{hint}")
    return SEED if name == "seeds" else name


def _column(key: str, node: Node, job: Job, found: Found) -> list[Param]:
    kind, what = found.kind, f"{found.kind.key}.{key}"
    if array := swept_inputs.array_of(key):
        inputs, found.recipes[f"{array}_from"] = swept_inputs.parse_inputs(node, what, found.finder)
        found.inputs[f"{array}_from"] = SweptInput(array, dict(inputs))
        return [label for label, _ in inputs]
    name = key.removeprefix("params.")
    is_text = isinstance(job.params.get(name), str)
    if isinstance(node.value, dict):
        if is_text:
            raise node.where.error(f"{name} is text, so {what} must list its values.")
        column = _range(node, what, kind)
        if kind is ENSEMBLE:
            given = {each: entry for each, entry in node.value.items() if entry.value is not None}
            recipe = {
                each: entry.text(each) if each == "scale" else entry.number(each) for each, entry in given.items()
            }
            found.recipes[SEED if name == "seeds" else name] = recipe
        return column
    if key == "seeds" and not isinstance(node.value, list):
        count = node.integer(what, 1, kind.most)
        found.recipes |= {SEED: count} if kind is ENSEMBLE else {}
        return list(range(job.seed, job.seed + count))
    if not node.items():
        raise node.where.error(f"{what} lists no values.")
    each, own_type = f"a value of {what}", job.param_types.get(name, int)
    return [params.text(item, each) if is_text else params.number(item, each, own_type) for item in node.items()]


def _range(node: Node, what: str, kind: Kind) -> list[Param]:
    keys = node.record(what, ["from", "to", "count", "step", "scale"], required=["from", "to"])
    first, last = keys["from"].number("from"), keys["to"].number("to")
    log = "scale" in keys and keys["scale"].choice("scale", ["linear", "log"]) == "log"
    if ("count" in keys) == ("step" in keys) or (log and "step" in keys):
        raise node.where.error(f"{what} needs either 'count' or, on a linear scale, 'step'.")
    if "step" in keys:
        step = keys["step"].number("step")
        if step == 0 or (last - first) / step < 0:
            raise keys["step"].where.error(f"steps of {step} never get from {first} to {last}.")
        _check_size((last - first) / step + 1, node.where, kind)
        exact = [first + i * step for i in range(math.floor((last - first) / step + 1e-9) + 1)]
    else:
        count = keys["count"].integer("count", 1, limits.STEPS)
        _check_size(count, node.where, kind)
        parts = [i / max(count - 1, 1) for i in range(count)]
        if log:
            if not first * last > 0:
                raise node.where.error("a log scale needs two ends of one sign, and neither may be 0.")
            return [float(f"{first * (last / first) ** part:.12g}") for part in parts]
        exact = [first + (last - first) * part for part in parts]
    # Rounding lets `.sel(alpha=0.3)` find its point, and keeps a point's folder when the range is refined.
    digits = 12 - math.floor(math.log10(max(abs(first), abs(last)) or 1))
    return [round(number, digits) for number in exact]


def _checked(names: tuple[str, ...], rows: _Rows, job: Job, kind: Kind) -> SweepAxis:
    seen: dict[tuple[Param, ...], None] = {}
    for where, given in rows:
        row = tuple(map(canonical, given))
        for name, value in zip(names, row, strict=True):
            if name == SEED:
                if not isinstance(value, int) or not 0 <= value <= limits.SEED:
                    raise where.error(f"a seed must be a whole number from 0 to {limits.SEED:,}, not {spell(value)}.")
            elif name == STEPS and name not in job.params:
                if not isinstance(value, int) or not 0 <= value <= limits.STEPS:
                    hint = " In a sample, add `whole: true`." * isinstance(value, float)
                    raise where.error(f"steps must be a whole number from 0, not {spell(value)}.{hint}")
            elif name in job.params and shape_of(value) != shape_of(job.params[name]):
                raise where.error(f"the value {spell(value)} is not shaped like {name}: {spell(job.params[name])}.")
        if row in seen:
            point = ", ".join(f"{name}={spell(value)}" for name, value in zip(names, row, strict=True))
            raise where.error(f"the {kind.key} has {point} twice. To repeat a {kind.part}, sweep over seeds.")
        seen[row] = None
    return SweepAxis(names, tuple(seen))
