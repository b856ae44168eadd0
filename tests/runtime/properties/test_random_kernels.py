"""Random kernels give the same bits as plain Python on the same source."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.properties.kernel_model import FLOATS, evaluate, numpy_type
from tests.runtime.properties.kernel_programs import INPUTS, ROWS, Program, awkward_number
from tests.runtime.properties.seeds import load, seeds


def random_input(rng, dtype):
    data = np.array([[awkward_number(rng, dtype) for _ in range(INPUTS)] for _ in range(ROWS)], numpy_type(dtype))
    if dtype in FLOATS:
        data[:4, 0] = np.nan, np.inf, -np.inf, np.finfo(data.dtype).smallest_subnormal
    return data


@pytest.mark.parametrize("seed", seeds(quick=range(6)))
def test_a_random_kernel_gives_the_same_bits_as_python(arch, seed, tmp_path):
    floats = seed % 2 == 1  # fast_math may change how floats round, so those kernels go without
    ti.init(arch=arch, enable_fallback=False, fast_math=not floats, advanced_optimization=seed % 7 != 6)
    check_against_python(Program(seed, floats), tmp_path)


def check_against_python(program, tmp_path):
    inputs = [random_input(program.rng, dtype) for dtype in program.inputs]
    scalars = [awkward_number(program.rng, dtype) for dtype in program.scalars.values()]
    expected, actual = ([np.zeros((ROWS, program.columns), kind) for kind in (np.int64, np.float64)] for _ in range(2))
    evaluate(program.source, *expected, *inputs, *scalars)
    load(program.source, tmp_path / "kernel.py")["kernel"](*actual, *inputs, *scalars)
    assert expected[0].any()
    for ours, pythons in zip(actual, expected, strict=True):
        wrong = np.argwhere((ours != pythons) & ((ours == ours) | (pythons == pythons)))
        found = {int(column): (int(row), ours[row, column], pythons[row, column]) for row, column in wrong}
        assert not found, f"Column: (row, ours, Python's): {found}\n{program.source}"
