"""Rows whose indices wrap around, are clamped or are tested give what NumPy does, wherever the compiler cuts them."""

import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.properties.seeds import load, seeds

ROWS = 40
# Each in a kernel and in NumPy, for an index `x` and a size `n`. A test may fail at any place.
EDGES = [
    ("({x}) % {n}", lambda x, n: x % n),
    ("({x} + {n}) % {n}", lambda x, n: x % n),
    ("({x} + 2 * {n}) % {n}", lambda x, n: x % n),
    ("ti.max(0, ti.min({n} - 1, {x}))", lambda x, n: np.clip(x, 0, n - 1)),
    ("ti.min(ti.max({x}, 3), {n} - 2) % {n}", lambda x, n: np.minimum(np.maximum(x, 3), n - 2) % n),
    ("({x} if 0 <= {x} < {n} else 0)", lambda x, n: np.where((x >= 0) & (x < n), x, 0)),
    ("({x} if 2 < {x} <= {n} - 1 else 0)", lambda x, n: np.where((x > 2) & (x <= n - 1), x, 0)),
    ("(0 if {x} <= 1 or {x} >= {n} else {x})", lambda x, n: np.where((x <= 1) | (x >= n), 0, x)),
    ("(0 if {x} < 4 or {x} > {n} - 1 else {x})", lambda x, n: np.where((x < 4) | (x > n - 1), 0, x)),
    ("(0 if {x} == 5 or {x} == {n} // 2 else ({x}) % {n})", lambda x, n: np.where((x == 5) | (x == n // 2), 0, x % n)),
    ("(({x}) & 31) % {n}", lambda x, n: (x & 31) % n),
]


def random_term(rng, width):
    """The source of a neighbour's column, and a function of the run's numbers that gives it for all columns."""
    (code, rule), constant = rng.choice(EDGES), rng.choice([-2, -1, 0, 1, 3, 40])
    shift, moved = rng.choice(
        [
            (f"j + {constant}", lambda run: constant),
            ("j + shift", lambda run: run["shift"]),
            ("j - table[1]", lambda run: -run["table"][1]),
            ("1 + j + table[i % 3]", lambda run: 1 + run["table"][np.arange(ROWS)[:, None] % 3]),
        ]
    )
    size = rng.choice(["n", "n", str(width), "a.shape[1]"])
    return code.format(x=shift, n=size), lambda j, run: rule(j + moved(run), run["n"] if size == "n" else width)


def plane(rng, dtype, *shape):
    return np.random.default_rng(rng.getrandbits(32)).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("seed", seeds(quick=range(3)))
def test_neighbours_by_random_rules_for_the_edges_are_those_of_numpy(cpu, seed, sources, tmp_path):
    rng = random.Random(seed)
    ti.init(arch=cpu, cpu_max_num_threads=rng.choice([1, 3]))
    for number in range(4):
        width, dtype = rng.choice([64, 75, 256, 301]), rng.choice([np.float32, np.float64, np.int32])
        terms = [random_term(rng, width) for _ in range(rng.randint(1, 3))]
        is_bounded, is_serial = rng.random() < 0.6, rng.random() < 0.3
        total = " + ".join(f"{k + 1} * a[i, {code}]" for k, (code, _) in enumerate(terms))
        span = "first, last" if is_bounded else f"0, {width}"
        body = f"for i, j in ti.ndrange({ROWS}, ({span})):\n        b[i, j] = {total}"
        if is_serial:  # Its turns must keep their order.
            body = f"for i in range({ROWS}):\n        seen = 0\n        for j in range({span}):\n"
            body += f"            seen = (3 * seen + int({total})) % 1009\n            b[i, j] = seen"
        arrays = ", ".join(f"{name}: ti.types.ndarray()" for name in ("a", "b", "table"))
        source = f"@ti.kernel\ndef mix({arrays}, n: int, shift: int, first: int, last: int):\n    {body}\n"
        mix, a = load(source, tmp_path / f"edges{number}.py")["mix"], plane(rng, dtype, ROWS, width)
        for _ in range(12):
            offsets = [rng.choice([0, 1, -1, 2, -7, width, -width - 3, 10**9, -(10**9)]) for _ in range(4)]
            run = {"n": rng.choice([width, width, width - 9, 7, 1]), "shift": offsets[0]}
            run["table"] = np.array(offsets[1:], np.int32)
            first, last = rng.choice([(0, width), (0, width), (5, width - 1), (9, 9), (20, 3), (width - 2, width)])
            b, expected = np.full((2, ROWS, width), -1, dtype)
            mix(a, b, run["table"], run["n"], run["shift"], first, last)

            j, i = np.arange(first, last) if is_bounded else np.arange(width), np.arange(ROWS)[:, None]
            expected[:, j] = sum((k + 1) * a[i, column(j, run)] for k, (_, column) in enumerate(terms))
            for later in j[1:] if is_serial else ():
                expected[:, later] = (3 * expected[:, later - 1] + expected[:, later]) % 1009
            np.testing.assert_array_equal(b, expected, f"{source}{run}, from {first} to {last}")


@pytest.mark.parametrize("seed", seeds(quick=range(2)))
def test_a_loop_over_a_window_of_neighbours_sums_what_numpy_does(arch, seed, tmp_path):
    rng = random.Random(seed)
    width, (low, high) = rng.choice([64, 75, 301]), rng.choice([(-1, 2), (-2, 3), (0, 2), (-3, 0)])
    across, is_periodic = rng.choice([width, "a.shape[1]"]), rng.random() < 0.5
    term = f"total = 2 * total + a[(i + x) % {ROWS}, (j + y + {across}) % {across}]"
    if not is_periodic:
        term = f"if not (0 <= i + x < {ROWS} and 0 <= j + y < {across}):\n                continue\n"
        term += "            total = 2 * total + a[i + x, j + y]"
    source = f"""
@ti.kernel
def around(a: ti.types.ndarray(), b: ti.types.ndarray()):
    for i, j in a:
        total = ti.i64(0)
        for x, y in ti.ndrange(({low}, {high}), ({low}, {high})):
            {term}
        b[i, j] = total
"""
    a, (b, expected) = plane(rng, np.int32, ROWS, width), np.zeros((2, ROWS, width), np.int64)
    load(source, tmp_path / "window.py")["around"](a, b)
    i, j = np.indices(a.shape)
    for x in range(low, high):
        for y in range(low, high):
            counts = is_periodic | ((i + x >= 0) & (i + x < ROWS) & (j + y >= 0) & (j + y < width))
            expected = np.where(counts, 2 * expected + a[(i + x) % ROWS, (j + y) % width], expected)
    np.testing.assert_array_equal(b, expected, source)


@ti.kernel
def by_colour(p: ti.types.ndarray(), colour: int):
    for i, j in ti.ndrange((1, p.shape[0] - 1), (1, p.shape[1] - 1)):
        if (i + j) % 2 == colour:
            p[i, j] = p[i - 1, j] + p[i + 1, j] - p[i, j - 1] + 2 * p[i, j + 1]


@ti.kernel
def store_in_a_branch_and_load_again(a: ti.types.ndarray(), b: ti.types.ndarray(), c: ti.types.ndarray(), flag: int):
    for i, j in a:
        if flag:
            c[i, j] = a[i, j] + 1
        if a[i, j] > 30:
            b[i, j] = 2 * a[i, j]
            if a[i, j] > 70:
                b[i, j] = -a[i, j]
        c[i, j] += b[i, j]


@ti.kernel
def store_elements(solid: ti.types.ndarray(), flow: ti.types.ndarray(ti.math.vec2, 2)):
    for i, j in solid:
        if solid[i, j] == 0:
            flow[i, j] = ti.Vector([flow[i, j].y, -flow[i, j].x])


@pytest.mark.parametrize("seed", seeds(quick=range(2)))
def test_branches_that_run_under_masks_do_what_numpy_does(cpu, seed, sources):
    rng = random.Random(seed)
    width = rng.choice([63, 100, 258, 300, 513])
    a, b, c, p = (plane(rng, np.float32, ROWS, width) for _ in range(4))

    expected, (i, j) = p.copy(), np.indices(p.shape)
    for colour in 1, 0:
        by_colour(p, colour)
        new = expected[:-2, 1:-1] + expected[2:, 1:-1] - expected[1:-1, :-2] + 2 * expected[1:-1, 2:]
        np.copyto(expected[1:-1, 1:-1], new, where=(i + j)[1:-1, 1:-1] % 2 == colour)
    np.testing.assert_array_equal(p, expected)

    for flag in 0, 1:
        stored = np.select([a > 70, a > 30], [-a, 2 * a], b)
        total = (a + 1 if flag else c) + stored
        store_in_a_branch_and_load_again(a, b, c, flag)
        np.testing.assert_array_equal([b, c], [stored, total])

    solid, flow = plane(rng, np.int8, ROWS, width) % 3, plane(rng, np.float32, ROWS, width, 2)
    turned = np.where(solid[..., None], flow, flow[..., ::-1] * [1, -1])
    store_elements(solid, flow)
    np.testing.assert_array_equal(flow, turned)
    assert sum("first += " in source for source in sources) == 3
