"""What a kernel computes, as a hash by which stores know it from one release to the next.

The hash is of the kernel as the front end traced it, less what has no effect on values. It holds no name, no line and
no layout, and neither a pass nor the printer has a part in it. Every word that goes into it is spelled out here and
never changes. If the front end must trace some program differently, `SCHEME` goes up.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import trees, walk
from ti_runtime.ir.effects import effective
from ti_runtime.ir.schedule import External

SCHEME = 2

# An operation or a helper that is renamed gets a new key here, and keeps its word.
_OPERATIONS = {
    word: word
    for word in """cast bit_cast neg not invert abs popcnt clz sqrt rsqrt sin cos tan asin acos tanh exp log floor ceil
    round add sub mul div ieee_div quot rem floordiv mod pow atan2 min max and or xor shl shr lt le eq ne
    select cas pair""".split()  # noqa: SIM905
}
_HELPERS = {
    "ti_address": "address",
    **{f"ti_texture_{word}": word for word in ("sample", "fetch", "load", "store")},
    **{word: word for word in "visit is_active activate deactivate append length no_activate locate".split()},  # noqa: SIM905
}
_KINDS = {
    ir.Kind.NDARRAY: "array",
    ir.Kind.TEXTURE: "texture",
    ir.Kind.RW_TEXTURE: "rw_texture",
    ir.Kind.FIELD: "field",
    ir.Kind.RESULT: "result",
    ir.Kind.SHARED: "shared",
}


@dataclass(frozen=True)
class Meaning:
    digest: str
    inputs: tuple[int | ir.FieldSlot, ...]
    """In order of first use: the position of each parameter that matters, and the slot of each field that does."""
    fast_math: bool | None
    """None if it has no floats, or came from a module that does not say."""


def _hashed(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _random_streams(body: ir.Block) -> dict[ir.Statement, int]:
    """Each parallel loop has a stream, and so has the code between two, even where one of them has no effect."""
    pieces = accumulate(isinstance(a, ir.Parallel) or isinstance(b, ir.Parallel) for a, b in pairwise(body[:1] + body))
    numbers: dict[int, int] = {}
    return {
        statement: numbers.setdefault(piece, len(numbers))
        for piece, top in zip(pieces, body, strict=True)
        for statement in walk.statements((top,))
        if isinstance(statement, ir.Call) and statement.name == ir.RANDOM
    }


class _Spelling:
    """Spells statements as lists of words. What has an identity is numbered in order of appearance."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self._effective = effective(kernel.body)
        self._exited = {each.label for each in self._effective if isinstance(each, ir.Exit)}
        self._positions = {param: position for position, param in enumerate(kernel.params)}
        self._numbers: dict[object, int] = {}
        self._values: dict[object, str] = {}
        self._streams = _random_streams(kernel.body)
        self.inputs: list[int | ir.FieldSlot] = []
        self.has_floats = False

    def _number(self, thing: object) -> int:
        if thing not in self._numbers:
            self._numbers[thing] = len(self._numbers)
            if isinstance(thing, ir.Value | ir.Buffer) and thing in self._positions:
                self.inputs.append(self._positions[thing])
            elif isinstance(thing, ir.Buffer) and isinstance(thing.owner, ir.FieldSlot):
                self.inputs.append(thing.owner)
        return self._numbers[thing]

    def _storage(self, storage: ir.Storage) -> list[object]:
        words: list[object] = [self._number(storage), storage.dtype.numpy.name]
        if isinstance(storage, ir.Local):
            return [*words, "local", storage.components]
        shape = storage.layout.shape if storage.layout else storage.ndim
        if isinstance(storage, trees.TreeBuffer):
            kind = "member" if isinstance(storage, trees.MemberBuffer) else "node"
            words += [kind, storage.position, _hashed(storage.slot.tree.words())]
        return [*words, _KINDS[storage.kind], shape, storage.element_shape]

    def _value(self, value: ir.Value) -> str:
        self.has_floats |= value.dtype.is_float
        dtype = value.dtype.numpy.name
        match value.op:
            case "assume":  # A promise to the optimiser.
                return self._values[value.args[0]]
            case "const":
                return _hashed("constant", dtype, float(value.attr).hex() if value.dtype.is_float else int(value.attr))
            case "arg":
                return _hashed("argument", dtype, self._number(value))
            case "var":
                return _hashed("variable", dtype, self._number(value))
            case "extent":
                return _hashed("extent", dtype, self._storage(value.attr[0]), value.attr[1])
        return _hashed(_OPERATIONS[value.op], dtype, *(self._values[arg] for arg in value.args))

    def _all(self, values: Sequence[ir.Value]) -> list[str]:
        for value in walk.postorder(values, self._values):
            self._values[value] = self._value(value)
        return [self._values[value] for value in values]

    def _head(self, statement: ir.Statement) -> list[object]:
        match statement:
            case ir.Declare(local):
                return ["declare", self._storage(local)]
            case ir.Load(_, place):
                return ["load", self._storage(place.storage)]
            case ir.Store(place):
                return ["store", self._storage(place.storage)]
            case ir.Atomic(_, op, place):
                return ["atomic", _OPERATIONS[op], self._storage(place.storage)]
            case ir.Call(name=ir.RANDOM):
                return ["random", self._streams[statement]]
            case ir.Call(name=name, header=ir.SIMT):  # Its name is the public one.
                return ["simt", name]
            case ir.Parallel(body=body, block_dim=block_dim) if walk.cooperates(body):
                return ["blocks", block_dim]
            case ir.Call(name=name, target=target):
                return ["call", _HELPERS[name.partition("<")[0]], target and self._storage(target)]
            case ir.If():
                return ["if"]
            case ir.For(step=step):
                return ["for", step]
            case ir.Forever():
                return ["forever"]
            case ir.Parallel():
                return ["parallel"]
            case ir.Scope(label):
                return ["scope", self._number(label)]
            case ir.Exit(label):
                return ["exit", self._number(label)]
            case ir.Recursion(label, outputs=outputs):
                return ["recursion", self._number(label), *map(self._storage, outputs)]
            case ir.Invoke(label=label):
                return ["invoke", self._number(label)]

    def lines(self, body: ir.Block) -> Iterator[object]:
        pending: list[ir.Statement | str] = list(reversed(body))
        while pending:
            statement = pending.pop()
            if isinstance(statement, str):
                yield statement
            elif statement not in self._effective:
                continue
            elif isinstance(statement, ir.Scope) and statement.label not in self._exited:
                pending += reversed(statement.body)
            else:
                defined = walk.results(statement) + walk.inner_variables(statement)
                yield [*self._head(statement), self._all(walk.operands(statement)), self._all(defined)]
                for block in reversed(walk.blocks(statement)):
                    pending += ["end", *reversed(block)]


def meaning_of(kernel: ir.Kernel | External, fast_math: bool) -> Meaning | None:
    """None if the kernel changes no value. `fast_math` is the program's, which code from a module does not follow."""
    if isinstance(kernel, External):
        return _read(kernel, fast_math)
    kernel = kernel.traced or kernel
    spelling = _Spelling(kernel)
    lines = list(spelling.lines(kernel.body))
    return (
        Meaning(_hashed(*lines), tuple(spelling.inputs), fast_math if spelling.has_floats else None) if lines else None
    )


def recorded(meaning: Meaning | None, roots: Sequence[ir.FieldSlot]) -> str:
    """As a module keeps it, beside the fields that are the code's `roots`."""
    if meaning is None:
        return json.dumps(None)
    inputs = [["param", each] if isinstance(each, int) else ["root", roots.index(each)] for each in meaning.inputs]
    return json.dumps({"digest": meaning.digest, "inputs": inputs, "fast_math": meaning.fast_math})


def _read(kernel: External, fast_math: bool) -> Meaning | None:
    if kernel.meaning.strip("0123456789abcdef"):
        if (record := json.loads(kernel.meaning)) is None:
            return None
        inputs = tuple(kernel.fields[at] if kind == "root" else at for kind, at in record["inputs"])
        return Meaning(record["digest"], inputs, record["fast_math"])
    # A bare hash is that of hand-written code, or of a kernel in a module that was saved under scheme 1.
    return Meaning(
        kernel.meaning, (*range(len(kernel.params)), *kernel.fields), fast_math if kernel.is_handwritten else None
    )
