import pytest
from ti_flows.ensembles import batched

from tests.flows.ensembles.walkers import JOB, KERNELS
from tests.flows.stepping.model import needs_gpu
from tests.runtime.emulator.backend import emulate_cuda
from ti_runtime import tooling


@pytest.fixture(autouse=True)
def walk(folder):
    folder.write("walk.py", KERNELS)
    folder.write("walk.yaml", JOB)


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=needs_gpu)])
def arch(request, monkeypatch):
    if request.param == "emulated":
        emulate_cuda(monkeypatch)
        monkeypatch.setattr(tooling, "why_no_cuda", lambda: None)
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture
def small_groups(monkeypatch):
    """Of four or five members of the walk."""
    monkeypatch.setattr(batched, "GROUP_BYTES", {"cpu": 9000, "cuda": 9000})
