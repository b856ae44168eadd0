"""A checked job, as plain data that can travel between processes."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ti_flows import cards
from ti_flows.job import expressions, limits
from ti_flows.job.expressions import Param as Param
from ti_flows.job.expressions import Value as Value
from ti_flows.job.expressions import shape_of as shape_of
from ti_flows.job.numbers import Amount as Amount
from ti_flows.job.numbers import Numbers
from ti_flows.job.numbers import canonical as canonical
from ti_flows.job.numbers import plain as plain
from ti_flows.job.numbers import spell as spell
from ti_flows.job.temporary import is_temporary
from ti_flows.messages import Where, counted
from ti_flows.pins import Pins
from ti_flows.store import ArraySpec, Need

SEED = "seed"
"""The name under which a sweep varies the job's seed."""
STEPS = "steps"
SERIES = "series"
"""The name of the entry of `save` that is given none."""
MOMENT = ("step", "next_stop")
"""The names that the arguments of a call may take from the run, unless the job has such names itself."""


@dataclass(frozen=True)
class Constant:
    """Quoted text or None as an argument, where a plain `str` is a name, a path or an expression."""

    value: str | None

    def __str__(self) -> str:
        if self.value is None:
            return "None"
        return f'"{self.value}"' if "'" in self.value else f"'{self.value}'"


Argument = Value | str | Constant


@dataclass(frozen=True)
class Array:
    dtype: str | None = None
    shape: tuple[Amount, ...] | None = None
    element: tuple[int, ...] = ()
    texture: str | None = None
    """The format, if this is a texture."""
    dims: tuple[str, ...] = ()
    units: str | None = None
    source: int | float | str = 0
    """A number to fill it with, or the absolute location of its starting values."""
    path: str | None = None
    """Of `is`: the entry names something that the kernels' code makes, so it needs no dtype or shape."""
    is_filled: bool = False
    """Whether a `from` has any effect. `from: 0` has one only on an entry with a path."""


@dataclass(frozen=True)
class Call:
    kernel: str
    args: tuple[Argument, ...]
    keywords: tuple[tuple[str, Argument], ...]
    where: Where = field(compare=False)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return (*self.args, *(value for _, value in self.keywords))

    def for_kernel(self) -> "Call":
        """A kernel takes true and false as 1 and 0."""
        args = tuple(int(each) if isinstance(each, bool) else each for each in self.args)
        keywords = tuple((name, int(each) if isinstance(each, bool) else each) for name, each in self.keywords)
        return replace(self, args=args, keywords=keywords)

    def __str__(self) -> str:
        named = [f"{name}={spell(value)}" for name, value in self.keywords]
        return f"{self.kernel}({', '.join([*map(spell, self.args), *named])})"


@dataclass(frozen=True)
class GraphCall:
    name: str
    where: Where = field(compare=False)
    given: tuple[tuple[str, Value | str], ...] = ()
    """Of `with`: what arguments of the graph take in place of the job's arrays and params of their names."""

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return tuple(value for _, value in self.given)


@dataclass(frozen=True)
class Repeat:
    count: Amount
    flag: str | None
    """With a flag, `count` is the most turns that the loop may take."""
    body: tuple["Item", ...]
    where: Where = field(compare=False)


@dataclass(frozen=True)
class Every:
    """Its body runs in the steps whose numbers are multiples of `count`."""

    count: Amount
    body: tuple["Item", ...]
    where: Where = field(compare=False)


Item = Call | GraphCall | Repeat | Every


def entries(items: Iterable[Item]) -> Iterator[Item]:
    """The items and all within them."""
    for item in items:
        yield item
        if isinstance(item, Repeat | Every):
            yield from entries(item.body)


@dataclass(frozen=True)
class Save:
    arrays: tuple[str, ...] = ()
    every: Amount | None = None
    """In steps."""
    check_finite: bool = True
    name: str = SERIES
    once: tuple[str, ...] = ()
    period: Amount | None = None
    """Of `every: {time: T}`."""
    key: str = field(default="save", compare=False)
    """The dotted key of this entry, such as `save.1`, for `Job.where`."""
    reduce: tuple[str, ...] = ()
    """The statistics over an ensemble's seeds that are stored in place of each array."""


@dataclass(frozen=True)
class Until:
    time: Amount | None = None
    flag: str | None = None
    """An array's name, or a path."""


@dataclass(frozen=True)
class Coordinate:
    start: Amount | None = None
    step: Amount | None = None
    source: str | None = None
    units: str | None = None


@dataclass(frozen=True)
class CheckpointSettings:
    steps: int | None = None
    seconds: float | None = 300.0
    keep: int = 2
    steps_formula: str | None = None
    """The expression that gave `steps`."""


@dataclass(frozen=True)
class Schedule:
    cron: str | None = None
    interval: float | None = None
    timezone: str = "UTC"
    mode: str = "fresh"


@dataclass(frozen=True)
class After:
    file: str
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.function}"


@dataclass(frozen=True)
class Range:
    min: float | None = None
    max: float | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max


@dataclass(frozen=True)
class Fit:
    minimize: str
    vary: Mapping[str, Range]
    """Params, and arrays for their starting values."""
    iterations: int


@dataclass(frozen=True)
class SweptInput:
    array: str
    locations: Mapping[str, str]
    """By the labels that a sweep's points have in their place."""


@dataclass(frozen=True)
class SweepAxis:
    """Names that vary together: one, or those of a `zip` or a `table`."""

    names: tuple[str, ...]
    rows: tuple[tuple[Param, ...], ...]


Point = Mapping[str, Param]


@dataclass(frozen=True)
class Sweep:
    """The product of its axes."""

    axes: tuple[SweepAxis, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for axis in self.axes for name in axis.names)

    @property
    def size(self) -> int:
        return math.prod(len(axis.rows) for axis in self.axes)

    def points(self) -> Iterator[Point]:
        names = self.names
        for rows in itertools.product(*(axis.rows for axis in self.axes)):
            yield dict(zip(names, itertools.chain(*rows), strict=True))

    def spelt(self, part: str) -> str:
        return f"{counted(self.size, part)}, of {', '.join(self.names)}"

    def varying_only(self, names: Collection[str]) -> "Sweep":
        """Each axis that has none of these stays at its first row."""
        is_kept = (not set(axis.names).isdisjoint(names) for axis in self.axes)
        return Sweep(
            tuple(a if kept else replace(a, rows=a.rows[:1]) for a, kept in zip(self.axes, is_kept, strict=True))
        )


@dataclass(frozen=True)
class Job(Numbers):
    """A job file, checked and with its paths made absolute. `ti_flows.load` makes one."""

    name: str
    kernels: str
    step: tuple[Item, ...]
    steps: int
    """For this job's params. It is `limits.STEPS` if only `until` ends the run."""
    output: str
    arch: str = "auto"
    seed: int = 0
    params: Mapping[str, Param] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)
    init: tuple[Item, ...] = ()
    save: Save = Save()
    """The entry without a name, which is empty if there is none."""
    checkpoint: CheckpointSettings = CheckpointSettings()
    sweep: Sweep | None = None
    schedule: Schedule | None = None
    label: str = ""
    """Of a sweep's point: its swept values, as people read them."""
    places: Mapping[str, Where] = field(default_factory=dict, compare=False, repr=False)
    """Where each dotted key was given."""
    copies: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """On a machine that lacks the job's files, the paths of their copies, by the keys that name them."""
    reading: str = field(default="", compare=False, repr=False)
    """Jobs with the same mark here, such as the points of a sweep, share one reading of their files."""
    pins: Pins = field(default_factory=Pins, compare=False, repr=False)
    """What that reading found."""
    overridden: Mapping[str, Param | None] = field(default_factory=dict, compare=False, repr=False)
    """For each param that an override changed or added, the value that the job file gave, or None if it gave none."""
    comments: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """What the job file says of the values that the form offers, by dotted key."""
    derived: Mapping[str, str] = field(default_factory=dict)
    model: Call | None = None
    named_saves: tuple[Save, ...] = ()
    clock: str | None = None
    """An array's name, or a path."""
    until: Until | None = None
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    """The absolute paths of the files that the user's Python reads."""
    file_patterns: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The paths and globs that gave them. A deployment keeps these, so that each run finds the files of its day."""
    continue_from: str | None = None
    swept: tuple[str, ...] = ()
    """Of a sweep's point: the names in its label."""
    steps_formula: str | None = None
    """The expression that gave `steps`."""
    param_types: Mapping[str, type] = field(default_factory=dict, compare=False, repr=False)
    """`bool`, `int`, `float` or `str`, as the job file's own value has it. A vector has that of its elements."""
    needs: Mapping[str, "Job"] = field(default_factory=dict)
    after: After | None = None
    made_from: Mapping[str, Need] = field(default_factory=dict, compare=False, repr=False)
    """Of a stage that is about to run: the results of the jobs that it needs."""
    stand_ins: Mapping[tuple[str, str], ArraySpec] = field(default_factory=dict, compare=False, repr=False)
    """Of a stage that is checked before those have run: what each input will be, by its location and its array."""
    swept_inputs: Mapping[str, SweptInput] = field(default_factory=dict)
    """By the name under which the sweep varies each, `ARRAY_from`."""
    sweep_recipes: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The entries of the sweep whose values are found anew at each loading, a sample or globs, by their first name."""
    ensemble: Sweep | None = None
    ensemble_recipes: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The same, and the ranges and counts of seeds, whose values would be too many to write out."""
    fit: Fit | None = None

    @property
    def varied(self) -> tuple[str, ...]:
        """The names in which its points or members differ."""
        return tuple(name for each in (self.sweep, self.ensemble) if each for name in each.names)

    @property
    def is_pipeline(self) -> bool:
        return bool(self.needs or self.after)

    def family(self) -> Iterator["Job"]:
        """The job and all that it needs, directly or not. One that is needed twice comes twice."""
        yield self
        for need in self.needs.values():
            yield from need.family()

    def locations(self) -> Iterator[tuple[str, str]]:
        """The data that it, or some point of it, starts from, each with the key that names it."""
        swept = {each.array for each in self.swept_inputs.values()}
        for name, array in self.arrays.items():
            if isinstance(array.source, str) and name not in swept:
                yield f"arrays.{name}.from", array.source
        for name, each in self.swept_inputs.items():
            yield from ((f"sweep.{name}", location) for location in each.locations.values())
        yield from ((f"coords.{dim}.from", each.source) for dim, each in self.coords.items() if each.source)
        if self.continue_from:
            yield "continue_from", self.continue_from

    def input_labels(self, point: Point) -> tuple[str, ...]:
        return tuple(str(point[name]) for name in self.swept_inputs)

    @property
    def saves(self) -> tuple[Save, ...]:
        return (self.save, *self.named_saves)

    def __repr__(self) -> str:
        points = f", {counted(self.sweep.size, 'point')}" if self.sweep else ""
        points += f", {counted(self.ensemble.size, 'member')}" if self.ensemble else ""
        return f"<Job {self.title}: {self._length()}{points}, into {self.output}>"

    def _length(self) -> str:
        ends = [] if step_limit(self) is None else [counted(self.steps, "step")]
        if self.until:
            ends += [f"until t = {self.until.time}"] * (self.until.time is not None)
            ends += [f"until {self.until.flag}"] * (self.until.flag is not None)
        return " or ".join(ends)

    def _repr_html_(self) -> str:
        facts = {
            "Kernels": "in memory" if is_temporary(self.kernels) else self.kernels,
            "Model": self.model or "",
            "Params": ", ".join(f"{name} = {spell(value)}" for name, value in self.params.items()),
            "Arrays": ", ".join(self.arrays),
            "Length": self._length(),
            "Sweep": self.sweep.spelt("point") if self.sweep else "",
            "Ensemble": self.ensemble.spelt("member") if self.ensemble else "",
            "Needs": ", ".join(self.needs),
            "After": self.after or "",
            "Arch": self.arch,
            "Seed": self.seed,
            "Output": self.output,
        }
        return cards.card(f"Job {self.title}", facts)

    @property
    def title(self) -> str:
        return f"{self.name} {self.label}".strip()

    def where(self, key: str) -> Where:
        """Where a dotted key was given, or else the nearest key that holds it."""
        while key and key not in self.places:
            key = key.rpartition(".")[0]
        return self.places.get(key, Where(self.name))

    def with_values(self, point: Point) -> "Job":
        """The single run, or the ensemble, that has a sweep's point in place of the job's own values."""
        values = dict(point)
        seed = values.pop(SEED, self.seed)
        assert isinstance(seed, int)
        single = self._with_inputs(point) if self.swept_inputs else self
        values = {name: value for name, value in values.items() if name not in self.swept_inputs}
        if STEPS in values and STEPS not in self.params:
            steps = values.pop(STEPS)
            assert isinstance(steps, int)
            single = replace(single, steps=steps, steps_formula=None)
        single = replace(
            single,
            params={**self.params, **values},
            seed=seed,
            sweep=None,
            sweep_recipes={},
            swept=tuple(point),
            label=", ".join(f"{name}={spell(value)}" for name, value in point.items()),
            places={**single.places, **{f"params.{name}": self._where_varied(name) for name in values}},
        )
        return single.worked_out()

    def _where_varied(self, name: str) -> Where:
        return self.places.get(f"ensemble.{name}") or self.where(f"sweep.{name}")

    def member(self, values: Point) -> "Job":
        """The single run of an ensemble's member."""
        save, *named = (replace(each, reduce=()) for each in self.saves)
        single = replace(self, ensemble=None, ensemble_recipes={}, save=save, named_saves=tuple(named)).with_values(
            values
        )
        return replace(single, label=", ".join(filter(None, [self.label, single.label])))

    def _with_inputs(self, point: Point) -> "Job":
        arrays, places = dict(self.arrays), dict(self.places)
        for name, each in self.swept_inputs.items():
            arrays[each.array] = replace(arrays[each.array], source=each.locations[str(point[name])], is_filled=True)
            places[f"arrays.{each.array}.from"] = self.where(f"sweep.{name}")
        pins = self.pins.of_variant(self.input_labels(point))
        return replace(self, arrays=arrays, places=places, pins=pins, swept_inputs={})

    def worked_out(self) -> "Job":
        """With the counts of steps that its expressions give."""
        job = self
        if formula := self.steps_formula:
            job = replace(job, steps=self.whole(formula, "steps", self.where("steps"), 0, limits.STEPS))
        if formula := self.checkpoint.steps_formula:
            steps = self.whole(formula, "checkpoint.every", self.where("checkpoint.every"), 1, limits.STEPS)
            job = replace(job, checkpoint=replace(self.checkpoint, steps=steps))
        return job

    def save_every(self, save: Save) -> int | None:
        key = f"{save.key}.every"
        return None if save.every is None else self.whole(save.every, "save.every", self.where(key), 1, limits.STEPS)

    def is_arithmetic(self, text: str) -> bool:
        """Whether an argument is for `evaluate`. Otherwise it is an array's name or a path into the user's code.

        A lone `pi`, `step` or `next_stop` counts, though the kernels' file may have something of that name.
        """
        if expressions.is_path(text) and "." in text:
            return False
        numbers = {*self.params, *self.derived, *expressions.CONSTANTS, *MOMENT}
        return expressions.names(text) <= numbers - self.arrays.keys()


def step_limit(job: Job) -> int | None:
    """None if only `until` ends the run."""
    return None if job.until and job.steps == limits.STEPS else job.steps
