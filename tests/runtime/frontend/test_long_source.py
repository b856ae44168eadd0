"""Generated source, which is longer or deeper than Python lets a compiler recurse."""

import inspect
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.runtime.view import ArrayType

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


@pytest.mark.parametrize(
    "expression",
    ["".join(f"{k} if i == {k} else " for k in range(500)) + "0", "1 + i * (" * 190 + "1" + ")" * 190],
    ids=["conditionals", "brackets"],
)
def test_an_expression_that_is_too_deep_is_refused_by_the_kernels_name(cpu, kernel_of, expression):
    with pytest.raises(ti.TaichiCompilationError, match="Kernel run is nested too deeply"):
        result(kernel_of([f"x[i] = {expression}"]), [0])


def test_deep_calls_and_conditionals_compile_and_leave_the_recursion_limit_as_it_was(cpu, kernel_of):
    limit, choices = sys.getrecursionlimit(), "".join(f"{k * k} if x[i] == {k} else " for k in range(250))
    kernel = kernel_of(["x[i] = " + "ti.max(i, " * 190 + "x[i]" + ")" * 190, f"x[i] = {choices}-1"])
    assert result(kernel, [249, 0, 250]) == [249**2, 1, -1]
    assert sys.getrecursionlimit() == limit


def test_what_is_too_deep_for_the_passes_is_refused_and_compiles_with_a_higher_limit(cpu, kernel_of, monkeypatch):
    monkeypatch.setattr("ti_runtime.base.errors._OWN_FRAMES", 0)
    kernel = kernel_of([*(" " * k + f"if x[i] > {k}:" for k in range(90)), " " * 90 + "x[i] = 1"])
    kernel.instance((ArrayType(ti.i32, 1),), [None])
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        with pytest.raises(ti.TaichiCompilationError, match="nested too deeply"):
            result(kernel, [0])
    finally:
        sys.setrecursionlimit(limit)
    assert result(kernel, [89, 90]) == [89, 1]


def test_a_kernel_may_read_a_long_linked_list_through_a_long_chain_of_functions(cpu):
    head, last = None, lambda node: node.value
    for value in range(1000):
        head = SimpleNamespace(value=value, next=head)
    for _ in range(500):
        last = (lambda inner: lambda node: inner(node.next))(last)

    @ti.kernel
    def middle() -> int:
        return ti.static(last(head))

    assert middle() == 499
