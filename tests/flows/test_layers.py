"""Who may import whom. Late imports keep start-up quick, and must point downwards like any other."""

import shutil
import subprocess
import sys

import pytest

from tests.flows.helpers import ROOT
from tests.layers import circle, importers, imports, is_within, out_of_order, unlisted

PACKAGE = ROOT / "scripts/importable/ti_flows"
ORDER = {
    "ti_flows": [
        "messages locks cards", "markdown store", "pins state",
        "stepping", "job gpus ensembles", "results progress", "errors", "stages",
        "batch", "pipelines plot export", "orchestration", "launch tasks", "api", "cli", "__main__",
    ],
    "ti_flows.store": ["errors", "format", "backends", "reading", "writing"],
}  # fmt: skip


@pytest.fixture(scope="module")
def graph():
    return imports(PACKAGE)


def test_no_modules_import_each_other_in_a_circle(graph):
    assert circle(graph) == set()


def test_each_part_has_a_layer_and_imports_only_earlier_ones(graph):
    assert unlisted(graph, ORDER) == set()
    assert out_of_order(graph, ORDER) == set()


def test_a_planted_late_import_is_found_inside_the_store(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "ti_flows", ignore=shutil.ignore_patterns("__pycache__"))
    with (copy / "store/backends/lease.py").open("a") as file:
        file.write("def late():\n    from ti_flows.store.reading.heads import head_of\n")
    planted = ("ti_flows.store.backends.lease", "ti_flows.store.reading.heads")
    assert out_of_order(imports(copy), ORDER) == {planted}
    assert circle(imports(copy)) >= {*planted}


@pytest.mark.parametrize(
    ("library", "home"),
    [
        ("prefect", "orchestration"),
        ("distributed", "batch.cluster"),
        ("zarr", "store.reading"),
        ("obstore", "store.backends"),
        ("botocore", "store.backends"),
    ],
)
def test_a_library_is_used_in_one_place(graph, library, home):
    users = importers(graph, library)
    assert users and all(is_within(name, f"ti_flows.{home}") for name in users), users


def test_loading_a_job_and_showing_help_load_no_heavy_library(folder):
    code = (
        "import sys, contextlib, ti_flows.cli; ti_flows.load('heat.yaml')\n"
        "with contextlib.suppress(SystemExit): ti_flows.cli.main(['--help'])\n"
        "print({'prefect', 'zarr', 'xarray', 'obstore', 'matplotlib', 'ti_runtime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\nset()\n")
