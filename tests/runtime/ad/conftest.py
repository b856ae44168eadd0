import pytest

import ti_runtime as ti


@pytest.fixture
def wide(own_cache):
    """A program on the CPU whose floats are f64."""
    ti.init(arch=ti.cpu, default_fp=ti.f64)
    yield
    ti.reset()


@pytest.fixture
def wide_arch(arch):
    ti.init(arch=arch, default_fp=ti.f64, enable_fallback=False)
