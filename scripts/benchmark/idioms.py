"""Times single kernels in the ways that people write them, to show any way that falls off the fast path.

    python -m scripts.benchmark.idioms --peers PYTHON [NAME ...]

PYTHON is an interpreter that has Taichi. Each figure is the least of 50 synchronised calls, in ns for each point of the
grid. On the CPU one thread works, and the grid stays in its cache. It fails if a result differs from Taichi's.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np

SHAPES = {"cpu": (120, 300), "cuda": (3000, 3000)}
CALLS = 50
DIRECTIONS = [[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]]


def make_fields(ti, shape):
    """Each name with `new_` before it is an output."""
    makers = {
        "u": lambda: ti.field(ti.f32, shape),
        "wide": lambda: ti.field(ti.f64, shape),
        "alive": lambda: ti.field(ti.i32, shape),
        "flow": lambda: ti.Vector.field(2, ti.f32, shape),
        "shares": lambda: ti.Vector.field(9, ti.f32, shape),
        "strain": lambda: ti.Matrix.field(3, 3, ti.f32, shape),
    }
    fields, rng = (
        {prefix + name: make() for name, make in makers.items() for prefix in ("", "new_")},
        np.random.default_rng(0),
    )
    for field in map(fields.get, makers):
        blank = field.to_numpy()
        field.from_numpy((2 * rng.random(blank.shape)).astype(blank.dtype))
    return SimpleNamespace(**fields)


def make_kernels(ti, shape, f):
    """By name, each with its arguments and its output."""
    (n, m), u, out, directions = shape, f.u, f.new_u, ti.Vector.field(2, ti.i32, 9)
    directions.from_numpy(np.array(DIRECTIONS, np.int32))

    def interior():
        for i, j in ti.ndrange((1, n - 1), (1, m - 1)):
            out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]

    def tested_edges():
        for i, j in u:
            if i == 0 or j == 0 or i == n - 1 or j == m - 1:
                continue
            out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]

    def periodic():
        for i, j in u:
            out[i, j] = u[(i - 1 + n) % n, j] + u[(i + 1) % n, j] + u[i, (j - 1 + m) % m] + u[i, (j + 1 + m) % m]

    def periodic_by_arguments(rows: ti.i32, columns: ti.i32):
        for i, j in ti.ndrange(rows, columns):
            across = u[(i - 1) % rows, j] + u[(i + 1) % rows, j]
            out[i, j] = across + u[i, (j - 1) % columns] + u[i, (j + 1) % columns]

    def clamped_by_arguments(rows: ti.i32, columns: ti.i32):
        for i, j in ti.ndrange(rows, columns):
            across = u[ti.max(i - 1, 0), j] + u[ti.min(i + 1, rows - 1), j]
            out[i, j] = across + u[i, ti.max(j - 1, 0)] + u[i, ti.min(j + 1, columns - 1)]

    def nested_ranges():
        for i in range(n):
            for j in range(m):
                out[i, j] = u[(i - 1) % n, j] + u[(i + 1) % n, j] + u[i, (j - 1) % m] + u[i, (j + 1) % m]

    def red_black(colour: ti.i32):
        for i, j in ti.ndrange((1, n - 1), (1, m - 1)):
            if (i + j) % 2 == colour:
                out[i, j] = 0.25 * (out[i - 1, j] + out[i + 1, j] + out[i, j - 1] + out[i, j + 1] - u[i, j])

    def obstacles():
        for i, j in ti.ndrange((1, n - 1), (1, m - 1)):
            if f.alive[i, j]:
                f.new_flow[i, j] = f.flow[i - 1, j] + f.flow[i + 1, j] + f.flow[i, j - 1] + f.flow[i, j + 1]

    def window():
        for i, j in f.alive:
            count = 0
            for x, y in ti.ndrange((-1, 2), (-1, 2)):
                count += f.alive[(i + x) % n, (j + y) % m]
            f.new_alive[i, j] = count == 3 or (count == 4 and f.alive[i, j] == 1)

    def streaming_by_table():
        for i, j in f.shares:
            for k in ti.static(range(9)):
                f.new_shares[i, j][k] = f.shares[(i - directions[k][0]) % n, (j - directions[k][1]) % m][k]

    def singular_values():
        for i, j in f.strain:
            out[i, j] = ti.svd(f.strain[i, j])[1][0, 0]

    def sines_in_f64():
        for i, j in f.wide:
            f.new_wide[i, j] = ti.sin(10 * f.wide[i, j])

    def powers_in_f64():
        for i, j in f.wide:
            f.new_wide[i, j] = f.wide[i, j] ** 1.4

    def reflecting_walls():
        for i, j in f.flow:
            for k in ti.static(range(2)):
                if f.flow[i, j][k] < 0.2 or f.flow[i, j][k] > 1.8:
                    f.new_flow[i, j][k] = -f.flow[i, j][k]

    cases = [
        (interior, (), out),
        (tested_edges, (), out),
        (periodic, (), out),
        (periodic_by_arguments, shape, out),
        (clamped_by_arguments, shape, out),
        (nested_ranges, (), out),
        (red_black, (1,), out),
        (obstacles, (), f.new_flow),
        (window, (), f.new_alive),
        (streaming_by_table, (), f.new_shares),
        (singular_values, (), out),
        (sines_in_f64, (), f.new_wide),
        (powers_in_f64, (), f.new_wide),
        (reflecting_walls, (), f.new_flow),
    ]
    return {function.__name__: (ti.kernel(function), args, output) for function, args, output in cases}


def measure(engine, arch, names):
    ti, shape, found = importlib.import_module(engine), SHAPES[arch], {}
    ti.init(arch=getattr(ti, arch), enable_fallback=False, cpu_max_num_threads=1)
    kernels = make_kernels(ti, shape, make_fields(ti, shape))
    for name in names or kernels:
        (kernel, args, output), times = kernels[name], []
        output.fill(0)
        for _ in range(CALLS):
            began = time.perf_counter()
            kernel(*args)
            ti.sync()
            times.append(time.perf_counter() - began)
        found[name] = 1e9 * min(times) / np.prod(shape), float(np.square(output.to_numpy(), dtype=np.float64).sum())
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--arch", choices=list(SHAPES), default="cpu")
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(json.dumps(measure(options.one, options.arch, options.names)))
    ours, theirs = measure("ti_runtime", options.arch, options.names), {}
    if options.peers:
        command = [options.peers, "-m", __spec__.name, *options.names, "--arch", options.arch, "--one", "taichi"]
        settings = os.environ | {"TI_SKIP_VERSION_CHECK": "ON"}
        theirs = json.loads(subprocess.check_output(command, env=settings, text=True).splitlines()[-1])
    for name, (nanoseconds, _) in ours.items():
        print(f"{name:22} {nanoseconds:8.3g}" + (f", Taichi {theirs[name][0]:8.3g}" if theirs else ""))
    if unequal := [name for name, (_, total) in theirs.items() if not np.isclose(ours[name][1], total, rtol=1e-4)]:
        sys.exit(f"The results of {', '.join(unequal)} differ from Taichi's")


if __name__ == "__main__":
    main()
