import pytest

import ti_runtime as ti


@pytest.fixture(autouse=True)
def program():
    ti.init(arch=ti.cpu)
    yield
    ti.reset()
