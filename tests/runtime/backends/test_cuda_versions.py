"""Drivers, cards and packages that do not fit each other. Only the driver and nvidia-smi are imitations."""

import importlib.metadata
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import ti_runtime as ti
from tests.runtime.conftest import HAS_NVRTC
from ti_runtime.backends.cache import DiskCache
from ti_runtime.base.options import Options

ROOT = Path(__file__).parents[3]
DRIVER = """
#include <stdlib.h>
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetUuid(char* uuid, int device) { for (int k = 0; k < 16; k++) uuid[k] = k * (2 - device); return 0; }
int cuDriverGetVersion(int* version) { *version = atoi(getenv("DRIVER")); return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
    int card = atoi(getenv("CARD"));
    *value = attribute == 75 ? card / 10 : card % 10;
    return 0;
}
"""
INIT = """
import sys
{prepare}
try:
    ti.init(arch=ti.cuda, enable_fallback=False)
except RuntimeError as error:
    print(error)
"""
WITHOUT_CUPY = "sys.modules['cupy'] = None"
# As when another package has brought cuda-bindings 12.
ONLY_CUPY_IS_NEW = "import cuda.bindings; cuda.bindings.__version__ = '12.9.0'"

needs_cuda_13 = pytest.mark.skipif(
    not HAS_NVRTC or not importlib.metadata.version("cuda-bindings").startswith("13."), reason="needs the extra cuda13"
)


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return str(folder)


@pytest.mark.parametrize(
    ("driver", "card", "prepare", "cause", "cure"),
    [
        (11080, 80, "", "only CUDA 11.8", "update it"),
        (12040, 80, WITHOUT_CUPY, "missing", "the extra cuda12"),
        (13000, 70, WITHOUT_CUPY, "missing", "the extra cuda12"),
        (13000, 75, WITHOUT_CUPY, "missing", "the extra cuda13"),
        pytest.param(12040, 80, "", "only CUDA 12.4", "the extra cuda12", marks=needs_cuda_13),
        pytest.param(12040, 80, ONLY_CUPY_IS_NEW, "CuPy is for a newer CUDA", "the extra cuda12", marks=needs_cuda_13),
    ],
)
def test_a_misfit_names_its_cause_and_its_cure(driver_folder, start, output_of, driver, card, prepare, cause, cure):
    machine = {"LD_LIBRARY_PATH": driver_folder, "DRIVER": str(driver), "CARD": str(card)}
    message = output_of(start(INIT.format(prepare=prepare), **machine))
    assert cause in message and cure in message


def test_a_gpu_is_found_by_the_name_that_nvidia_smi_gives_it(driver_folder, start, output_of):
    source = """
        from ti_runtime.backends.cuda import ordinal_of_uuid

        print(ordinal_of_uuid("GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"))
        print(ordinal_of_uuid("GPU-00020406-080a-0c0e-1012-1416181a1c1e"))
        try:
            ordinal_of_uuid("GPU-other")
        except ti.TaichiRuntimeError as error:
            print(error)
    """
    assert output_of(start(source, LD_LIBRARY_PATH=driver_folder)).startswith("1\n0\nCUDA does not show GPU-other.")


@needs_cuda_13
def test_an_nvrtc_that_is_too_new_for_the_card_names_the_other_extra(tmp_path):
    from ti_runtime.backends.cuda.compiler import CudaCompiler

    with pytest.raises(ti.TaichiCompilationError, match=r"sm_75 and up, not for sm_70.*the extra cuda12"):
        CudaCompiler(Options(compute_capability=70), DiskCache(tmp_path, 1 << 20)).compile("")


def test_an_error_of_nvrtc_is_quoted(cuda_compiler):
    with pytest.raises(ti.TaichiCompilationError, match=r'kernels.cu\(1\): error: identifier "absent" is undefined'):
        cuda_compiler.compile("__global__ void f() { absent(); }")


@pytest.fixture
def setup(tmp_path):
    """Runs scripts/setup on an imitated machine, and gives the commands that it gave to pip."""
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/setup", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / name)
    programs = tmp_path / ".venv/bin"
    programs.mkdir(parents=True)

    def setup(driver, cards, *extras):
        smi = f'if [ $# = 0 ]; then echo "| CUDA Version: {driver} |"; else printf "%s\\n" {cards}; fi'
        for name, body in {"nvidia-smi": smi, "python": 'echo "$*"', "pip": "", "c++": ""}.items():
            (programs / name).write_text(f"#!/bin/sh\n{body}\n")
            (programs / name).chmod(0o755)
        env = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            [tmp_path / "scripts/setup", *extras], env=env, capture_output=True, text=True, check=True
        )
        return [line for line in done.stderr.splitlines() if line.startswith("-m pip")]

    return setup


@pytest.mark.parametrize(
    ("driver", "cards", "extra"),
    [("13.0", "7.0", 12), ("13.0", "9.0 6.1", 12), ("13.0", "7.5", 13), ("13.0", "12.0", 13), ("12.4", "9.0", 12)],
)
def test_setup_chooses_the_extra_that_suits_the_driver_and_every_card(setup, driver, cards, extra):
    (command,) = setup(driver, cards)
    assert command.endswith(f"[cuda{extra}]")
    assert setup(driver, cards) == []


def test_setup_removes_the_cupy_of_the_other_extra_and_lets_the_caller_choose(setup, tmp_path):
    (tmp_path / ".venv/lib/python3.11/site-packages/cupy_cuda13x-14.0.0.dist-info").mkdir(parents=True)
    removal, installation = setup("13.0", "9.0", "cuda12")
    assert "uninstall" in removal and "cupy-cuda13x" in removal
    assert installation.endswith("[cuda12]")


def test_setup_keeps_cuda_12_for_the_older_nodes_that_may_share_it(setup, tmp_path):
    (tmp_path / ".venv/lib/python3.11/site-packages/cupy_cuda12x-14.0.0.dist-info").mkdir(parents=True)
    (command,) = setup("13.0", "9.0")
    assert command.endswith("[cuda12]")
