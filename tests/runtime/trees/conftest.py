import pytest

from ti_runtime.compiler.cuda import map_threads


@pytest.fixture(autouse=True)
def few_idle_threads(request, monkeypatch):
    """The emulator pays for each thread of a grid, and a loop over a list takes one that fills a GPU."""
    if "emulated" in request.node.name:
        monkeypatch.setattr(map_threads, "_WALKING_BLOCKS", 5)
        monkeypatch.setattr(map_threads, "_MOST_REDUCING_BLOCKS", 5)
