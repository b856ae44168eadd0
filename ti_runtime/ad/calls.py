"""The derivatives of one call of a kernel. Each is compiled when it is first needed, and kept with the kernel."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from ti_runtime.ad.companions import buffer_of, companion_of, environment_of, gradient_of, storage_of, view_of
from ti_runtime.base.dtypes import u1
from ti_runtime.base.errors import LateCompilationError, TaichiRuntimeError, within_recursion_limit
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.compiler.optimize.split_locals import split_locals
from ti_runtime.compiler.pipeline import prepare_kernel
from ti_runtime.compiler.transform.forward import with_tangents
from ti_runtime.compiler.transform.regions import Box, Region, regions
from ti_runtime.compiler.transform.reverse import Reversal, reverse
from ti_runtime.compiler.transform.validation import validated
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import trees, walk
from ti_runtime.ir.schedule import External, Schedule
from ti_runtime.runtime.aliasing import facts_of
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.recording.calls import Results, make_room
from ti_runtime.runtime.view import View

T = TypeVar("T")
_MOST_SLICES = 1 << 14  # calls of one kernel whose slices are remembered


def launch(launcher: Launcher, values: Sequence[Any]) -> Results:
    for value in values:
        if isinstance(value, View) and value.foreign:
            return launcher.run_foreign(values)
    return launcher.call(values)


def no_rule(kernel: External) -> LateCompilationError:
    return LateCompilationError(
        f"Kernel {kernel.name} cannot be differentiated: it is hand-written CUDA, uses ti.simt, is a routine of "
        "another library or comes from a module. Give it a rule with ti.ad.grad_replaced and ti.ad.grad_for."
    )


def same_arrays(name: str, params: Sequence[ir.Param], values: Sequence[Any], written: Any) -> dict[Any, Any]:
    """For each parameter that is the very array of an earlier one, that one."""
    arrays = {k: values[k] for k, param in enumerate(params) if getattr(param, "kind", None) is ir.Kind.NDARRAY}
    facts = facts_of(arrays, set()) if len(arrays) > 1 else {}
    for k, known in facts.items():
        if known.overlap is not None and params[k] in written:
            raise TaichiRuntimeError(
                f"{name} cannot be differentiated: it writes to {getattr(params[k], 'name', '')}, which shares memory "
                "with another argument and is not the same array"
            )
    return {params[k]: params[known.same_as] for k, known in facts.items() if known.same_as is not None}


class Slices(NamedTuple):
    """What one call writes, what its adjoint needs, and what it touches of the arrays that have a derivative."""

    written: list[tuple[ir.Buffer, Box]]
    needed: list[tuple[ir.Buffer, Box]]
    touched: list[tuple[ir.Buffer, Box]]


class Derivatives:
    """Of one compiled kernel."""

    def __init__(self, launcher: Launcher, code: ir.Kernel | External) -> None:
        self.plain, self._made = launcher, dict[Hashable, Any]()
        self.prepared = code if isinstance(code, ir.Kernel) else None
        self.code = (code.traced or code) if isinstance(code, ir.Kernel) else code
        self.fields: dict[ir.Buffer, View]
        self.written: set[ir.Storage]
        if isinstance(self.code, External):
            memories = {slot: launcher.environment.fields[slot] for slot in self.code.fields}
            self.fields = {buffer_of(view): view for view in memories.values()}
            arrays = [each for each in (*self.code.params, *self.fields) if isinstance(each, ir.Buffer)]
            self.written = {each for each in arrays if (each.owner or each) in self.code.written}
        else:
            used = [each for each in walk.buffers(self.code.body) if not isinstance(each, trees.NodeBuffer)]
            self.fields = {each: view_of(each, launcher.environment) for each in used if each.kind is ir.Kind.FIELD}
            self.written = walk.written(self.code.body)
        self.slices: dict[Hashable, Slices] = {}
        self._same: dict[Hashable, dict[Any, Any]] = {}
        params = list(enumerate(self.code.params))
        self.arrays = [k for k, param in params if isinstance(param, ir.Buffer)]
        self.integers = [k for k, param in params if not (isinstance(param, ir.Buffer) or param.dtype.is_float)]
        self.storages = {buffer: storage_of(view) for buffer, view in self.fields.items()}

    @cached_property
    def writes(self) -> tuple[Region, ...]:
        arrays = [each for each in (*self.code.params, *self.fields) if isinstance(each, ir.Buffer)]
        if isinstance(self.code, External):
            return tuple(Region(each, (None,) * each.ndim) for each in arrays if each in self.written)
        return regions(filter(walk.is_write, walk.statements(simplify(split_locals(self.code).body))), arrays)

    @cached_property
    def unread(self) -> set[ir.Storage]:
        """What it only stores to."""
        if isinstance(self.code, External):
            return set()
        others = (each for each in walk.statements(self.code.body) if not isinstance(each, ir.Store))
        return self.written - set(map(walk.touched, others))

    @cached_property
    def deactivated(self) -> set[ir.FieldSlot]:
        code = walk.statements(self.code.body) if isinstance(self.code, ir.Kernel) else ()
        calls = (each for each in code if isinstance(each, ir.Call) and each.name == trees.DEACTIVATE)
        return {each.target.slot for each in calls if isinstance(each.target, trees.NodeBuffer)}

    def same(self, values: Sequence[Any]) -> dict[Any, Any]:
        if (key := tuple([values[k].token for k in self.arrays])) not in self._same:
            make_room(self._same, _MOST_SLICES)
            self._same[key] = same_arrays(f"Kernel {self.code.name}", self.code.params, values, self.written)
        return self._same[key]

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            with within_recursion_limit(f"The derivative of {self.code.name}"):
                self._made[key] = make()
        made: T = self._made[key]
        return made

    def launcher(self, kernel: ir.Kernel, companions: Sequence[View] = ()) -> Launcher:
        environment = Environment.merged([self.plain.environment, environment_of(companions)])
        schedule = Schedule.of_call(prepare_kernel(kernel))
        return Launcher(self.plain.program, f"kernel {kernel.name}", schedule, environment, as_kernel=True)


class Call:
    """Nothing in it has a derivative until `vary` says so."""

    def __init__(self, of: Derivatives, values: Sequence[Any]) -> None:
        self.of, self.values, params = of, values, of.code.params
        self.given: dict[Any, Any] = dict(zip(params, values, strict=True)) | of.fields
        self.same = of.same(values)
        self.vary("", {}, {})

    def vary(self, kind: str, fields: Mapping[ir.Buffer, View], arrays: Mapping[ir.Param, View]) -> None:
        """Gives some of its `inputs` companions: `fields` that are fields too, and `arrays` that are passed."""
        self.fields, self.arrays = fields, list(arrays.values())
        self.companions: dict[Any, View] = {**fields, **arrays}
        self._key = kind, *self.same.items(), *self.companions

    @property
    def inputs(self) -> list[ir.Param]:
        """Its numbers, fields and arrays, each of them once."""
        return [each for each in self.given if each not in self.same]

    @property
    def written(self) -> set[ir.Storage]:
        return {self.same.get(each, each) for each in self.of.written}

    @property
    def varies(self) -> bool:
        """Whether it writes to anything that has a derivative."""
        return not self.companions.keys().isdisjoint(self.written if self.same else self.of.written)

    def _traced(self) -> ir.Kernel:
        if isinstance(self.of.code, External):
            raise no_rule(self.of.code)
        return self.of.code

    def _buffers(self) -> dict[Any, ir.Buffer]:
        """The kernel may itself use the gradient of a field."""
        own = {view: buffer for buffer, view in self.of.fields.items()}
        buffers: dict[Any, ir.Buffer] = {each: own.get(view) or buffer_of(view) for each, view in self.fields.items()}
        for param, view in self.companions.items():
            name = f"{param.attr if isinstance(param, ir.Value) else param.name}_grad"
            buffers.setdefault(param, ir.Buffer(name, ir.Kind.NDARRAY, *view.type[:3]))
        return buffers

    def reversal(self, can_keep: bool) -> tuple[Reversal, Launcher]:
        def make() -> tuple[Reversal, Launcher]:
            made = reverse(self._traced(), self.same, self._buffers(), can_keep)
            return made, self.of.launcher(made.backward, [*self.fields.values()])

        return self.of.cached((can_keep, *self._key), make)

    def slices(self, reversal: Reversal) -> Slices:
        """They follow from the integers and the shapes, which the next Tape mostly has again."""
        values = self.values
        key = self._key, *[values[k].shape for k in self.of.arrays], *[values[k] for k in self.of.integers]
        if (known := self.of.slices.get(key)) is None:
            make_room(self.of.slices, _MOST_SLICES)
            touched = [each for each in (*reversal.reads, *reversal.writes) if each.buffer in self.companions]
            groups = reversal.writes, reversal.needs, touched
            found = ([*dict.fromkeys((each.buffer, each.box(self.given)) for each in group)] for group in groups)
            known = self.of.slices[key] = Slices(*found)
        return known

    def keeping(self, reversal: Reversal, watched: Sequence[ir.Buffer]) -> Launcher:
        """The forward run. After the arguments that the reversal names, it takes the marks of the `watched` fields."""

        def make() -> Launcher:
            marks: Mapping[ir.Buffer, ir.Buffer] = {
                each: ir.Buffer("marks", ir.Kind.NDARRAY, u1, each.ndim, each.element_shape) for each in watched
            }
            return self.of.launcher(replace(validated(reversal.forward, marks), rounds_like=self.of.prepared))

        is_plain = not (reversal.kept or reversal.draws or watched)
        return self.of.plain if is_plain else self.of.cached(("keeping", bool(watched), *self._key), make)

    def run_plainly(self) -> Results:
        return launch(self.of.plain, self.values)

    def run_with_tangents(self) -> Results:
        def make() -> Launcher:
            return self.of.launcher(with_tangents(self._traced(), self.same, self._buffers()), [*self.fields.values()])

        return launch(self.of.cached(self._key, make), self.values) if self.varies else self.run_plainly()

    def run_adjoint(self) -> None:
        """On memory as it stands."""
        self._traced()
        if self.varies:
            launch(self.reversal(can_keep=False)[1], [*self.values, *self.arrays])


def call_of(instance: Any, values: Any, kind: str) -> Call:
    """`instance` and `values` are the front end's."""
    if instance.gradient_sources and kind == "grad":
        raise LateCompilationError(
            f"Cannot automatically differentiate through a grad tensor: kernel {instance.code.name} uses the .grad of "
            "an ndarray argument. Call it outside the Tape, or in a function with ti.ad.no_grad."
        )
    call = Call(derivatives_of(instance), values)
    fields = {buffer: view for buffer, storage in call.of.storages.items() if (view := companion_of(storage, kind))}
    owners, params = values.owners if kind == "grad" else (), call.of.code.params
    call.vary(kind, fields, {call.same.get(params[k], params[k]): gradient_of(each, values[k]) for k, each in owners})
    return call


def derivatives_of(instance: Any) -> Derivatives:
    instance.derivatives = instance.derivatives or Derivatives(instance.launcher, instance.code)
    found: Derivatives = instance.derivatives
    return found


def with_gradients(instance: Any, values: Any) -> None:
    """Appends to the values the `.grad` of each array argument of which the kernel uses that."""
    owners = dict(values.owners)
    for position in instance.gradient_sources:
        if position not in owners:
            name = instance.code.params[position].name
            raise TaichiRuntimeError(
                f"Kernel {instance.code.name} uses {name}.grad, and this {name} has none: it needs needs_grad=True, or "
                "for a tensor requires_grad=True"
            )
        values.append(view := gradient_of(owners[position], values[position]))
        values.has_foreign |= bool(view.foreign)
