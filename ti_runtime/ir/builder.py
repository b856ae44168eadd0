"""Writing the IR, statement by statement."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ti_runtime.base import dtypes
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import CAS


class Builder:
    def __init__(self) -> None:
        self._blocks: list[list[ir.Statement]] = [[]]
        self.messages: dict[ir.Message, None] = {}

    def line(self) -> ir.Line | None:
        """For the statements that are emitted now and have none."""
        return None

    def emit(self, *statements: ir.Statement) -> None:
        line = self.line()
        self._blocks[-1].extend(each if each.line or not line else replace(each, line=line) for each in statements)

    def finish(self) -> ir.Block:
        return tuple(self._blocks[0])

    @contextmanager
    def collect(self) -> Iterator[list[ir.Statement]]:
        """Diverts what is emitted into the list that it yields."""
        self._blocks.append([])
        try:
            yield self._blocks[-1]
        finally:
            self._blocks.pop()

    @contextmanager
    def when(self, condition: ir.Value) -> Iterator[None]:
        with self.collect() as body:
            yield
        self.emit(ir.If(condition, tuple(body)))

    @contextmanager
    def loop(self, begin: ir.Value, end: ir.Value, step: int = 1, hint: ir.Hint | None = None) -> Iterator[ir.Value]:
        """A serial loop, whose index has the type of `end`."""
        index = ir.var(end.dtype)
        with self.collect() as body:
            yield index
        self.emit(ir.For(ir.Axis(index, begin.cast(end.dtype), end), tuple(body), step, hint))

    def local(self, dtype: dtypes.DataType, components: int = 1) -> ir.Local:
        local = ir.Local(dtype, components)
        self.emit(ir.Declare(local, line=self.line()))
        return local

    def load(self, place: ir.Place) -> ir.Value:
        result = ir.var(place.storage.dtype)
        self.emit(ir.Load(result, place, line=self.line()))
        return result

    def store(self, place: ir.Place, value: ir.Value) -> None:
        self.emit(ir.Store(place, value.cast(place.storage.dtype), line=self.line()))

    def atomic(self, op: str, place: ir.Place, value: ir.Value) -> ir.Value:
        result = ir.var(place.storage.dtype)
        self.emit(ir.Atomic(result, op, place, value.cast(result.dtype)))
        return result

    def update(self, op: str, place: ir.Place, value: ir.Value) -> ir.Value:
        """As `atomic`, for a place that no other thread uses."""
        before = self.load(place)
        self.store(place, combined(op, before, value))
        return before

    def call(self, name: str, dtype: dtypes.DataType, *args: ir.Value) -> ir.Value:
        result = ir.var(dtype)
        self.emit(ir.Call((result,), name, args))
        return result

    def report(self, channel: ir.Buffer, message: ir.Message, values: Sequence[ir.Value]) -> None:
        """Appends the message's key and values to `ir.LOG` or `ir.FAULT`, whose first word counts the others."""
        assert channel.layout is not None
        self.messages[message] = None
        words = [ir.const(message.key, dtypes.u64), *map(_as_word, values)]
        start = self.atomic("add", ir.Place(channel, (ir.ZERO,)), ir.const(len(words)))
        with self.when(start < channel.layout.shape[0] - len(words)):
            for position, word in enumerate(words, 1):
                self.store(ir.Place(channel, (start + position,)), word)


def pair(expected: ir.Value, desired: ir.Value) -> ir.Value:
    """The value of a compare-and-swap."""
    return ir.Value("pair", desired.dtype, (expected, desired))


def _bits(value: ir.Value) -> ir.Value:
    return ir.Value("bit_cast", dtypes.unsigned(value.dtype), (value,)) if value.dtype.is_float else value


def combined(op: str, before: ir.Value, value: ir.Value) -> ir.Value:
    """What an atomic leaves in its place."""
    if op == CAS:
        expected, desired = value.args
        return ir.select(_bits(before).apply("eq", _bits(expected), dtypes.u1), desired, before)
    return ir.Value("fma", before.dtype, (*value.args, before)) if value.op == "product" else before.apply(op, value)


def _as_word(value: ir.Value) -> ir.Value:
    if value.dtype.is_float:
        return ir.Value("bit_cast", dtypes.u64, (value.cast(dtypes.f64),))
    return value.cast(dtypes.u64)


def scoped(label: ir.Label, body: Sequence[ir.Statement]) -> ir.Block:
    """`body`, inside a `Scope` only if something exits it."""
    block = tuple(body)
    if any(isinstance(statement, ir.Exit) and statement.label is label for statement in walk.statements(block)):
        return (ir.Scope(label, block),)
    return block


def nested(axes: Sequence[ir.Axis], body: ir.Block) -> ir.Block:
    """Serial loops over `axes`, the first outermost."""
    for axis in reversed(axes):
        body = (ir.For(axis, body),)
    return body
