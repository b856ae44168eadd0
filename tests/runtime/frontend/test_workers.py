"""Kernels reach other processes as plain functions do: by name if they can be imported there, and else by value."""

import copy
import pickle
import warnings

import cloudpickle
import pytest

import ti_runtime as ti

SCRIPT = """
import numpy as np

OFFSET, wide = 100, ti.i64


@ti.real_func
def factorial(n: int) -> int:
    return 1 if n < 2 else n * factorial(n - 1)


@ti.dataclass
class Pair:
    sides: ti.math.uvec2

    @ti.func
    def area(self):
        return self.sides.x * self.sides.y


@ti.kernel
def mix(x: ti.types.ndarray(ti.i64, ndim=1), pair: Pair):
    for i in x:
        large: wide = 1 << 30
        x[i] = large * 8 + factorial(i + 3) + pair.area() + OFFSET


@ti.data_oriented
class Model:
    def __init__(self, rate):
        self.rate = rate

    @ti.func
    def scaled(self, n):
        return n * self.rate

    @ti.kernel
    def advance(self, n: int) -> int:
        return self.scaled(n)


def work(model):
    ti.init(arch=ti.cpu)
    mix(x := np.zeros(2, np.int64), Pair([2, 5]))
    return [*x.tolist(), model.advance(7)]


if __name__ == "__main__":
    work(Model(1))  # what was compiled here stays here
"""
POOLS = {
    "spawn": """
    import concurrent.futures, multiprocessing
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(work, Model(3)).result(), pool.submit(Model(2).advance, 4).result())
    """,
    "loky": """
    import loky
    with loky.ProcessPoolExecutor(1) as pool:
        print(pool.submit(work, Model(3)).result(), pool.submit(Model(2).advance, 4).result())
    """,
    "dask": """
    import subprocess, sys
    from distributed.protocol.pickle import dumps
    worker = "import pickle, sys; print(*(f(x) for f, x in pickle.load(sys.stdin.buffer)))"
    subprocess.run([sys.executable, "-c", worker], input=dumps([(work, Model(3)), (Model(2).advance, 4)]), check=True)
    """,
}


@pytest.mark.parametrize("pool", POOLS)
def test_kernels_of_a_script_run_in_a_worker(start, output_of, pool):
    assert output_of(start(SCRIPT + POOLS[pool])) == f"{[2**33 + 6 + 110, 2**33 + 24 + 110, 21]} 8\n"


@pytest.fixture
def importable(monkeypatch, tmp_path):
    (tmp_path / "doubling.py").write_text("import ti_runtime as ti\n@ti.kernel\ndef run(n: int) -> int: return 2 * n\n")
    monkeypatch.syspath_prepend(tmp_path)
    return __import__("doubling").run


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_kernel_that_can_be_imported_goes_by_name(cpu, importable, protocol):
    assert importable(2) == 4
    for pickler in (pickle, cloudpickle):
        assert pickle.loads(pickler.dumps(importable, protocol)) is importable
    assert copy.deepcopy(importable) is copy.copy(importable) is importable


def test_a_local_kernel_goes_by_value_and_its_errors_still_show_its_lines(cpu):
    step = 5

    @ti.kernel
    def advance(n: int, fails: ti.template()) -> int:
        ti.static_assert(not fails, "as asked")
        return n + step

    with pytest.raises((AttributeError, pickle.PicklingError), match="local object"):
        pickle.dumps(advance)
    arrived = pickle.loads(cloudpickle.dumps(pickle.loads(cloudpickle.dumps(advance))))
    step = 6
    with warnings.catch_warnings(action="error"):
        assert (arrived(1, False), advance(1, False)) == (6, 7)
    with pytest.raises(ti.TaichiCompilationError, match=r"ti.static_assert\(not fails"):
        arrived(1, True)


@pytest.mark.parametrize("make", [lambda: ti.field(int, 1), lambda: ti.Texture(ti.Format.r8, (1,))])
def test_device_memory_is_refused_by_the_sender(cpu, make):
    array = make()

    @ti.kernel
    def size() -> int:
        return array.shape[0]

    with pytest.raises(TypeError, match="device memory"):
        cloudpickle.dumps(size)
