"""Measures what ti_runtime costs beside its kernels: host time for each call, growth with a graph's length, and memory.

python scripts/benchmark/overheads.py --arch cuda
"""

import argparse
import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import ti_runtime as ti
from ti_runtime import tooling

Line = ti.types.ndarray(dtype=ti.f32, ndim=1)
MIB = 1 << 20


@ti.kernel
def smooth(weight: ti.f32, src: Line, dst: Line):
    for i in range(1, src.shape[0] - 1):
        dst[i] = weight * (src[i - 1] + src[i + 1])


def chain(turns: int) -> ti.graph.CompiledGraph:
    """A Sequential of two dispatches that cannot fuse, appended `turns` times."""
    weight = ti.graph.Arg(ti.graph.ArgKind.SCALAR, "weight", ti.f32)
    a, b = (ti.graph.Arg(ti.graph.ArgKind.NDARRAY, name, ti.f32, ndim=1) for name in "ab")
    builder = ti.graph.GraphBuilder()
    body = builder.create_sequential()
    body.dispatch(smooth, weight, a, b)
    body.dispatch(smooth, weight, b, a)
    for _ in range(turns):
        builder.append(body)
    return builder.compile()


def arguments(length: int) -> dict[str, Any]:
    return {"weight": 0.5, "a": ti.ndarray(ti.f32, length), "b": ti.ndarray(ti.f32, length)}


def microseconds(action: Callable[[], object], calls: int = 100, repeats: int = 21) -> float:
    """The median over bursts that are too short to fill the device's queue."""
    bursts = []
    for _ in range(repeats):
        ti.sync()
        action()  # the first call after a wait finds the host's caches cold
        start = time.perf_counter()
        for _ in range(calls):
            action()
        bursts.append(1e6 * (time.perf_counter() - start) / calls)
    return statistics.median(bursts)


def host_costs() -> None:
    args, field = arguments(256), ti.field(ti.f32, shape=(16, 16))
    print(f"kernel call, a scalar and two arrays: {microseconds(partial(smooth, *args.values())):.1f} us")
    for turns in (1, 100, 10_000):
        cost = microseconds(partial(chain(turns).run, args), 100 if turns == 1 else 20, 21 if turns < 1000 else 3)
        print(f"run of an unchanged graph of {2 * turns} dispatches: {cost:.1f} us")
    graph = chain(1)
    print(f"run with a new scalar: {microseconds(lambda: graph.run(args | {'weight': time.time() % 0.5})):.1f} us")
    print(f"field read: {microseconds(lambda: field[3, 4]):.1f} us")
    print(f"field write: {microseconds(partial(field.__setitem__, (3, 4), 1.0)):.1f} us")


def growth() -> None:
    for turns in (100, 1000, 10_000, 100_000):
        tracemalloc.start()
        start = time.perf_counter()
        graph = chain(turns)
        functions = graph.source(arguments(256)).count("_main(") // 2
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"appended {turns} times: {functions} function(s), {seconds:.2f} s, {peak / MIB:.1f} MiB at most")


def device_memory(runs: int) -> None:
    before, graph, args = tooling.free_memory(), chain(1), arguments(64 * MIB)
    graph.run(args)
    ti.sync()
    print(f"arrays of 512 MiB, compiled and run: {(before - tooling.free_memory()) / MIB:.0f} MiB")
    graph.run(args := arguments(256))
    before = tooling.free_memory()
    for run in range(runs):
        graph.run(args if run % 100 else args | {"weight": run / runs / 2})
    ti.sync()
    print(f"after {runs} runs: {(before - tooling.free_memory()) / MIB:+.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--runs", type=int, default=1_000_000, help="over which device memory must stay flat")
    options = parser.parse_args()
    ti.init(arch=getattr(ti, options.arch), enable_fallback=False, offline_cache=False)
    print(tooling.device_name())
    host_costs()
    growth()
    if options.arch == "cuda":
        device_memory(options.runs)


if __name__ == "__main__":
    main()
