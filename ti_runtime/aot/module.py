"""`ti.aot.Module`: collects kernels, fields, graphs and gradients, and saves them compiled."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ti_runtime.aot import codec, container, contents, gradient_records, gradient_saving, metadata, plans, root, target
from ti_runtime.aot.library import Library, unbound
from ti_runtime.aot.signatures import spelled
from ti_runtime.arrays.field import Field
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.graph.builder import GraphBuilder
from ti_runtime.graph.compiled import CompiledGraph
from ti_runtime.graph.gradients.gradient import Gradient
from ti_runtime.runtime import program
from ti_runtime.runtime.config import Arch


class _SuffixError(TaichiRuntimeError, AssertionError):
    """Taichi asserts here."""


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise TaichiRuntimeError(f"A name in a module must be a string that is not empty, not {name!r}")
    return name


class KernelTemplate:
    def __init__(self, module: "Module", kernel: Any, name: str) -> None:
        self._module, self._kernel, self._name = module, kernel, name

    def instantiate(self, **args: Any) -> None:
        """Compiles the kernel for these values of its templates, and for arrays like these."""
        self._module._add(self._name, self._kernel, args, is_template=True)


class Module:
    """`arch` need not be the program's, nor present. With `keep_values`, fields keep what they hold when saved."""

    def __init__(self, arch: Any = None, caps: Sequence[str] | None = None, *, keep_values: bool = False) -> None:
        self._program = program.current()
        arch = arch[0] if isinstance(arch, list) and arch else arch or self._program.config.arch
        if not isinstance(arch, Arch):
            raise TypeError(f"arch must be ti.cpu or ti.cuda, not {arch!r}")
        if arch not in (Arch.cpu, Arch.cuda):
            instead = self._program.config.arch
            warnings.warn(
                "AOT compilation to a different arch than the current one is not yet supported, "
                f"switching to {instead}. "
                f"A module can be for CUDA or the CPU, but not for {arch.name}.",
                stacklevel=2,
            )
            arch = instead
        self._arch: Arch = arch
        self._keep_values = keep_values
        self._target = target.target_for(self._program, arch, [caps] if isinstance(caps, str) else caps or ())
        self._library = Library(self._program, arch, self._target.compiler)
        self._kernels: dict[str, contents.KernelRecord] = {}
        self._templates: set[str] = set()
        self._graphs: dict[str, contents.GraphRecord] = {}
        self._gradients: dict[str, gradient_records.GradientRecord] = {}
        self._fields: dict[str, Any] = {}

    def add_field(self, name: str, field: Any) -> None:
        """Names a field, so that it can be read, written and passed as a template once loaded."""
        if not isinstance(field, Field):
            raise TaichiRuntimeError(f"add_field takes a field, not a {type(field).__name__}")
        for view in root.views_of(field):
            view.program.require_current(f"The field {name}")
        if self._fields.setdefault(_checked_name(name), field) is not field:
            raise TaichiRuntimeError(f"The module already has another field named {name}")

    def add_kernel(
        self, kernel_fn: Any, template_args: Mapping[str, Any] | None = None, name: str | None = None
    ) -> None:
        """`template_args` fixes each template, and has an example of each array whose annotation leaves its type open.

        If it has an array or a shape for every array, the kernel is also optimised for those.
        The loaded kernel takes the parameters that are not templates. With neither `template_args` nor `name`, a kernel
        that was exported is added once for each export.
        """
        kernel = unbound(kernel_fn)[0]
        exports = kernel._exports if template_args is None and name is None else ()
        for each, given in exports or [(kernel.name if name is None else name, template_args or {})]:
            self._add(each, kernel_fn, given, is_template=False)

    @contextmanager
    def add_kernel_template(self, kernel_fn: Any, name: str | None = None) -> Iterator[KernelTemplate]:
        """The loaded kernel takes all the parameters, with any values that were given to `instantiate`."""
        yield KernelTemplate(self, kernel_fn, unbound(kernel_fn)[0].name if name is None else name)

    def _add(self, name: str, kernel: Any, given: Mapping[str, Any], is_template: bool) -> None:
        self._program.require_alive("The module")
        known = self._kernels.get(_checked_name(name))
        new = self._library.kernel(kernel, given, self._fields if is_template else None)
        if known:
            (variant,) = new.variants
            rivals = [each for each in known.variants if each.choices == variant.choices]
            if replace(known, variants=()) != replace(new, variants=()) or rivals not in ([], [variant]):
                raise TaichiRuntimeError(f"The module already has another kernel named {name}: pass name= for this one")
            new = replace(new, variants=known.variants + (variant,) * (not rivals))
        self._kernels[name] = new
        if is_template:
            self._templates.add(name)

    def add_graph(
        self,
        name: str,
        graph: CompiledGraph | GraphBuilder,
        examples: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
    ) -> None:
        """It is optimised for the arrays that it has run on, and for each of `examples`: arrays or shapes, by name.

        A builder serves where the graph cannot be compiled for the program's own arch.
        """
        self._program.require_alive("The module")
        if not isinstance(graph, CompiledGraph | GraphBuilder):
            raise TaichiRuntimeError(
                f"add_graph takes a compiled graph or a GraphBuilder, not a {type(graph).__name__}"
                + ". Use add_gradient." * isinstance(graph, Gradient)
            )
        if isinstance(graph, CompiledGraph):
            graph._program.require_current("The graph")
        if _checked_name(name) in self._graphs:
            raise TaichiRuntimeError(f"The module already has a graph named {name}")
        given = examples if isinstance(examples, list | tuple) else [examples]
        self._graphs[name] = self._library.graph(name, graph, given)

    def add_gradient(
        self, name: str, gradient: Gradient, examples: Mapping[str, Any] | Sequence[Mapping[str, Any]] = ()
    ) -> None:
        """It takes what `graph.gradient` gives, and is optimised as a graph is. An example needs the integers too."""
        self._program.require_alive("The module")
        if not isinstance(gradient, Gradient):
            raise TaichiRuntimeError(f"add_gradient takes what graph.gradient() gives, not a {type(gradient).__name__}")
        gradient._graph._program.require_current("The gradient")
        if _checked_name(name) in self._gradients:
            raise TaichiRuntimeError(f"The module already has a gradient named {name}")
        given = examples if isinstance(examples, list | tuple) else [examples]
        self._gradients[name] = gradient_saving.add(self._library, name, gradient, given, self._fields)

    def _described(self) -> tuple[dict[str, metadata.CompiledTaichiKernel], dict[str, metadata.CompiledTaichiKernel]]:
        """The kernels and the instances of templates. A name that is taken gets a number."""
        kernels: dict[str, metadata.CompiledTaichiKernel] = {}
        templates: dict[str, metadata.CompiledTaichiKernel] = {}
        listed = set()

        def describe(table: dict[str, metadata.CompiledTaichiKernel], name: str, code: int) -> None:
            build = self._library.code[code].build.restore()
            table[f"{name}#{len(table)}" if name in table else name] = metadata.describe(build)
            listed.add(code)

        for name, kernel in self._kernels.items():
            for variant in kernel.variants:
                if name not in self._templates:
                    describe(kernels, name, variant.code)
                    continue
                pairs = zip(kernel.parameters, variant.choices, strict=True)
                key = "".join(f"{each.name}={spelled(choice)}," for each, choice in pairs if choice != each.type)
                describe(templates, f"{name}|{key}", variant.code)
        graphs = *self._graphs.values(), *(each.graph for each in self._gradients.values())
        for node in (node for graph in graphs for node in graph.nodes):
            if isinstance(node, contents.DispatchRecord):
                for variant in (each for each in node.kernel.variants if each.code not in listed):
                    describe(kernels, node.kernel.name, variant.code)
        return kernels, templates

    def _warn_of_lost_values(self) -> None:
        library = self._library
        read = {region for code in library.code for region in code.roots}
        written = {code.roots[k] for code in library.code for k in code.build.written_roots}
        named = {view for field in self._fields.values() for view in root.views_of(field)}
        for view, region in library.regions.items():
            if region in read - written and view not in named and view.program.alive and root.has_values(view):
                warnings.warn(
                    f"Kernels read the field {view.name}, which will be all zeros once loaded. "
                    "Make the module with keep_values=True, "
                    "or name the field with add_field and fill it after loading.",
                    stacklevel=4,
                )

    def _files(self) -> tuple[dict[str, bytes], int]:
        """And the oldest version of the format that can hold them."""
        library, files = self._library, dict[str, bytes]()
        named = [view for field in self._fields.values() for view in root.views_of(field)]
        layout = root.RootLayout(list(dict.fromkeys([*library.regions, *named])))
        if not self._keep_values:
            self._warn_of_lost_values()
        compiler, driver_source = self._target.compiler, self._target.driver_source
        driver = compiler.compile(driver_source) if driver_source else None
        everything = contents.Contents(
            arch=program.name_of(self._arch),
            code=tuple(library.code),
            kernels=self._kernels,
            graphs=self._graphs,
            regions=layout.regions(self._keep_values),
            fields={name: layout.record(field) for name, field in self._fields.items()},
            values=layout.values() if self._keep_values and layout.size else None,
            driver=driver,
        )
        optimised = library.planner.plans()
        builds = [code.build for code in library.code]
        # Code for a newer GPU is a choice and no demand, but the C library must serve all the code.
        builds += [
            choice.build
            for plan in optimised
            for choice in plan.choices
            if target.COMPUTE_CAPABILITY not in choice.caps
        ]
        images = [image for build in builds for image in build.images]
        caps = target.required_caps(compiler, [*images, driver or b""])
        data = metadata.ModuleData(*self._described(), layout.describe(self._fields), caps, layout.size)
        files[contents.FILE] = codec.encode(everything, files)
        if optimised:
            files[plans.FILE] = codec.encode(plans.Plans(optimised), files)
        if self._gradients:
            files[gradient_records.FILE] = codec.encode(gradient_records.Gradients(self._gradients), files)
        files[metadata.FILE] = codec.encode(metadata.Metadata(data), files, indent=1)
        return files, 2 if any(region.tree for region in everything.regions) else 1

    def save(self, filepath: str | os.PathLike[str]) -> None:
        """Writes the module into a folder, which is made if need be."""
        container.write_folder(Path(filepath), *self._files())

    def archive(self, filepath: str | os.PathLike[str]) -> None:
        """Writes the module as one zip file."""
        if Path(filepath).suffix != ".tcm":
            raise _SuffixError(f"The name of a module's archive must end with .tcm, which {filepath} does not")
        container.write_archive(Path(filepath), *self._files())
