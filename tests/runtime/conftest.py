"""Fixtures for the runtime's tests, which need neither Prefect nor Zarr."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import ti_runtime as ti
from tests.runtime.emulator.backend import emulate_cuda
from ti_runtime import tooling
from ti_runtime.backends.cache import DiskCache
from ti_runtime.base.options import Options
from ti_runtime.runtime.launcher import Launcher

HAS_GPU = tooling.cuda_available()
HAS_NVRTC = importlib.util.find_spec("cupy") is not None
assert HAS_NVRTC or not os.environ.get("CI"), "CI must compile the generated CUDA, which needs CuPy"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
EMULATED_FOLDERS = [Path(__file__).with_name(name) for name in ("compiler", "properties", "trees")]


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernel-cache")


@pytest.fixture(autouse=True)
def own_cache(kernel_cache, monkeypatch):
    monkeypatch.setenv("TI_OFFLINE_CACHE_FILE_PATH", str(kernel_cache))


@pytest.fixture(autouse=True)
def old_driver(monkeypatch):
    """With TI_TEST_OLD_DRIVER=1 the host steps through graphs, as it does before CUDA 12.4."""
    if HAS_GPU and os.environ.get("TI_TEST_OLD_DRIVER"):
        monkeypatch.setattr("ti_runtime.backends.cuda.replay.CONDITIONAL_DRIVER", 1 << 30)


@pytest.fixture
def cuda_compiler(kernel_cache):
    """NVRTC for sm_90. It needs no GPU."""
    if not HAS_NVRTC:
        pytest.skip("needs CuPy")
    from ti_runtime.backends.cuda.compiler import CudaCompiler

    return CudaCompiler(Options(compute_capability=90, portable=True), DiskCache(kernel_cache, 1 << 30))


@pytest.fixture
def also_nvrtc(request, monkeypatch):
    """Without a GPU, whatever the test compiles for the CPU is also compiled for CUDA."""
    if HAS_GPU or not HAS_NVRTC:
        return
    compiler, original = request.getfixturevalue("cuda_compiler"), Launcher.compile

    def compile_both(self, facts):
        if source := self.assemble(facts, compiler.dialect).build.source:
            compiler.compile(source)
        return original(self, facts)

    monkeypatch.setattr(Launcher, "compile", compile_both)


def pytest_generate_tests(metafunc):
    """The tests of some folders also run on the emulator. With TI_TEST_EMULATOR=1, all that use a GPU do."""
    gpus = [pytest.param("cuda", marks=needs_gpu)]
    if os.environ.get("TI_TEST_EMULATOR") or any(map(metafunc.definition.path.is_relative_to, EMULATED_FOLDERS)):
        gpus.append("emulated")
    for fixture, devices in ("arch", ["cpu", *gpus]), ("cuda", gpus):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, devices, indirect=True)


@pytest.fixture
def emulator(own_cache, monkeypatch):
    """Starts a program on the emulator, for which `ti.cuda` stands during the test."""
    emulate_cuda(monkeypatch)
    ti.init(arch=ti.cuda, enable_fallback=False)
    yield ti.cuda
    ti.reset()


def _program_on(request):
    if request.param == "emulated":
        yield request.getfixturevalue("emulator")
        return
    request.getfixturevalue("also_nvrtc")
    chosen = getattr(ti, request.param)
    ti.init(arch=chosen, enable_fallback=False)
    yield chosen
    ti.reset()


@pytest.fixture
def arch(request, own_cache):
    """Starts a program on each arch in turn. For other options, call `ti.init(arch=arch, ...)` again."""
    yield from _program_on(request)


@pytest.fixture
def cpu(own_cache):
    """For what does not depend on the arch."""
    ti.init(arch=ti.cpu)
    yield ti.cpu
    ti.reset()


@pytest.fixture
def cuda(request, own_cache):
    yield from _program_on(request)


@pytest.fixture
def start(tmp_path):
    """Starts a program in a process of its own, with `ti` imported."""
    started = []

    def start(source, **environment):
        script = tmp_path / f"program{len(started)}.py"
        script.write_text("import ti_runtime as ti\n" + textwrap.dedent(source))
        path = os.pathsep.join(filter(None, [str(Path(ti.__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        env = os.environ | {"PYTHONPATH": path} | environment
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, script], env=env, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def output_of():
    def output_of(process):
        output, errors = process.communicate(timeout=240)
        assert process.returncode == 0, errors
        return output

    return output_of
