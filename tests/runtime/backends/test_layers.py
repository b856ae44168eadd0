"""Who may import whom."""

import ast
from pathlib import Path

import ti_runtime

PACKAGE = Path(ti_runtime.__file__).parent
LAYERS = [
    *["base", "ir", "compiler", "backends", "runtime", "values", "frontend", "graph", "aot", "library"],
    "lang",
]


def imports():
    """(importer, imported) as dotted names, for the imports within functions too."""
    for path in sorted(PACKAGE.rglob("*.py")):
        importer = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((importer, prefix + alias.name) for alias in node.names)


def rank(module):
    """The other modules at the top are facades, which come last."""
    layer = [*module.split("."), "__init__"][1]
    layer = "values" if layer == "arrays" else layer  # `Matrix.field` and its kin make arrays.
    assert layer in LAYERS or not (PACKAGE / layer).is_dir(), f"{layer} has no place among the layers"
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS)


def test_a_layer_imports_only_earlier_ones():
    ours = [(importer, imported) for importer, imported in imports() if imported.split(".")[0] == "ti_runtime"]
    assert len(ours) > 100
    assert [(importer, imported) for importer, imported in ours if rank(imported) > rank(importer)] == []


def test_only_the_cuda_back_end_imports_cupy_and_nothing_imports_the_flows_libraries():
    def importers(*libraries):
        return {importer for importer, imported in imports() if imported.split(".")[0] in libraries}

    assert {name.rpartition(".")[0] for name in importers("cupy", "cuda")} == {"ti_runtime.backends.cuda"}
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
