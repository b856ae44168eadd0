"""Who may import whom. Imports within functions and under `if` count like any other."""

import ast
import shutil
from pathlib import Path

import pytest

import ti_runtime
from tests.layers import circle, importers, imports, is_within, out_of_order, unlisted

PACKAGE = Path(ti_runtime.__file__).parent

# Whatever is not listed must be a module, and comes after the folders.
ORDER = {
    "ti_runtime": [
        "base", "ir", "compiler", "backends", "runtime", "values", "arrays", "ad", "frontend", "graph", "aot",
        "library", "media", "drawing", "ui",
    ],
    "ti_runtime.compiler": [
        "analysis", "optimize", "lower", "transform", "trees", "tiling", "cpu cuda", "passes", "abi", "emit",
    ],
}  # fmt: skip
NAMESPACES = {
    "ti_runtime._lib",
    "ti_runtime.lang",
    "ti_runtime.simt",
    "ti_runtime.types",
}  # folders that count as modules of the root


@pytest.fixture(scope="module")
def graph():
    return imports(PACKAGE)


def test_no_modules_import_each_other_in_a_circle(graph):
    assert circle(graph) == set()


def test_a_layer_imports_only_earlier_ones(graph):
    assert out_of_order(graph, ORDER) == set()
    folders = {name.rpartition(".")[0] for name in graph}
    assert {name for name in unlisted(graph, ORDER) & folders if name.rpartition(".")[0] in ORDER} == NAMESPACES


@pytest.mark.parametrize("statement", ["from ti_runtime.values import bounds", "from .bounds import integer"])
def test_a_planted_circle_and_a_planted_upward_import_are_found(tmp_path, statement):
    copy = shutil.copytree(PACKAGE, tmp_path / "ti_runtime", ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / "values/expr.py").open("a") as file:
        file.write(f"def late():\n    {statement}\n")
    assert circle(imports(copy)) == {"ti_runtime.values.expr", "ti_runtime.values.bounds"}
    (copy / "values/upward.py").write_text("def late():\n    import ti_runtime.arrays.field\n")
    assert out_of_order(imports(copy), ORDER) == {("ti_runtime.values.upward", "ti_runtime.arrays.field")}


def test_the_cpu_and_cuda_back_ends_are_reached_only_through_the_list_of_devices(graph):
    graph = graph | imports(PACKAGE.with_name("flows"))
    for backend in ("ti_runtime.backends.cpu", "ti_runtime.backends.cuda"):
        users = {name for name, imported in graph.items() if any(is_within(each, backend) for each in imported)}
        assert {name for name in users if not is_within(name, backend)} == {"ti_runtime.backends.devices"}


def test_our_own_modules_are_imported_late_only_to_put_off_loading_what_some_programs_never_need():
    late = {
        node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
        for path in PACKAGE.rglob("*.py")
        for statement in ast.parse(path.read_text()).body
        for node in ast.walk(statement)
        if node is not statement and isinstance(node, ast.Import | ast.ImportFrom)
    }
    ours = {name for name in late if is_within(name, "ti_runtime")}
    assert {name for name in ours if not is_within(name, "ti_runtime.backends.cuda")} == {
        "ti_runtime.ad",
        "ti_runtime.aot.loader",
        "ti_runtime.aot.module",
        "ti_runtime.compiler.passes",
        "ti_runtime.compiler.passes.common",
        "ti_runtime.compiler.trees.lower",
        "ti_runtime.graph.gradients.gradient",
    }


def test_only_the_cuda_back_end_imports_cupy_and_nothing_imports_the_flows_libraries(graph):
    assert {".".join(name.split(".")[:3]) for name in importers(graph, "cupy", "cuda")} == {"ti_runtime.backends.cuda"}
    assert importers(graph, "cupy_backends", "prefect", "zarr", "xarray", "ti_flows", "taichi") == set()


def test_a_plain_program_loads_nothing_that_only_some_need(start, output_of):
    source = """
        import sys

        ti.init(arch=ti.cpu)
        x = ti.field(ti.f32, 4)

        @ti.kernel
        def count():
            for i in x:
                x[i] = i

        count()
        ours = "ad", "aot.contents", "aot.metadata", "compiler.trees.lower", "drawing", "linalg", "media", "ui"
        print(x[3], {"scipy", "PIL", *(f"ti_runtime.{name}" for name in ours)} & sys.modules.keys())
        print(ti.aot.module.Module is ti.aot.Module, ti.aot.load.__name__)
    """
    assert output_of(start(source)) == "3.0 set()\nTrue load\n"


def test_importing_and_running_on_the_cpu_loads_neither_prefect_zarr_nor_cupy(start, output_of):
    source = """
        import sys

        ti.init(arch=ti.cpu)

        @ti.kernel
        def square(x: int) -> int:
            return x * x

        print(square(7), {"prefect", "zarr", "cupy", "cuda", "ti_flows", "taichi"} & sys.modules.keys())
    """
    assert output_of(start(source)) == "49 set()\n"
