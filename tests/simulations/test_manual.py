"""Runs the commands of the pages on simulations, pictures and hand-written CUDA. A block with a title is a file."""

import importlib.util
import re
import shlex
from pathlib import Path

import pytest
import ti_flows
from ti_flows.cli import main

from ti_runtime import tooling

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def follow(page):
        text = (DOCS / page).read_text()
        for name, code in re.findall(r'^```\w+ title="(.*?)"\n(.*?)^```', text, re.MULTILINE | re.DOTALL):
            Path(name).write_text(code)
        for line in re.findall(r"^ti-flows (.*)", text, re.MULTILINE):
            assert main(shlex.split(line)) == 0, line

    return follow


@pytest.mark.parametrize(("page", "picture"), [("simulations.md", "dam_break.png"), ("pictures.md", "growth.gif")])
def test_the_commands_end_in_a_picture(follow, page, picture):
    follow(page)
    assert Path(picture).stat().st_size > 10_000


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy")
def test_a_job_of_hand_written_cuda_is_saved_anywhere_and_refused_on_the_cpu(follow, capsys):
    follow("cuda-kernels.md")
    assert Path("histogram.tcm").exists()
    assert main(["run", "histogram.yaml", "arch=cpu", "--local"]) == 2
    assert "count is hand-written CUDA C++" in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.skipif(not tooling.cuda_available(), reason="needs a GPU")
@pytest.mark.parametrize("kernels", ["histogram.py", "histogram.tcm"])
def test_a_job_of_hand_written_cuda_runs(follow, kernels):
    follow("cuda-kernels.md")
    bins = ti_flows.open(ti_flows.run("histogram.yaml", {"kernels": kernels}, local=True).output).bins[-1]
    assert bins[7] == bins.sum() == 3_000_000
