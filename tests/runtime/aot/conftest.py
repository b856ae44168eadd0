import pytest

from tests.runtime.conftest import HAS_GPU, HAS_NVRTC
from ti_runtime.aot.library import Library
from ti_runtime.runtime.config import Arch


@pytest.fixture
def also_nvrtc(request, monkeypatch):
    """Here it is what goes into a module that is also compiled for CUDA."""
    if HAS_GPU or not HAS_NVRTC:
        return
    compiler, original = request.getfixturevalue("cuda_compiler"), Library._compiled

    def compile_both(self, instance):
        if hasattr(instance.code, "body"):
            original(Library(self._program, Arch.cuda, compiler), instance)
        return original(self, instance)

    monkeypatch.setattr(Library, "_compiled", compile_both)
