"""Time `ti.algorithms` in a graph against the library's own call: python -m scripts.benchmark.routines [--arch cuda]

Each figure is the least of many turns, which alternate between the two. Both restore their input first, untimed.
"""

import argparse
import importlib
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ti_runtime as ti
from ti_runtime.graph import Arg, ArgKind, GraphBuilder

Work = Callable[[], Any]
TURNS = 100  # of the loop


def on_device(values: Any) -> Any:
    is_complex = values.dtype.kind == "c"
    dtype = ti.i32 if values.dtype.kind == "i" else ti.f32
    array = ti.ndarray(ti.types.vector(2, dtype) if is_complex else dtype, values.shape)
    array.from_numpy(values.view("f4").reshape(*values.shape, 2) if is_complex else values)
    return array


def report(name: str, ways: list[Work], resets: list[Work], seconds: float, turns: int = 1) -> None:
    """Of each pair, the first is the library's and the second is ours."""
    least, deadline = [np.inf, np.inf], np.inf
    for turn in itertools.count():
        resets[turn % 2]()
        ti.sync()
        began = time.perf_counter()
        ways[turn % 2]()
        ti.sync()
        least[turn % 2] = min(least[turn % 2], (time.perf_counter() - began) / turns)
        if turn == 1:  # Both have been compiled.
            deadline = time.perf_counter() + seconds
        if turn > 4 and began > deadline:
            break
    print(f"{name:32} {1e6 * least[1]:10.1f} µs, directly {1e6 * least[0]:10.1f} µs: {least[1] / least[0]:.2f}")


def compare(
    name: str, routine: Any, operands: list[Any], direct: Callable[..., Any], library: Any, seconds: float
) -> None:
    ours, theirs, builder = [*map(on_device, operands)], [*map(library.array, operands)], GraphBuilder()
    first_ours, first_theirs = on_device(operands[0]), library.array(operands[0])
    elements = [ti.types.vector(2, each.dtype) if each.element_shape else each.dtype for each in ours]
    args = [Arg(ArgKind.NDARRAY, f"a{k}", each, ndim=operands[0].ndim) for k, each in enumerate(elements)]
    builder.dispatch(routine, *args)
    graph, given = builder.compile(), {arg.name: each for arg, each in zip(args, ours, strict=True)}
    resets = [lambda: library.copyto(theirs[0], first_theirs), lambda: ours[0].copy_from(first_ours)]
    report(name, [lambda: direct(*theirs), lambda: graph.run(given)], resets, seconds)


def compare_loop(n: int, library: Any, fft: Any, options: dict[str, int], seconds: float) -> None:
    """A step of the pseudo-spectral method in a `repeat`, against a Python loop over the library's calls."""

    @ti.kernel
    def damp(modes: ti.types.ndarray(ti.math.vec2, 2)):
        for i, j in modes:
            modes[i, j] *= 0.999

    def directly() -> None:
        values = theirs
        for _ in range(TURNS):
            spectrum = fft.rfftn(values, **options)
            spectrum *= 0.999
            values = fft.irfftn(spectrum, **options)

    real, builder = np.random.default_rng(0).random((n, n), "f4"), GraphBuilder()
    grid, modes = Arg(ArgKind.NDARRAY, "grid", ti.f32, ndim=2), Arg(ArgKind.NDARRAY, "modes", ti.math.vec2, ndim=2)
    body = builder.create_sequential()
    body.dispatch(ti.algorithms.rfft, grid, modes), body.dispatch(damp, modes)
    body.dispatch(ti.algorithms.irfft, modes, grid)
    builder.repeat(body, Arg(ArgKind.SCALAR, "turns", ti.i32))
    given = {"grid": on_device(real), "modes": ti.ndarray(ti.math.vec2, (n, n // 2 + 1)), "turns": TURNS}
    theirs, ours = library.array(real), partial(builder.compile().run, given)
    report(f"a spectral step of {n}²", [directly, ours], [ti.sync] * 2, seconds, TURNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each line")
    arguments = parser.parse_args()
    is_gpu = arguments.arch == "cuda"
    ti.init(arch=ti.cuda if is_gpu else ti.cpu, enable_fallback=False)
    library, fft = map(importlib.import_module, ("cupy", "cupyx.scipy.fft") if is_gpu else ("numpy", "scipy.fft"))
    options, rng, ours = (
        {} if is_gpu else {"workers": ti.cfg.cpu_max_num_threads},
        np.random.default_rng(0),
        ti.algorithms,
    )

    def sort_both(keys: Any, values: Any) -> Any:
        order = library.argsort(keys, kind="stable")
        return keys[order], values[order]

    timed = partial(compare, library=library, seconds=arguments.seconds)
    for n in (128, 2048):
        real = rng.random((n, n), "f4")
        both, half = (real + 1j * real).astype("c8"), np.fft.rfftn(real).astype("c8")
        keys = rng.integers(0, 1 << 20, n * n, "i4")
        timed(f"fft of {n}²", ours.fft, [both, both], lambda a, _: fft.fftn(a, **options))
        timed(f"rfft of {n}²", ours.rfft, [real, half], lambda a, _: fft.rfftn(a, **options))
        timed(f"irfft of {n}²", ours.irfft, [half, real], lambda a, _: fft.irfftn(a, **options))
        timed(f"sort of {n * n:,} keys", ours.parallel_sort, [keys], lambda a: a.sort())
        timed("the same with values", ours.parallel_sort, [keys, keys], sort_both)
        timed("their prefix sum", ours.prefix_sum, [keys], lambda a: library.cumsum(a, dtype="i4", out=a))
        compare_loop(n, library, fft, options, arguments.seconds)


if __name__ == "__main__":
    main()
