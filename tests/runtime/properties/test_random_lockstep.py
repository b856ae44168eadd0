"""Points that run side by side in vectors, and searches that queue their finds, give the bits of plain loops."""

import random
import textwrap

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.properties import kernel_programs
from tests.runtime.properties.seeds import load, seeds
from tests.runtime.properties.test_random_kernels import check_against_python
from tests.runtime.properties.test_random_vector_loops import check_loops, unspecialised
from ti_runtime.base.options import Options
from ti_runtime.compiler.cpu import lockstep
from ti_runtime.compiler.cuda import sift
from ti_runtime.runtime.launcher import Launcher


@pytest.fixture
def wherever_possible(monkeypatch):
    monkeypatch.setattr(lockstep, "is_wide_enough", lambda task: True)
    monkeypatch.setattr(lockstep, "has_dear_loops", lambda loop, options: lockstep.is_possible(loop))


def has_lanes(sources):
    return any("for (i64 first = " in source for source in sources)


@pytest.mark.parametrize("seed", seeds(quick=range(3)))
def test_a_random_kernel_in_lockstep_gives_the_same_bits_as_python(
    cpu, seed, sources, wherever_possible, tmp_path, monkeypatch
):
    floats = seed % 2 == 1
    ti.init(arch=cpu, fast_math=not floats)
    monkeypatch.setattr(kernel_programs, "FLOATS", ["f32", "f64"])
    program = kernel_programs.Program(seed, floats)
    program.source = program.source.replace("ti.loop_config(serialize=True)", "pass")
    check_against_python(program, tmp_path)
    assert has_lanes(sources)


@pytest.mark.parametrize("seed", seeds(quick=range(2)))
def test_random_vector_loops_in_lockstep_give_what_python_does(
    cpu, seed, sources, wherever_possible, tmp_path, monkeypatch
):
    ti.init(arch=cpu, fast_math=seed % 5 != 4)
    if seed % 4 == 1:  # shapes and strides are then read at run time
        monkeypatch.setattr(Launcher, "plan", unspecialised)
    check_loops(random.Random(seed), tmp_path)
    assert has_lanes(sources)


def search_source(rng):
    """Sums over the neighbours of each point, in three lists. In some, the effects cannot wait for the search's end."""
    other = rng.choice(["slot", "slot", "slot", "order[slot]"])
    near = rng.choice(["(x[i] - x[j]).norm() < 0.4", "not r.norm() > 0.9", "r.dot(r) <= reach", "abs(r[0]) < shift"])
    near = rng.choice([near, near, f"i != j and {near}", f"{near} and order[j] % 3", f"count < 9 and {near}"])
    effects = ["total += r * (k + shift)", "count += 1", "last[i] = j", "out[i] += x[j] * 0.5", "total *= 0.9"]
    effects += ["last[i] = last[i] * 3 + slot + first", "if j % 7 == 0:\n    break", "reach *= 0.99"]
    body = "\n".join(rng.sample(effects[:6], 2) + rng.sample(effects, 1))
    tests = [f"if {near}:\n{textwrap.indent(body, '    ')}", f"if not ({near}):\n    continue\n{body}"]
    return f"""
@ti.kernel
def search(x: Points, out: Points, ends: Ints, order: Ints, last: Ints):
    for i in x:
        total, count, reach = 0 * x[i], 0, 0.3
        for k in range(3):
            cell = (i + 5 * k) % (ends.shape[0] - 1)
            first, shift = ends[cell], x[cell][0]
            for slot in range(first, ends[cell + 1]):
                j = {other}
                r = x[i] - x[j]
{textwrap.indent(rng.choice(tests), " " * 16)}
        out[i] += total + count
"""


@pytest.mark.parametrize("seed", seeds(quick=range(2)))
def test_a_random_search_has_the_bits_of_its_plain_loops(arch, seed, sources, tmp_path, monkeypatch):
    monkeypatch.setattr(sift, "_LEAST_WEIGHT", 0)
    rng, numbers, count = random.Random(seed), np.random.default_rng(seed), 400
    for number in range(3):
        width, dtype = rng.choice([2, 3, 3, 4]), rng.choice([ti.f32, ti.f32, ti.f64])
        x, order = numbers.random((count, width)).astype(dtype.numpy), numbers.permutation(count).astype(np.int32)
        ends = np.array(
            [0, 0, 1, 17, 33, *sorted(numbers.integers(33, 90, 5)), count], np.int32
        )  # the last fills a queue
        types = f"Points, Ints = ti.types.ndarray(ti.types.vector({width}, ti.{dtype}), 1), ti.types.ndarray(ti.i32, 1)"
        source, results = types + search_source(rng), []
        for choices in {"sift", "squares", "lockstep"}, set():
            ti.init(arch=arch, enable_fallback=False, default_fp=dtype)
            monkeypatch.setattr(Options, "runs", lambda options, name, left_out=choices: name not in left_out)
            out, last = np.zeros_like(x), np.zeros_like(order)
            load(source, tmp_path / f"search{number}.py")["search"](x, out, ends, order, last)
            results.append((out.tobytes(), last.tolist()))
        assert results[0] == results[1], source
    assert seed > 1 or arch != ti.cpu or any("ti_enqueue(l" in source for source in sources)
