import pytest

from tests.runtime.conftest import HAS_GPU, HAS_NVRTC
from ti_runtime.aot.library import Library
from ti_runtime.runtime.config import Arch


@pytest.fixture
def also_nvrtc(request, monkeypatch):
    """Here it is what goes into a module that is also compiled for CUDA."""
    if HAS_GPU or not HAS_NVRTC:
        return
    compiler, original = request.getfixturevalue("cuda_compiler"), Library.compiled

    def compile_both(self, code, environment):
        if hasattr(code, "body"):
            original(Library(self._program, Arch.cuda, compiler), code, environment)
        return original(self, code, environment)

    monkeypatch.setattr(Library, "compiled", compile_both)
