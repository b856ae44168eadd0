"""Turns code with branches and short loops into reads, pure arithmetic and conditional writes.

Every operation is total, so both sides of a branch may be worked out. A read gives what memory held before the code
ran, which is right unless the code has written that element under another spelling: see `Read.follows_write`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from ti_runtime.base.dtypes import u1
from ti_runtime.compiler.optimize.algebra import split_offset
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter

_MOST_STATEMENTS = 3000  # with loops unrolled
_MOST_TURNS = 128

ALWAYS = ir.const(1, u1)


class NotTileable(Exception):
    """Says why, in words for `explain`."""


@dataclass(frozen=True, eq=False)
class Read:
    result: ir.Value
    place: ir.Place
    condition: ir.Value  # where this is false, the result is not used and the place need not exist
    follows_write: bool = False  # to what may be the same element


@dataclass(frozen=True, eq=False)
class Write:
    place: ir.Place
    value: ir.Value
    condition: ir.Value


@dataclass(frozen=True, eq=False)
class Flat:
    """For each point of `axes`: all the reads, in order, and then all the writes."""

    axes: tuple[ir.Axis, ...]
    reads: tuple[Read, ...]
    writes: tuple[Write, ...]


def array_of(access: Read | Write) -> ir.Buffer:
    assert isinstance(access.place.storage, ir.Buffer)
    return access.place.storage


def layout_of(array: ir.Buffer) -> ir.Layout:
    assert array.layout is not None
    return array.layout


def may_equal(a: ir.Value, b: ir.Value) -> bool:
    (a_base, a_offset), (b_base, b_offset) = split_offset(a), split_offset(b)
    return a_base is not b_base or a_offset == b_offset


def needed(reads: Sequence[Read], writes: Iterable[Write]) -> tuple[Read, ...]:
    """Those of the reads that the writes depend on."""
    used = set(walk.postorder(v for w in writes for v in (w.value, w.condition, *w.place.indices)))
    for read in reversed(reads):
        if read.result in used:
            used.update(walk.postorder([*read.place.indices, read.place.component], used))
    return tuple(read for read in reads if read.result in used)


def existing(place: ir.Place) -> ir.Place:
    """The nearest place within the array, for a read that is made whether or not its condition holds."""
    array = place.storage
    assert isinstance(array, ir.Buffer)
    *indices, component = (
        index.apply("max", 0).apply("min", min(extent - 1, index.dtype.limits[1]))
        for index, extent in zip(
            (*place.indices, place.component), (*layout_of(array).shape, array.components), strict=True
        )
    )
    return ir.Place(array, tuple(indices), component)


_Key = tuple[ir.Storage, tuple[ir.Value, ...], ir.Value]


@dataclass
class _State:
    """What the code so far has done."""

    values: dict[_Key, ir.Value]  # of locals, and of elements wherever they are `written`
    written: dict[_Key, ir.Value]
    exited: dict[ir.Label, ir.Value]

    def copy(self) -> "_State":
        return _State(dict(self.values), dict(self.written), dict(self.exited))


class _Flattener:
    def __init__(self, axes: Sequence[ir.Axis]) -> None:
        self._simplifier = Simplifier()
        self._algebra = self._simplifier.algebra
        self.axes = tuple(map(self._simplifier.axis, axes))
        self._true, self._false = self._algebra.const(1, u1), self._algebra.const(0, u1)
        self._path, self._statements = self._true, 0
        self.state = _State({}, {}, {})
        self.reads: dict[_Key, Read] = {}

    def _not(self, a: ir.Value) -> ir.Value:
        return a.args[0] if a.op == "not" and a.args[0].dtype is u1 else self._algebra.make("not", u1, (a,))

    def _both(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._algebra.make("and", u1, (a, b))

    def _either(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return a if a is b else self._algebra.make("or", u1, (a, b))

    def _select(self, test: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        if a is not b and b is self._false:
            return self._both(test, a)
        if a is not b and a is self._false:
            return self._both(self._not(test), b)
        return self._algebra.make("select", a.dtype, (test, a, b))

    def _key(self, place: ir.Place) -> _Key:
        place = self._simplifier.place(place)
        if isinstance(place.storage, ir.Local) and place.component.op != "const":
            raise NotTileable("indexes a local vector at run time")
        is_constant = place.component.op == "const"
        component = self._algebra.const(place.component.attr, ir.ZERO.dtype) if is_constant else place.component
        return place.storage, place.indices, component

    def _load(self, key: _Key) -> ir.Value:
        storage, state = key[0], self.state
        if isinstance(storage, ir.Local):
            return state.values.get(key) or self._algebra.const(0, storage.dtype)
        if (written := state.written.get(key, self._false)) is self._true:
            return state.values[key]
        read = self.reads.get(key) or Read(ir.var(storage.dtype), ir.Place(*key), self._false)
        others = (other for other in state.written if other[0] is storage and other != key)
        follows = any(all(map(may_equal, (*other[1], other[2]), (*key[1], key[2]))) for other in others)
        self.reads[key] = replace(
            read, condition=self._either(read.condition, self._path), follows_write=read.follows_write or follows
        )
        return self._select(written, state.values.get(key, read.result), read.result)

    def _store(self, key: _Key, value: ir.Value) -> None:
        self.state.values[key] = value
        if isinstance(key[0], ir.Buffer):
            self.state.written[key] = self._true

    def block(self, block: ir.Block) -> None:
        for position, statement in enumerate(block):
            if self.state.exited:
                gone = reduce(self._either, self.state.exited.values())
                return self._branch(self._not(gone), block[position:], (), resumes=True)
            self._statement(statement)

    def _branch(self, test: ir.Value, then: ir.Block, otherwise: ir.Block, resumes: bool = False) -> None:
        """If it `resumes`, the test is that no scope has been left."""
        before, path, sides = self.state, self._path, []
        for holds, block in ((test, then), (self._not(test), otherwise)):
            self.state, self._path = before.copy(), self._both(path, holds)
            if holds is not self._false and block:
                self.state.exited = {} if resumes else self.state.exited
                self.block(block)
            sides.append(self.state)
        self._path, self.state = path, self._merged(test, *sides)

    def _merged(self, test: ir.Value, a: _State, b: _State) -> _State:
        merged = _State({}, {}, {})
        for key in a.values | b.values:
            ours, theirs = a.values.get(key), b.values.get(key)
            unset = (ours or theirs) if isinstance(key[0], ir.Buffer) else None
            unset = unset or self._algebra.const(0, key[0].dtype)
            merged.values[key] = self._select(test, ours or unset, theirs or unset)
        for key in a.written | b.written:
            merged.written[key] = self._select(test, *(side.written.get(key, self._false) for side in (a, b)))
        for label in a.exited | b.exited:
            merged.exited[label] = self._select(test, *(side.exited.get(label, self._false) for side in (a, b)))
        merged.exited = {label: gone for label, gone in merged.exited.items() if gone is not self._false}
        return merged

    def _statement(self, statement: ir.Statement) -> None:
        value = self._simplifier.value
        self._statements += 1
        if self._statements > _MOST_STATEMENTS:
            raise NotTileable("is too long")
        match statement:
            case ir.Declare():
                pass
            case ir.Load(result, place):
                self._simplifier.values[result] = self._load(self._key(place))
            case ir.Store(place, stored):
                self._store(self._key(place), value(stored))
            case ir.If(condition, then, otherwise):
                self._branch(value(condition), then, otherwise)
            case ir.Scope(label, body):
                self.block(body)
                self.state.exited.pop(label, None)
            case ir.Exit(label):
                self.state.exited[label] = self._true
            case ir.For(axis, body, step, None):
                begin, end = value(axis.begin), value(axis.end)
                if begin.op != "const" or end.op != "const" or end.attr - begin.attr > _MOST_TURNS * step:
                    raise NotTileable("has a long inner loop")
                turns = (ir.const(turn, axis.index.dtype) for turn in range(begin.attr, end.attr, step))
                self.block(tuple(s for turn in turns for s in Rewriter({axis.index: turn}).block(body)))
            case ir.Atomic():
                raise NotTileable("has an atomic update, a print or an assertion")
            case _:
                raise NotTileable("has a long inner loop, a recursion or a texture")


def flatten(axes: Sequence[ir.Axis], body: ir.Block) -> Flat:
    flattener = _Flattener(axes)
    flattener.block(body)
    state = flattener.state
    writes = tuple(Write(ir.Place(*key), state.values[key], condition) for key, condition in state.written.items())
    return Flat(flattener.axes, needed(list(flattener.reads.values()), writes), writes)
