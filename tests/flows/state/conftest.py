import gc

import pytest

import ti_runtime as ti


@pytest.fixture(autouse=True)
def program():
    ti.init(arch=ti.cpu)
    gc.freeze()  # A second load collects garbage, which is slow among all that the other tests have imported.
    yield
    gc.unfreeze()
    ti.reset()
