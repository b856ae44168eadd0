"""Compiles each of a module's kernels once, for any shapes and any overlap, and records how they are called."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import MethodType
from typing import Any

from ti_runtime.aot import contents, examples
from ti_runtime.aot.build_records import BuildRecord
from ti_runtime.aot.planner import Planner
from ti_runtime.aot.signatures import arg_of, constant_record, has_arrays, is_open, key_of, plain, settled, type_record
from ti_runtime.arrays.annotations import NdarrayType, Template, TextureType
from ti_runtime.backends.protocol import Compiler
from ti_runtime.base.errors import TaichiCompilationError, TaichiRuntimeError
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.frontend.kernel import Instance, Kernel
from ti_runtime.frontend.parameters import Parameter, Values
from ti_runtime.graph import nodes
from ti_runtime.graph.arg import Arg
from ti_runtime.graph.builder import GraphBuilder
from ti_runtime.graph.compiled import CompiledGraph
from ti_runtime.graph.lowering import Lowering, arguments_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.meaning import meaning_of, recorded
from ti_runtime.ir.schedule import External, Schedule, fields_of
from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.finishing import finish
from ti_runtime.runtime.hosted import is_one_routine
from ti_runtime.runtime.launcher import nothing_known
from ti_runtime.runtime.program import Program, name_of
from ti_runtime.runtime.view import View

_TYPES_ONLY = Arg | NdarrayType | TextureType | None


def unbound(kernel: Any) -> tuple[Kernel, tuple[Any, ...]]:
    """The kernel, and its `self` if it is a method."""
    function, bound = (kernel.__func__, (kernel.__self__,)) if isinstance(kernel, MethodType) else (kernel, ())
    if not isinstance(function, Kernel):
        raise TaichiRuntimeError(f"Only a @ti.kernel can be added to a module, not {kernel!r:.60}")
    return function, bound


def _choice(parameter: Parameter, declared: contents.Type, example: Any) -> contents.Type:
    """The type of arguments like `example`, which may be an argument or its view, an Arg, an annotation or None."""
    if not key_of(declared):
        return declared
    if isinstance(example, View):
        return settled(declared, example.type)
    if example is None or isinstance(example, NdarrayType):
        choice = declared if example is None else type_record(example)
        if is_open(choice):
            raise TaichiRuntimeError(
                f"{parameter.label} has no dtype or no ndim in its annotation, so the module needs an example of it, "
                f"as in template_args={{{parameter.name!r}: example}}"
            )
        if example is None:
            return choice
        example = arg_of(parameter.name, choice)
    key = nodes._key(parameter, example) if isinstance(example, Arg) else parameter.flatten(example, Values())
    return settled(declared, key)


def _example_views(kernel: Kernel, given: Mapping[str, Any]) -> dict[str, list[View]] | None:
    """None if some array has no example, or one that gives only its type."""
    arrays = [each for each in kernel.parameters if has_arrays(type_record(kernel.annotations[each.name]))]
    shown = {name: value for name, value in given.items() if not isinstance(value, _TYPES_ONLY)}
    if any(examples.stands_in(shown.get(each.name)) for each in arrays):
        examples.require_all([each.name for each in arrays], shown, f"kernel {kernel.name}")
    return examples.views_of(arrays, shown) if all(each.name in shown for each in arrays) else None


class Library:
    """`planner` compiles the optimised code."""

    def __init__(self, owner: Program, arch: Arch, compiler: Compiler) -> None:
        self._program, self._arch, self._compiler = owner, arch, compiler
        self.code: list[contents.Code] = []
        self.regions: dict[View, int] = {}
        self.positions: dict[ir.Kernel | External, int] = {}
        self.planner = Planner(owner, arch, compiler, self.code, self.positions, self.regions)

    def _require_arch(self, code: External) -> None:
        """The binary of a kernel that was loaded is all there is of it."""
        if self._arch is not (needed := Arch.cuda if code.is_handwritten else self._program.config.arch):
            origin = (
                "is hand-written CUDA C++, or uses ti.simt"
                if code.is_handwritten
                else f"was loaded as code for {name_of(needed)}"
            )
            raise TaichiCompilationError(
                f"Kernel {code.name} {origin}, so it cannot be in a module for {name_of(self._arch)}"
            )

    def compiled(self, code: ir.Kernel | External, environment: Environment) -> int:
        """The position of the kernel's general code."""
        if code not in self.positions:
            if isinstance(code, External) and not is_one_routine(environment.builds[code]):
                self._require_arch(code)
            facts, dialect = nothing_known(code.params, may_overlap=True), self._compiler.dialect
            assembly = compile_schedule(Schedule.of_call(code), facts, dialect, True, builds=environment.builds)
            build = BuildRecord.of(finish(assembly, self._compiler))
            meaning = meaning_of(code, self._program.config.fast_math)
            meant = [each for each in meaning.inputs if not isinstance(each, int)] if meaning else []
            slots = list(dict.fromkeys([*assembly.roots, *fields_of(code), *meant]))  # also those that passes left out
            roots = tuple(self.regions.setdefault(environment.fields[slot], len(self.regions)) for slot in slots)
            self.positions[code] = len(self.code)
            self.code.append(contents.Code(build, roots, recorded(meaning, slots)))
            self.planner.add_general(code, environment)
        return self.positions[code]

    def _record(
        self,
        kernel: Kernel,
        args: Sequence[Any],
        fixed: Sequence[bool],
        fields: Mapping[str, Any],
        wide: Collection[str] = (),
        instance: Instance | None = None,
    ) -> tuple[contents.KernelRecord, Instance]:
        """`args` has examples of arrays and the values of templates. What is `fixed` leaves the signature.

        `wide` names the `Arg`s that need 64-bit indices. A graph's dispatch knows its `instance` already.
        """
        parameters, choices, key = [], list[contents.Type | contents.Constant](), []
        for parameter, arg, is_fixed in zip(kernel.parameters, args, fixed, strict=True):
            kind = type_record(kernel.annotations[parameter.name])
            if kind.kind == "template":
                key.append(nodes._key(parameter, arg))
                if is_fixed:
                    continue
                choices.append(constant_record(arg, fields))
            else:
                choice = _choice(parameter, kind, arg)
                if isinstance(arg, Arg) and arg.name in wide:
                    choice = replace(choice, is_wide=True)
                choices.append(choice)
                key.append(key_of(choice))
            parameters.append(contents.Parameter(parameter.name, kind))
        instance = instance or kernel.instance(tuple(key), args)
        instance.captures.check()
        variant = contents.Variant(self.compiled(instance.code, instance.environment), tuple(choices))
        result = type_record(kernel.signature.return_annotation) if kernel.result else None
        return contents.KernelRecord(kernel.name, tuple(parameters), result, (variant,)), instance

    def kernel(
        self, function: Any, given: Mapping[str, Any], fields: Mapping[str, Any] | None
    ) -> contents.KernelRecord:
        """With `fields`, by which to name their values, the templates stay parameters. Without, they are fixed."""
        kernel, bound = unbound(function)
        names = list(kernel.annotations)[len(bound) :]
        for name in given.keys() - set(names):
            raise TaichiRuntimeError(f"Kernel {kernel.name}({', '.join(names)}) has no parameter {name!r}")
        args, fixed, views = list(bound), [True] * len(bound), _example_views(kernel, given)
        for name in names:
            is_template = isinstance(kernel.annotations[name], Template)
            if is_template and name not in given:
                raise TaichiRuntimeError(
                    f"Argument {name} of kernel {kernel.name} is a template, so the module needs a value for it"
                )
            if views and name in views and examples.stands_in(given[name]):
                args.append(views[name][0])
            else:
                args.append(given.get(name) if fields is None else plain(given.get(name)))
            fixed.append(is_template and fields is None)
        record, instance = self._record(kernel, args, fixed, fields or {})
        if views is not None:
            facts = examples.facts_for(instance.code.params, views)
            self.planner.add(Schedule.of_call(instance.code), instance.environment, facts)
        return record

    def graph(self, name: str, graph: CompiledGraph | GraphBuilder, given: Sequence[Any]) -> contents.GraphRecord:
        """`given` are examples of its arguments."""
        root = graph._root if isinstance(graph, CompiledGraph) else graph._frozen()
        args, launchers = arguments_of(root), graph._launchers if isinstance(graph, CompiledGraph) else {}
        runs = [(wide, facts) for wide, launcher in launchers.items() for facts in launcher._plans]
        lowering = cache(partial(Lowering, self._program, root))
        for views in (examples.of_graph(self._program, name, args, example) for example in given):
            wide = frozenset(array for array, (view,) in views.items() if view.type.is_wide)
            runs.append((wide, examples.facts_for(lowering(wide).schedule.params, views)))
        narrow = frozenset[str]()
        # Of a graph that takes no arrays, there is nothing more to know.
        runs.append((narrow, nothing_known(lowering(narrow).schedule.params, may_overlap=False)))
        record = self._graph_record(root, list(dict.fromkeys([narrow, *launchers, *(wide for wide, _ in runs)])))
        for wide, facts in runs:
            self.planner.add(lowering(wide).schedule, lowering(wide).environment, facts)
        return record

    def _graph_record(self, root: nodes.Node, widths: Collection[frozenset[str]]) -> contents.GraphRecord:
        """Each of `widths` names the arrays that need 64-bit indices in some run."""
        records: list[contents.DispatchRecord | contents.LoopRecord | tuple[int, ...]] = []
        positions: dict[int, int] = {}

        def record(node: nodes.Node) -> contents.DispatchRecord | contents.LoopRecord | tuple[int, ...]:
            if isinstance(node, nodes.Dispatch):
                fixed = [not isinstance(arg, Arg) for arg in node.arguments]
                each = [self._record(node.kernel, node.arguments, fixed, {}, w, node.instance(w))[0] for w in widths]
                kernel = replace(each[0], variants=tuple(dict.fromkeys(one.variants[0] for one in each)))
                return contents.DispatchRecord(kernel, tuple(arg.name for arg in node.symbolic_args))
            if isinstance(node, nodes.LoopNode):
                count = node.count.name if isinstance(node.count, Arg) else node.count
                return contents.LoopRecord(position(node.body), count, node.flag.name if node.flag else None)
            return tuple(map(position, node))

        def position(node: nodes.Node) -> int:
            if id(node) not in positions:
                records.append(record(node))
                positions[id(node)] = len(records) - 1
            return positions[id(node)]

        position(root)
        return contents.GraphRecord(
            {name: type_record(arg._annotation) for name, arg in arguments_of(root).items()}, tuple(records)
        )
