"""A field of a tree as Python sees it. Only kernels know where its numbers lie, so every access is a launch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any

from ti_runtime.base.dtypes import DataType, Number, i32, u1
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.trees import MemberBuffer
from ti_runtime.runtime.accessors import Accessors, encode
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.trees.memory import TreeView, loop_over
from ti_runtime.runtime.view import Indirect, View

_Indices = tuple[ir.Value, ...]


def _argument(dtype: DataType, name: str) -> ir.Value:
    return ir.Value("arg", dtype, (), name)


class MemberView(Indirect):
    """With a `component`, it is that one of the member's matrices. It keeps the tree's `snodes` alive."""

    def __init__(
        self, tree: TreeView, position: int, name: str, snodes: list[Any], component: int | None = None
    ) -> None:
        self.tree, self.position, self.snodes, self._component = tree, position, snodes, component
        self.buffer = buffer = MemberBuffer.of(tree.slot, position, name)
        assert buffer.layout
        self._chosen = range(buffer.components) if component is None else [component]
        super().__init__(tree.program, buffer.dtype, buffer.layout.shape, buffer.element_shape * (component is None))
        self.name, self.node = name, tree.tree.members[position].leaves[component or 0].node
        self._accessors = _KernelAccessors(self)

    def component(self, component: int) -> "MemberView":
        return MemberView(self.tree, self.position, self.name, self.snodes, component)

    def _call(self, key: Any, make: Callable[[], ir.Kernel], values: Sequence[Any], may_wait: bool = False) -> Results:
        return self.tree.call((key, self.position, self._component), make, values, may_wait)

    def _places(self, indices: _Indices) -> list[ir.Place]:
        return [ir.Place(self.buffer, indices, ir.const(k)) for k in self._chosen]

    def _copy(self, name: str, array: View, is_source: bool, every: bool, skips_zeros: bool = False) -> None:
        def make() -> ir.Kernel:
            other, builder = (
                ir.Buffer("array", ir.Kind.NDARRAY, array.dtype, len(self.shape), self.element_shape),
                Builder(),
            )

            def move(indices: _Indices) -> None:
                ours, theirs = (
                    self._places(indices),
                    [ir.Place(other, indices, ir.const(k)) for k in range(self.components)],
                )
                sources, targets = (theirs, ours) if is_source else (ours, theirs)
                numbers = [builder.load(source) for source in sources]
                is_set = reduce(lambda a, b: a.apply("or", b), (number.apply("ne", 0, u1) for number in numbers))
                with builder.when(is_set) if skips_zeros else nullcontext():
                    for target, number in zip(targets, numbers, strict=True):
                        builder.store(target, number)

            loop_over(builder, self.tree.node(self.node), move, every)
            return ir.Kernel(name, (other,), (), builder.finish())

        self._call((name, array.dtype), make, [array])

    def readable(self) -> View:
        dense = View.allocate(self.program, self.dtype, self.shape, self.element_shape, self.layout)
        self.copy_active_to(dense)
        return dense

    def copy_active_to(self, dense: View) -> None:
        self._copy("to_numpy", dense, is_source=False, every=False)

    def assign(self, source: View, activates: bool) -> None:
        self._copy("copy_from" if activates else "from_numpy", source, is_source=True, every=activates)

    def scatter(self, source: View) -> None:
        """Takes all the values of a dense array, and activates only where they are not zero."""
        self.assign(source, activates=False)
        self._copy("scatter", source, is_source=True, every=True, skips_zeros=True)

    def fill(self, numbers: Sequence[Number]) -> None:
        def make() -> ir.Kernel:
            values, builder = [_argument(self.dtype, "value") for _ in self._chosen], Builder()

            def store(indices: _Indices) -> None:
                for place, value in zip(self._places(indices), values, strict=True):
                    builder.store(place, value)

            loop_over(builder, self.tree.node(self.node), store, every=False)
            return ir.Kernel("fill", tuple(values), (), builder.finish())

        self._call("fill", make, list(numbers), may_wait=True)


class _KernelAccessors(Accessors):
    """An address is the element's position in C order. They do not keep their view alive."""

    def __init__(self, view: MemberView) -> None:
        self._program, self._dtype, self._shape = view.program, view.dtype, view.shape
        self._pointer, self._strides = 0, list(ir.Layout.packed(view.shape).strides)
        self._tree, self._buffer, self._chosen = view.tree, view.buffer, view._chosen

    def _call(self, name: str, make: Callable[[_Indices], ir.Kernel], values: Sequence[Any], *key: Any) -> Results:
        if self.is_closed:
            self._refuse()

        def kernel() -> ir.Kernel:
            return make(tuple(_argument(i32, "index") for _ in self._shape))

        return self._tree.call((name, self._buffer.position, *key), kernel, values, may_wait=False)

    def read(self, address: int, component: int = 0) -> Number:
        def make(indices: _Indices) -> ir.Kernel:
            buffer, builder = self._buffer, Builder()
            result = ir.Buffer("result", ir.Kind.RESULT, buffer.dtype, 0, (buffer.components,), ir.Layout((), ()))
            for k in map(ir.const, range(buffer.components)):
                builder.store(ir.Place(result, (), k), builder.load(ir.Place(buffer, indices, k)))
            return ir.Kernel("read", indices, (result,), builder.finish())

        results = self._call("read", make, self.index(address))
        assert results
        return results[0][self._chosen[component]]

    def write(self, address: int, value: Any, component: int = 0) -> None:
        def make(indices: _Indices) -> ir.Kernel:
            chosen, number = _argument(i32, "component"), _argument(self._dtype, "value")
            body = (ir.Store(ir.Place(self._buffer, indices, chosen), number),)
            return ir.Kernel("write", (*indices, chosen, number), (), body)

        self._call("write", make, [*self.index(address), self._chosen[component], encode(value, self._dtype)])

    def write_all(self, address: int, numbers: Sequence[Number]) -> None:
        """In one launch, so that numbers which share an exponent are rounded once."""

        def make(indices: _Indices) -> ir.Kernel:
            values = [_argument(self._dtype, "value") for _ in numbers]
            pairs = zip(self._chosen, values, strict=True)
            body = tuple(ir.Store(ir.Place(self._buffer, indices, ir.const(k)), value) for k, value in pairs)
            return ir.Kernel("write", (*indices, *values), (), body)

        self._call("write_all", make, [*self.index(address), *numbers], *self._chosen)
