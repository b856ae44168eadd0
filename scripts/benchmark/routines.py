"""Time `ti.algorithms` in a graph against the library's own call: python -m scripts.benchmark.routines [--arch cuda]

Each figure is the least of many turns, which alternate between the two. Both restore their input first, untimed.
"""

import argparse
import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import ti_runtime as ti
from ti_runtime.graph import Arg, ArgKind, GraphBuilder

SECONDS = 1.5


def on_device(values: Any) -> Any:
    is_complex = values.dtype.kind == "c"
    dtype = ti.i32 if values.dtype.kind == "i" else ti.f32
    array = ti.ndarray(ti.types.vector(2, dtype) if is_complex else dtype, values.shape)
    array.from_numpy(values.view("f4").reshape(*values.shape, 2) if is_complex else values)
    return array


def compare(name: str, routine: Any, operands: list[Any], direct: Callable[..., Any], library: Any) -> None:
    ours, theirs, builder = [*map(on_device, operands)], [*map(library.array, operands)], GraphBuilder()
    first_ours, first_theirs = on_device(operands[0]), library.array(operands[0])
    elements = [ti.types.vector(2, each.dtype) if each.element_shape else each.dtype for each in ours]
    args = [Arg(ArgKind.NDARRAY, f"a{k}", each, ndim=operands[0].ndim) for k, each in enumerate(elements)]
    builder.dispatch(routine, *args)
    graph, given = builder.compile(), {arg.name: each for arg, each in zip(args, ours, strict=True)}
    least, deadline = [np.inf, np.inf], time.perf_counter() + SECONDS
    for turn in range(10**6):
        ours[0].copy_from(first_ours) if turn % 2 else library.copyto(theirs[0], first_theirs)
        ti.sync()
        began = time.perf_counter()
        graph.run(given) if turn % 2 else direct(*theirs)
        ti.sync()
        least[turn % 2] = min(least[turn % 2], time.perf_counter() - began)
        if turn > 10 and began > deadline:
            break
    print(f"{name:32} {1e6 * least[1]:10.1f} µs, directly {1e6 * least[0]:10.1f} µs: {least[1] / least[0]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    is_gpu = parser.parse_args().arch == "cuda"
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

    for n in (128, 2048):
        real = rng.random((n, n), "f4")
        both, half = (real + 1j * real).astype("c8"), np.fft.rfftn(real).astype("c8")
        keys = rng.integers(0, 1 << 20, n * n, "i4")
        compare(f"fft of {n}²", ours.fft, [both, both], lambda a, _: fft.fftn(a, **options), library)
        compare(f"rfft of {n}²", ours.rfft, [real, half], lambda a, _: fft.rfftn(a, **options), library)
        compare(f"irfft of {n}²", ours.irfft, [half, real], lambda a, _: fft.irfftn(a, **options), library)
        compare(f"sort of {n * n:,} keys", ours.parallel_sort, [keys], lambda a: a.sort(), library)
        compare("the same with values", ours.parallel_sort, [keys, keys], sort_both, library)
        compare("their prefix sum", ours.prefix_sum, [keys], lambda a: library.cumsum(a, dtype="i4", out=a), library)


if __name__ == "__main__":
    main()
