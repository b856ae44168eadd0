"""Folds constants, shares equal values, forwards stores to loads and drops what nothing uses.

A load is replaced by an earlier value only if no statement of this thread in between may have written the place. What
another thread writes meanwhile is a race, unless it is read by an atomic, and those are never forwarded. Nor is
anything forwarded past a call of `ti.simt`.
"""

from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.compiler.optimize.algebra import Algebra, split_offset
from ti_runtime.compiler.optimize.prune import prune, prune_task
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import scoped
from ti_runtime.ir.rewrite import CodeTask, Rewriter

_Address = tuple[ir.Value, ...]
_REMEMBERED = 96  # places for each buffer; a bound keeps the pass linear


def are_apart(a: _Address, b: _Address) -> bool:
    """Whether two addresses in one array are certain to differ."""
    for x, y in zip(a, b, strict=True):
        (x_base, x_offset), (y_base, y_offset) = split_offset(x), split_offset(y)
        if x_base is y_base and x_offset != y_offset:
            return True
    return False


class _Memory:
    """What is known to be in memory at one point of a block. It falls back on the enclosing block's knowledge."""

    def __init__(self, outer: "_Memory | None" = None) -> None:
        self.outer = outer
        self._known: dict[ir.Storage, dict[_Address, ir.Value]] = {}

    def view(self, storage: ir.Storage) -> dict[_Address, ir.Value]:
        memory: _Memory | None = self
        while memory is not None:
            if storage in memory._known:
                return memory._known[storage]
            memory = memory.outer
        return {}

    def note(self, storage: ir.Storage, address: _Address, value: ir.Value) -> None:
        if storage not in self._known:
            self._known[storage] = dict(self.view(storage))
        known = self._known[storage]
        known[address] = value
        if len(known) > _REMEMBERED:
            del known[next(iter(known))]

    def overwrite(self, storage: ir.Storage, address: _Address) -> None:
        self._known[storage] = {at: value for at, value in self.view(storage).items() if are_apart(at, address)}

    def forget(self, storage: ir.Storage) -> None:
        self._known[storage] = {}


class Simplifier(Rewriter):
    """`values` may map to anything; the replacements are simplified too."""

    def __init__(
        self,
        values: dict[ir.Value, ir.Value] | None = None,
        storages: dict[ir.Storage, ir.Storage] | None = None,
    ) -> None:
        super().__init__(None, storages)
        self.algebra = Algebra()
        self._memory = _Memory()
        self.values.update({old: self.value(new) for old, new in (values or {}).items()})

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        if old.op in ("var", "arg"):
            return old
        attr = (self.storage(old.attr[0]), old.attr[1]) if old.op == "extent" else old.attr
        return self.algebra.make(old.op, old.dtype, args, attr)

    def axis(self, old: ir.Axis) -> ir.Axis:
        new = super().axis(old)
        low, high = self.algebra.range(new.begin)[0], self.algebra.range(new.end)[1] - 1
        if low <= high:
            self.algebra.ranges[new.index] = (low, high)
        return new

    def block(self, old: ir.Block) -> ir.Block:
        outer = self._memory
        self._memory = _Memory(outer)
        out: list[ir.Statement] = []
        self._extend(old, out)
        self._memory = outer
        return tuple(out)

    def _extend(self, old: ir.Block, out: list[ir.Statement]) -> None:
        for statement in old:
            if out and isinstance(out[-1], ir.Exit):
                return
            self.statement(statement, out)

    def _forget_writes(self, block: ir.Block) -> None:
        for storage in walk.written(block):
            self._memory.forget(self.storage(storage))
        if any(isinstance(each, ir.Invoke) or walk.meets_other_threads(each) for each in walk.statements(block)):
            self._memory = _Memory()

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        match old:
            case ir.Load():
                self._load(old, out)
            case ir.Store(place, value):
                store = ir.Store(self.place(place), self.value(value), line=old.line)
                address = (*store.place.indices, store.place.component)
                self._memory.overwrite(store.place.storage, address)
                self._memory.note(store.place.storage, address, store.value)
                out.append(store)
            case ir.If(condition, then, otherwise) if self.value(condition).op == "const":
                self._extend(then if self.value(condition).attr else otherwise, out)
            case ir.If():
                out.append(self.copy(old))
                self._forget_writes((old,))
            case ir.Scope():
                scope = self.copy(old)
                assert isinstance(scope, ir.Scope)
                out.extend(scoped(scope.label, scope.body))
                self._forget_writes((old,))
            case ir.Recursion():
                outer, self._memory = self._memory, _Memory()
                out.append(self.copy(old))
                self._memory = outer
            case ir.For(axis) if self._is_empty(axis):
                pass
            case _:
                self._forget_writes((old,))
                out.append(self.copy(old))

    def _is_empty(self, axis: ir.Axis) -> bool:
        return self.algebra.range(self.value(axis.begin))[0] >= self.algebra.range(self.value(axis.end))[1]

    def _load(self, old: ir.Load, out: list[ir.Statement]) -> None:
        place = self.place(old.place)
        address = (*place.indices, place.component)
        shared = isinstance(place.storage, ir.Buffer) and place.storage.overlap is not None
        known = None if shared else self._memory.view(place.storage).get(address)
        if known is None:
            known = ir.var(old.result.dtype)
            out.append(ir.Load(known, place, line=old.line))
            self._memory.note(place.storage, address, known)
        self.values[old.result] = known

    def task(self, old: CodeTask) -> CodeTask:
        return prune_task(super().task(old))


def simplify(block: ir.Block) -> ir.Block:
    return prune(Simplifier().block(block))


def simplify_task(task: CodeTask, options: Options) -> CodeTask:
    return Simplifier().task(task)


def simplify_kernel(kernel: ir.Kernel) -> ir.Kernel:
    """Simplifies a kernel whose array arguments may still turn out to be one array."""
    arrays = [param for param in kernel.params if isinstance(param, ir.Buffer)]
    shared: dict[ir.Storage, ir.Storage] = {array: replace(array, overlap=0) for array in arrays}
    body = prune(Simplifier(storages=shared).block(kernel.body))
    params = tuple(shared[param] if isinstance(param, ir.Buffer) else param for param in kernel.params)
    return replace(kernel, params=params, body=body)  # type: ignore[arg-type]
