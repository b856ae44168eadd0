import pytest

from ti_runtime.backends.cpu.compiler import HostCompiler, _processor


@pytest.fixture
def sources(monkeypatch, seed):
    """All that is compiled. For a third of the seeds it is compiled without AVX-512, and so has narrower vectors."""
    found, compile_source, flags = [], HostCompiler.compile, HostCompiler._flags

    def noted(compiler, source):
        found.append(source)
        return compile_source(compiler, source)

    monkeypatch.setattr(HostCompiler, "compile", noted)
    if seed % 3 == 1 and "avx512f" in _processor():
        narrow = {"-march=native": "-march=haswell"}
        monkeypatch.setattr(HostCompiler, "_flags", lambda *args: [narrow.get(each, each) for each in flags(*args)])
    return found
