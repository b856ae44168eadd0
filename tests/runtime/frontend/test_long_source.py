"""Generated source, which is longer or deeper than Python lets a compiler recurse."""

import runpy

import numpy as np
import pytest

HEAD = "import ti_runtime as ti\n@ti.kernel\ndef run(x: ti.types.ndarray(ti.i32, 1)):\n    for i in x:\n"


@pytest.fixture
def kernel_of(tmp_path):
    def load(lines):
        path = tmp_path / "generated.py"
        path.write_text(HEAD + "".join(f"        {line}\n" for line in lines))
        return runpy.run_path(str(path))["run"]

    return load


def result(kernel, x):
    x = np.array(x, np.int32)
    kernel(x)
    return x.tolist()


@pytest.mark.parametrize("length", [32, 33, 400])
def test_only_the_first_true_arm_of_a_long_chain_runs(arch, kernel_of, length):
    arms = [f"elif x[i] <= {k}: x[i] = {k * k} - 5" for k in range(1, length)]
    kernel = kernel_of(["if x[i] < 0: continue", *arms, "else: x[i] = 7", "x[i] += 1"])
    assert result(kernel, range(-1, length + 1)) == [-1, -3, *(k * k - 4 for k in range(1, length)), 8]


def test_a_long_static_chain_picks_its_arm(cpu, kernel_of):
    kernel = kernel_of(["if ti.static(False): pass", *(f"elif ti.static({k} > 390): x[i] = {k}" for k in range(400))])
    assert result(kernel, [0]) == [391]


def test_long_boolean_chains_stop_at_the_operand_that_decides(arch, kernel_of):
    kernel = kernel_of(["n = 0", "x[i] = " + " or ".join(["(n := n + 1) == x[i]"] * 300), "x[i] += 10 * n"])
    assert result(kernel, [1, 150, 151, 300, 301]) == [11, 1501, 1511, 3001, 3000]


def test_a_long_chain_of_comparisons_and_a_long_assert_compile(cpu, kernel_of):
    lines = ["assert " + " + ".join(["i"] * 600) + " >= 0", "x[i] = x[i] < " + " < ".join(map(str, range(300)))]
    assert result(kernel_of(lines), [-1, 0]) == [1, 0]
