from pathlib import Path

import pytest
import ti_flows
from ti_flows.cli import main

NAMES = [
    "basin",
    "binder",
    "cavity",
    "dam_break",
    "gray_scott",
    "heat",
    "inversion",
    "ising",
    "nbody",
    "plate",
    "taylor_green",
    "turbulence",
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_listed_simulation_is_copied_as_a_job_that_names_its_own_kernels(capsys):
    assert main(["new"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == NAMES
    for name in NAMES:
        assert main(["new", name, "my lab/jobs"]) == 0
        assert f"ti-flows run 'my lab/jobs/{name}.yaml'" in capsys.readouterr().out
        kernels = Path(ti_flows.load(f"my lab/jobs/{name}.yaml").kernels)
        assert kernels.samefile(f"my lab/jobs/{name}.py")


def test_a_refusal_writes_nothing(capsys):
    Path("heat.py").write_text("mine")
    for arguments, cause in (
        (["heat"], "heat.py already exists"),
        (["taylor-green"], "Did you mean 'taylor_green'?"),
        (["../cli/new"], "no simulation named"),
        (["ising", "heat.py"], "Cannot write into heat.py"),
    ):
        assert main(["new", *arguments]) == 2
        assert cause in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"heat.py": "mine"}
