"""`ti.aot.load`: a saved module's kernels, fields and graphs, in the current program."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ti_runtime.aot import codec, container, contents, gradient_loading, gradient_records, metadata, plans, root, target
from ti_runtime.aot.signatures import arg_of, key_of, plain, signature_of, spelled, value_of
from ti_runtime.aot.substitution import Optimiser
from ti_runtime.base.errors import TaichiRuntimeTypeError
from ti_runtime.frontend.captures import Captures
from ti_runtime.frontend.kernel import Instance, Kernel, Key
from ti_runtime.frontend.parameters import Parameter, Values
from ti_runtime.graph import nodes
from ti_runtime.graph.compiled import CompiledGraph
from ti_runtime.graph.gradients.gradient import Gradient
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import program
from ti_runtime.runtime.environment import declare_external
from ti_runtime.runtime.view import View

_ADVICE_ON_WIDTH = (
    ". An array with an extent of 2**31 or more is wide, and needs code of its own: add the kernel or the graph "
    "with such an array as its example."
)


class _Parts:
    """What the kernels of one loaded module share."""

    def __init__(
        self, owner: program.Program, saved: contents.Contents, views: Sequence[View], optimised: plans.Plans
    ) -> None:
        self.program, self._saved, self._views = owner, saved, views
        self.fields = {name: root.field_of(record, views) for name, record in saved.fields.items()}
        self._optimiser = Optimiser(owner, optimised.plans, views)
        self._instances: dict[int, Instance] = {}
        owner.resources.add(self)

    def instance(self, name: str, position: int, params: Sequence[ir.Param]) -> Instance:
        if position not in self._instances:
            code = self._saved.code[position]
            roots = tuple(self._views[region] for region in code.roots)
            kernel, environment = declare_external(name, params, code.build.restore(), roots, code.meaning)
            self._optimiser.positions[kernel] = position
            environment = replace(environment, optimisers=(self._optimiser,))
            self._instances[position] = Instance(self.program, kernel, environment, Captures(name))
        return self._instances[position]

    def _release(self) -> None:
        self._instances.clear()


class LoadedKernel(Kernel):
    def __init__(self, parts: _Parts, record: contents.KernelRecord) -> None:
        def function() -> None:
            """A kernel from a module."""

        function.__name__ = function.__qualname__ = record.name
        vars(function)["__signature__"] = signature_of(record.parameters, record.result)
        super().__init__(function)
        self._parts, self._record = parts, record
        self._variants = {tuple(map(self._key, self.parameters, each.choices)): each for each in record.variants}

    def _key(self, parameter: Parameter, choice: contents.Type | contents.Constant) -> Hashable:
        if isinstance(choice, contents.Constant):
            return parameter.flatten(value_of(choice, self._parts.fields), Values())
        return key_of(choice)

    def _instantiate(self, owner: program.Program, key: Key, args: Sequence[Any]) -> Instance:
        self._parts.program.require_current(f"The module of kernel {self.name}")
        key = tuple(
            parameter.flatten(plain(value), Values()) if declared.type.kind == "template" else known
            for parameter, declared, known, value in zip(
                self.parameters, self._record.parameters, key, args, strict=True
            )
        )
        if key not in self._variants:
            raise TaichiRuntimeTypeError(self._why_not(key))
        params: list[ir.Param] = []
        for parameter, known, value in zip(self.parameters, key, args, strict=True):
            parameter.declare(known, value, params)
        return self._parts.instance(self.name, self._variants[key].code, params)

    def _why_not(self, key: Key) -> str:
        open_ = [k for k in range(len(key)) if any(known[k] != key[k] for known in self._variants)]
        names = [self._record.parameters[k].name for k in open_]
        choices = [
            ", ".join(f"{name}={spelled(variant.choices[k])}" for name, k in zip(names, open_, strict=True))
            for variant in self._variants.values()
        ]
        return (
            f"The module has no code of kernel {self.name} for this {' and '.join(names)}. "
            f"It was compiled for: {'; '.join(dict.fromkeys(choices))}"
        ) + _ADVICE_ON_WIDTH * any(getattr(known, "is_wide", False) for known in key)


def _graph(parts: _Parts, record: contents.GraphRecord) -> CompiledGraph:
    args = {name: arg_of(name, kind) for name, kind in record.args.items()}
    made: list[nodes.Node] = []
    for node in record.nodes:
        if isinstance(node, contents.DispatchRecord):
            made.append(nodes.Dispatch.checked(LoadedKernel(parts, node.kernel), [args[name] for name in node.args]))
        elif isinstance(node, contents.LoopRecord):
            count = args[node.count] if isinstance(node.count, str) else node.count
            made.append(nodes.LoopNode(made[node.body], count, None if node.flag is None else args[node.flag]))
        else:
            made.append(tuple(made[child] for child in node))
    return CompiledGraph(made[-1])


class LoadedModule:
    """`kernels`, `graphs`, `fields` and `gradients` go by name. A name that only one has is also an attribute."""

    def __init__(
        self,
        kernels: Mapping[str, Kernel],
        graphs: Mapping[str, CompiledGraph],
        fields: Mapping[str, Any],
        gradients: Mapping[str, Gradient] = MappingProxyType({}),
    ) -> None:
        self.kernels, self.graphs = MappingProxyType(kernels), MappingProxyType(graphs)
        self.fields = MappingProxyType(fields)
        if gradients or "gradients" not in {*kernels, *graphs, *fields}:  # A field of that name stays an attribute.
            self.gradients = MappingProxyType(gradients)

    def __getattr__(self, name: str) -> Any:
        homes = [home for home, table in vars(self).items() if isinstance(table, Mapping) and name in table]
        if len(homes) > 1:
            choices = " or ".join(f".{home}[{name!r}]" for home in homes)
            raise AttributeError(f"The module has more than one {name}: write {choices}")
        if not homes:
            raise AttributeError(f"The module has no kernel, graph or field named {name}", name=name, obj=self)
        return getattr(self, homes[0])[name]

    def __dir__(self) -> list[str]:
        return sorted({name for home, table in vars(self).items() for name in (home, *table)})

    def __repr__(self) -> str:
        homes = (f"{home} {[*table]}" for home, table in vars(self).items() if table or home != "gradients")
        return f"<ti.aot module: {', '.join(homes)}>"


def load(path: str | os.PathLike[str]) -> LoadedModule:
    """Opens a folder or a .tcm archive. A module is native code: load only one that you would trust as a program."""
    path, owner = Path(path), program.current()
    files = container.read(path)
    try:
        saved = codec.decode(contents.Contents, files[contents.FILE], files)
        data = codec.decode(metadata.Metadata, files[metadata.FILE], files).aot_data
        optimised = codec.decode(plans.Plans, files[plans.FILE], files) if plans.FILE in files else plans.Plans()
        text = files.get(gradient_records.FILE)
        derived = codec.decode(gradient_records.Gradients, text, files).gradients if text else {}
        target.check(owner, path, saved.arch, data.required_caps)
        with owner.lock:
            if saved.driver:
                owner.backend.offer_driver(saved.driver)
            views = root.allocate(owner, data.root_buffer_size, saved.regions, saved.values)
            parts = _Parts(owner, saved, views, optimised)
            kernels = {name: LoadedKernel(parts, record) for name, record in saved.kernels.items()}
            graphs = {name: _graph(parts, each) for name, each in saved.graphs.items()}
            # Before any gradient, as these know their kernels' names.
            forward = {name: _graph(parts, each.graph) for name, each in derived.items()}
            gradients = {
                name: gradient_loading.load(each, forward[name], parts.fields, views, parts.instance)
                for name, each in derived.items()
            }
            return LoadedModule(kernels, graphs, parts.fields, gradients)
    except LookupError as error:
        raise container.damaged(path, f"it refers to something that it lacks ({error})") from None
    except ValueError as error:
        raise container.damaged(path, error) from None
