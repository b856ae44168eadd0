"""The grammar of the IR.

Pure computation is a graph of `Value`s that have no position; the emitter places each where it is needed. Whatever
touches memory or steers control is a statement in a structured block. Nodes are immutable and compare by identity.
"""

from __future__ import annotations

import enum
import hashlib
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ti_runtime.base.dtypes import DataType, Number, i32, u1, u64


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Value:
    """A scalar: an operation of `ir.ops` on `args`, or one of these leaves.

    const    `attr` is the number
    arg      a scalar parameter; `attr` is its name
    var      defined once, by a statement or as a loop index
    extent   `attr` is (buffer, axis)
    builtin  `attr` is (name in the generated code, least value, greatest value)

    The operators serve passes that do index arithmetic: `//` and `%` are for operands that are not negative.
    """

    op: str
    dtype: DataType
    args: tuple[Value, ...] = ()
    attr: Any = None

    def apply(self, op: str, other: Value | int, dtype: DataType | None = None) -> Value:
        operand = other.cast(self.dtype) if isinstance(other, Value) else const(other, self.dtype)
        return Value(op, dtype or self.dtype, (self, operand))

    def cast(self, dtype: DataType) -> Value:
        if dtype is self.dtype:
            return self
        if self.op == "const" and (dtype.is_float or math.isfinite(self.attr)):
            return const(self.attr, dtype)
        return Value("cast", dtype, (self,))

    def __add__(self, other: Value | int) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Value | int) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: Value | int) -> Value:
        return self.apply("mul", other)

    def __floordiv__(self, other: Value | int) -> Value:
        return self.apply("quot", other)

    def __mod__(self, other: Value | int) -> Value:
        return self.apply("rem", other)

    def __and__(self, other: Value | int) -> Value:
        return self.apply("and", other)

    def __lt__(self, other: Value | int) -> Value:
        return self.apply("lt", other, u1)

    def __ge__(self, other: Value | int) -> Value:
        return Value("not", u1, (self < other,))

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>" if self.attr is None else f"<{self.op} {self.dtype} {self.attr}>"


def const(number: Number, dtype: DataType = i32) -> Value:
    return Value("const", dtype, (), dtype.convert(number))


def var(dtype: DataType) -> Value:
    return Value("var", dtype)


def select(condition: Value, then: Value, otherwise: Value) -> Value:
    return Value("select", then.dtype, (condition, then, otherwise))


ZERO = const(0)


class Kind(enum.Enum):
    """Who supplies a buffer's memory."""

    NDARRAY = enum.auto()  # the caller
    TEXTURE = enum.auto()  # the caller; a handle that only `Call`s use
    RW_TEXTURE = enum.auto()
    FIELD = enum.auto()  # the field that the runtime binds to the buffer's `owner`
    TMP = enum.auto()  # the plan; zero before its first launch
    SHARED = enum.auto()  # a block of GPU threads; buffers with one `owner` are the same memory
    RESULT = enum.auto()  # the plan, which reads it back
    RANDOM = enum.auto()  # the program: the seed and the launch number
    LOG = enum.auto()  # the program: what kernels print
    FAULT = enum.auto()  # the program: the first failed assertion


@dataclass(frozen=True)
class Layout:
    """Where an array's numbers lie. Strides count numbers; `alignment`, of the first one, counts bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    component_stride: int = 1
    alignment: int = 1

    @staticmethod
    def packed(shape: tuple[int, ...], components: int = 1) -> Layout:
        """C order, with the components of each element side by side."""
        return Layout(shape, tuple(components * math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def span(self, components: int) -> int:
        """How many numbers lie from the first to the last, both included."""
        if 0 in self.shape:
            return 0
        last = sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return last + (components - 1) * self.component_stride + 1


@dataclass(frozen=True, eq=False)
class FieldSlot:
    """Stands for one field in every kernel that uses it. The runtime binds it to memory for a launch."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array in device memory. Two buffers share memory only if they have the same `overlap` group."""

    name: str
    kind: Kind
    dtype: DataType
    ndim: int
    element_shape: tuple[int, ...] = ()
    layout: Layout | None = None  # None: shape and strides arrive with the arguments
    overlap: int | None = None
    owner: FieldSlot | Buffer | None = None  # of a FIELD, its slot; of a SHARED or TMP one, the array that it mirrors
    coming_layout: Layout | None = None  # the `layout` that the pass `specialise` will give it
    offset: int = 0  # of a FIELD, in bytes: the arrays of a tree lie side by side in the memory of one slot

    @property
    def is_texture(self) -> bool:
        return self.kind in (Kind.TEXTURE, Kind.RW_TEXTURE)

    @property
    def components(self) -> int:
        return math.prod(self.element_shape)


def flat_buffer(name: str, kind: Kind, dtype: DataType, length: int) -> Buffer:
    return Buffer(name, kind, dtype, 1, layout=Layout.packed((length,)))


RANDOM_STATE = flat_buffer("random", Kind.RANDOM, u64, 2)
LOG = flat_buffer("log", Kind.LOG, u64, 1 << 22)
FAULT = flat_buffer("fault", Kind.FAULT, u64, 1 << 10)


@dataclass(frozen=True, eq=False)
class Local:
    """A mutable variable of one or more components."""

    dtype: DataType
    components: int = 1


Storage = Buffer | Local
Param = Value | Buffer


@dataclass(frozen=True, eq=False, slots=True)
class Place:
    """One number in memory. Indices stay multidimensional until emission."""

    storage: Storage
    indices: tuple[Value, ...] = ()
    component: Value = ZERO


class Label:
    """Names a `Scope` or a `Recursion`."""


ABORT = Label()  # leaves the current iteration of the task, whichever that turns out to be


@dataclass(frozen=True, eq=False, slots=True)
class Axis:
    """`index` takes each value from `begin` up to, and without, `end`. All three have one type."""

    index: Value
    begin: Value
    end: Value


class Line(NamedTuple):
    """Of the user's source."""

    file: str
    number: int


@dataclass(frozen=True, eq=False, slots=True)
class _Located:
    line: Line | None = field(default=None, kw_only=True, repr=False)  # None for what a pass has made up


@dataclass(frozen=True, eq=False, slots=True)
class Declare(_Located):
    local: Local


@dataclass(frozen=True, eq=False, slots=True)
class Load(_Located):
    result: Value
    place: Place


@dataclass(frozen=True, eq=False, slots=True)
class Store(_Located):
    place: Place
    value: Value


@dataclass(frozen=True, eq=False, slots=True)
class Atomic(_Located):
    """Combines `value` into `place` by add, mul, min, max, and, or or xor. `result` is what was there before.

    For cas the value is a `pair`. Its second number is stored if the place holds the bits of its first.
    """

    result: Value | None
    op: str
    place: Place
    value: Value


@dataclass(frozen=True, eq=False, slots=True)
class Call(_Located):
    """Calls the prelude's `name(target, *args, *results)`; results go by reference.

    It may read `target` anywhere, and write it if `writes`. `header` names a further prelude file that it needs.
    """

    results: tuple[Value, ...]
    name: str
    args: tuple[Value, ...] = ()
    target: Storage | None = None
    writes: bool = False
    header: str | None = None


RANDOM = "random"  # the `Call` that draws 64 random bits; `compiler.lower.random` replaces it
SIMT = "simt.h"  # the header of each `Call` that other threads take part in. It may show what they have written


@dataclass(frozen=True, eq=False, slots=True)
class If(_Located):
    condition: Value
    then: Block
    otherwise: Block = ()


class Hint(enum.Enum):
    """What the C++ compiler, or a later pass, is told of a loop."""

    UNROLLED = enum.auto()  # only unrolling lets a thread wait for several loads at once
    ROLLED = enum.auto()  # unrolling would cost compile time and gain nothing
    SCALAR = enum.auto()  # CPU: it has too few turns to unroll or vectorise
    BY_LANE = enum.auto()  # GPU: its float sums are taken as a warp would take them; see `cuda/lanes.py`
    LOCKSTEP = enum.auto()  # CPU: its turns are independent, and run side by side in vectors; see `cpu/lockstep.py`


@dataclass(frozen=True, eq=False, slots=True)
class For(_Located):
    """A serial loop."""

    axis: Axis
    body: Block
    step: int = 1
    hint: Hint | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Forever(_Located):
    body: Block


@dataclass(frozen=True, eq=False, slots=True)
class Parallel(_Located):
    """A loop that becomes a task of its own. It stands only at the top level of a kernel."""

    axes: tuple[Axis, ...]
    body: Block
    block_dim: int | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Scope(_Located):
    """A block that `Exit` can leave: this is break, continue and an early return."""

    label: Label
    body: Block


@dataclass(frozen=True, eq=False, slots=True)
class Exit(_Located):
    label: Label


@dataclass(frozen=True, eq=False, slots=True)
class Recursion(_Located):
    """Defines, where it is first called, a function that `Invoke`s itself. No `Exit` leaves it.

    Each invocation has its own `params` and `outputs`; what it leaves in the outputs are the invocation's results.
    """

    label: Label
    params: tuple[Value, ...]
    outputs: tuple[Local, ...]
    body: Block


@dataclass(frozen=True, eq=False, slots=True)
class Invoke(_Located):
    results: tuple[Value, ...]
    label: Label
    args: tuple[Value, ...]


Statement = Declare | Load | Store | Atomic | Call | If | For | Forever | Parallel | Scope | Exit | Recursion | Invoke
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Message:
    """Text that a kernel prints or fails with: literal parts, and (type name, format spec) for each value."""

    parts: tuple[str | tuple[str, str], ...]

    @property
    def key(self) -> int:
        return int.from_bytes(hashlib.blake2b(repr(self.parts).encode(), digest_size=8).digest()) | 1


@dataclass(frozen=True, eq=False)
class Factorisation:
    """Marks the `results` of a factorisation, which has a derivative of its own. Matrices are row by row."""

    name: str
    matrix: tuple[Value, ...]
    factors: tuple[tuple[Value, ...], ...]  # what that derivative is written in
    results: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """What the front end makes of one kernel for one set of argument types."""

    name: str
    params: tuple[Param, ...]
    results: tuple[Buffer, ...]
    body: Block
    messages: tuple[Message, ...] = ()
    traced: Kernel | None = None  # as it was before any pass, which is how stores know it
    rounds_like: Kernel | None = None  # one that computes the same with the same loops, and stores less
    # Only derivatives read these two, and they hold only until the first pass.
    factorisations: tuple[Factorisation, ...] = ()
    stopped: frozenset[Value] = frozenset()  # the loads that `ti.stop_grad` makes constants


@dataclass(frozen=True, eq=False)
class Reduction:
    """Each thread gathers into its own `accumulator`; the epilogue sees them all, combined by `op`, as `total`."""

    op: str
    accumulator: Local
    total: Value

    @property
    def rounds(self) -> bool:
        """Whether the order of its terms matters. Float extremes are gathered as integers."""
        return self.total.dtype.is_float


class Weight(enum.IntEnum):
    """How much work one iteration of a loop is, by the kernel's own code."""

    LIGHT = 0
    MEDIUM = 1
    HEAVY = 2


@dataclass(frozen=True)
class Tiling:
    """How a GPU takes `steps` steps of a pair of stencils at once."""

    shape: tuple[int, int]
    rows: int  # for each thread
    steps: int

    @property
    def threads(self) -> int:
        return math.prod(self.shape) // self.rows


@dataclass(frozen=True, eq=False)
class SerialTask:
    """One launch, in which one thread runs `body`."""

    names: tuple[str, ...]  # of the kernels that it came from
    body: Block


@dataclass(frozen=True, eq=False)
class LoopTask:
    """One launch: `body` for each point of `axes`, in any order, and then `epilogue` once.

    `prologue` loads what the bounds and the body take from earlier tasks. If `ordered`, the iterations that one thread
    runs depend on each other and must not be interleaved. `backwards` asks a GPU to start at the end of the domain.
    """

    names: tuple[str, ...]
    axes: tuple[Axis, ...]
    prologue: Block = ()
    body: Block = ()
    reductions: tuple[Reduction, ...] = ()
    epilogue: Block = ()
    block_dim: int | None = None
    ordered: bool = False
    backwards: bool = False
    weight: Weight = Weight.LIGHT

    @property
    def has_float_reductions(self) -> bool:
        """Their order then follows from `axes` and `weight` alone, so no pass may change those."""
        return any(reduction.rounds for reduction in self.reductions)


@dataclass(frozen=True, eq=False)
class TiledTask:
    """One launch, in which two stencils take turns for `tiling.steps` steps."""

    first: LoopTask
    second: LoopTask
    tiling: Tiling

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.first.names + self.second.names))


@dataclass(frozen=True, eq=False)
class Function:
    """Code that is mapped onto a machine: `main` runs on every thread or part, and then `finish` runs."""

    main: Block
    finish: Block = ()
    sizing: Block = ()  # CPU: runs before `parts` is evaluated
    parts: Value = ZERO  # CPU: into how many parts `main` is cut; CUDA: the constant number of blocks
    block_dim: int = 1
    resident: int = 0  # CUDA: if not zero, it uses so few registers that this many blocks fit on a processor
    ticket: Buffer | None = None  # CUDA: counts finished blocks, so that the last one runs `finish`
    guard: Buffer | None = None  # CUDA: nothing runs if the first number of this is zero
    has_phases: bool = False  # CUDA: after a barrier, its threads read what others have written to any array


@dataclass(frozen=True, eq=False)
class MappedTask:
    """A task as the functions that a machine launches for it, in order. The first covers `axes`, if it has any."""

    names: tuple[str, ...]
    axes: tuple[Axis, ...]
    functions: tuple[Function, ...]
    work: str = ""  # for `explain`, if a pass has made this of several tasks


Task = SerialTask | LoopTask | TiledTask | MappedTask
