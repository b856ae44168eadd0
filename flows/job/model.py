"""A checked job, as plain data that can travel between processes."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ti_flows.messages import Where
from ti_flows.pins import Pins

Value = int | float | tuple["Value", ...]
"""A number, a vector or a matrix."""

SEED = "seed"
"""The name under which a sweep varies the job's seed."""


def spell(value: Value | str) -> str:
    """A value as a job file has it."""
    return f"[{', '.join(map(spell, value))}]" if isinstance(value, tuple) else str(value)


def shape_of(value: Value) -> tuple[int, ...]:
    return (len(value), *shape_of(value[0])) if isinstance(value, tuple) else ()


def canonical(value: Value) -> Value:
    """Kernels give values their types, so 2 and 2.0 are one value."""
    if isinstance(value, tuple):
        return tuple(map(canonical, value))
    return int(value) if value == int(value) and abs(value) < 1e15 else value


@dataclass(frozen=True)
class Array:
    dtype: str | None = None
    shape: tuple[int | str, ...] | None = None
    element: tuple[int, ...] = ()
    texture: str | None = None
    """The format, if this is a texture."""
    dims: tuple[str, ...] = ()
    units: str | None = None
    source: int | float | str = 0
    """A number to fill it with, or the absolute location of its starting values."""


@dataclass(frozen=True)
class Call:
    kernel: str
    args: tuple[Value | str, ...]
    """Each is a name or a literal."""
    keywords: tuple[tuple[str, Value | str], ...]
    where: Where = field(compare=False)

    def __str__(self) -> str:
        named = [f"{name}={spell(value)}" for name, value in self.keywords]
        return f"{self.kernel}({', '.join([*map(spell, self.args), *named])})"


@dataclass(frozen=True)
class GraphCall:
    name: str
    where: Where = field(compare=False)


@dataclass(frozen=True)
class Repeat:
    count: int | str
    flag: str | None
    """With a flag, `count` is the most turns that the loop may take."""
    body: tuple["Item", ...]
    where: Where = field(compare=False)


Item = Call | GraphCall | Repeat


@dataclass(frozen=True)
class Save:
    arrays: tuple[str, ...] = ()
    every: int | None = None
    check_finite: bool = True


@dataclass(frozen=True)
class CheckpointSettings:
    steps: int | None = None
    seconds: float | None = 300.0
    keep: int = 2


@dataclass(frozen=True)
class Schedule:
    cron: str | None = None
    interval: float | None = None
    timezone: str = "UTC"
    mode: str = "fresh"


@dataclass(frozen=True)
class SweepAxis:
    """Names that vary together: one, or those of a `zip` or a `table`."""

    names: tuple[str, ...]
    rows: tuple[tuple[Value, ...], ...]


Point = Mapping[str, Value]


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


@dataclass(frozen=True)
class Job:
    """A job file, checked and with its paths made absolute. `ti_flows.load` makes one."""

    name: str
    kernels: str
    step: tuple[Item, ...]
    steps: int
    output: str
    arch: str = "auto"
    seed: int = 0
    params: Mapping[str, Value] = field(default_factory=dict)
    arrays: Mapping[str, Array] = field(default_factory=dict)
    init: tuple[Item, ...] = ()
    save: Save = Save()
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
    overridden: Mapping[str, Value | None] = field(default_factory=dict, compare=False, repr=False)
    """For each param that an override changed or added, the value that the job file gave, or None if it gave none."""
    comments: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """What the job file says of its params, `steps` and `seed`, by dotted key."""

    @property
    def title(self) -> str:
        return f"{self.name} {self.label}".strip()

    @property
    def swept(self) -> tuple[str, ...]:
        """Of a sweep's point: the names in its label."""
        return tuple(re.findall(r"(\w+)=", self.label))

    def where(self, key: str) -> Where:
        """Where a dotted key was given, or else the nearest key that holds it."""
        while key and key not in self.places:
            key = key.rpartition(".")[0]
        return self.places.get(key, Where(self.name))

    def with_values(self, point: Point) -> "Job":
        """The single run that has a sweep's point in place of the job's own values."""
        values = dict(point)
        seed = values.pop(SEED, self.seed)
        assert isinstance(seed, int)
        return replace(
            self,
            params={**self.params, **values},
            seed=seed,
            sweep=None,
            label=", ".join(f"{name}={spell(value)}" for name, value in point.items()),
            places={**self.places, **{f"params.{name}": self.where(f"sweep.{name}") for name in values}},
        )
