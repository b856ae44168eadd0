"""Who may import whom. Imports within functions and under `if` count like any other."""

import ast
import graphlib
import shutil
from importlib.util import resolve_name
from pathlib import Path

import pytest

import ti_runtime

PACKAGE = Path(ti_runtime.__file__).parent

# The parts of a folder, in order. A part imports only itself and earlier parts, and those in one string are
# independent of each other. Whatever is not listed must be a module, and comes after the folders.
ORDER = {
    "ti_runtime": [
        "base", "ir", "compiler", "backends", "runtime", "values", "arrays", "frontend", "graph", "aot", "library",
    ],
    "ti_runtime.compiler": ["analysis", "optimize", "lower", "cpu cuda", "abi", "emit"],
}  # fmt: skip
NAMESPACES = {"ti_runtime._lib", "ti_runtime.lang", "ti_runtime.types"}  # folders that count as modules of the root


def imports(package=PACKAGE):
    """Each module with the modules that it imports, as dotted names."""
    paths = {".".join(path.relative_to(package.parent).with_suffix("").parts): path for path in package.rglob("*.py")}
    found = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        imported = found[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                imported |= {inner if (inner := f"{source}.{alias.name}") in found else source for alias in node.names}
    return found


def circle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def place(module, folder):
    """The rank and the name of the part of `folder` that holds the module."""
    part = module.removeprefix(folder).removeprefix(".").partition(".")[0]
    for rank, parts in enumerate(ORDER[folder]):
        if part in parts.split():
            return rank, part
    is_folder = part and PACKAGE.parent.joinpath(*folder.split("."), part, "__init__.py").exists()
    assert not is_folder or f"{folder}.{part}" in NAMESPACES, f"{folder}.{part} has no place among the layers"
    return len(ORDER[folder]), ""


def is_within(module, folder):
    return f"{module}.".startswith(f"{folder}.")


def out_of_order(graph):
    wrong = set()
    for folder in ORDER:
        places = {module: place(module, folder) for module in graph if is_within(module, folder)}
        for importer, own in places.items():
            others = {module: places[module] for module in graph[importer] & places.keys()}
            wrong |= {(importer, module) for module, other in others.items() if other != own and other[0] >= own[0]}
    return wrong


@pytest.fixture(scope="module")
def graph():
    return imports()


def test_no_modules_import_each_other_in_a_circle(graph):
    assert circle(graph) == set()


def test_a_layer_imports_only_earlier_ones(graph):
    assert out_of_order(graph) == set()


@pytest.mark.parametrize("statement", ["from ti_runtime.values import bounds", "from .bounds import integer"])
def test_a_planted_circle_and_a_planted_upward_import_are_found(tmp_path, statement):
    copy = shutil.copytree(PACKAGE, tmp_path / "ti_runtime", ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / "values/expr.py").open("a") as file:
        file.write(f"def late():\n    {statement}\n")
    assert circle(imports(copy)) == {"ti_runtime.values.expr", "ti_runtime.values.bounds"}
    (copy / "values/upward.py").write_text("def late():\n    import ti_runtime.arrays.field\n")
    assert out_of_order(imports(copy)) == {("ti_runtime.values.upward", "ti_runtime.arrays.field")}


def test_the_cpu_and_cuda_back_ends_are_reached_only_through_the_list_of_devices(graph):
    graph = graph | imports(PACKAGE.with_name("flows"))
    for backend in ("ti_runtime.backends.cpu", "ti_runtime.backends.cuda"):
        users = {name for name, imported in graph.items() if any(is_within(each, backend) for each in imported)}
        assert {name for name in users if not is_within(name, backend)} == {"ti_runtime.backends.devices"}


def test_our_own_modules_are_imported_late_only_to_put_off_loading_cupy():
    late = {
        node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
        for path in PACKAGE.rglob("*.py")
        for statement in ast.parse(path.read_text()).body
        for node in ast.walk(statement)
        if node is not statement and isinstance(node, ast.Import | ast.ImportFrom)
    }
    ours = {name for name in late if is_within(name, "ti_runtime")}
    assert ours and all(is_within(name, "ti_runtime.backends.cuda") for name in ours), ours


def test_only_the_cuda_back_end_imports_cupy_and_nothing_imports_the_flows_libraries(graph):
    def importers(*libraries):
        return {name for name, imported in graph.items() if {each.split(".")[0] for each in imported} & {*libraries}}

    assert {".".join(name.split(".")[:3]) for name in importers("cupy", "cuda")} == {"ti_runtime.backends.cuda"}
    assert importers("cupy_backends", "prefect", "zarr", "xarray", "ti_flows", "taichi") == set()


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
