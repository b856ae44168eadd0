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


def microseconds(action: Callable[[], object], calls: int) -> float:
    """Of each call in one burst, which is too short to fill the device's queue."""
    ti.sync()
    action()  # the first call after a wait finds the host's caches cold
    start = time.perf_counter()
    for _ in range(calls):
        action()
    return 1e6 * (time.perf_counter() - start) / calls


def host_costs() -> None:
    args, field, short = arguments(256), ti.field(ti.f32, shape=(16, 16)), chain(1)
    actions: dict[str, Callable[[], object]] = {
        "kernel call, a scalar and two arrays": partial(smooth, *args.values()),
        **{
            f"run of an unchanged graph of {2 * n} dispatches": partial(chain(n).run, args)
            for n in (1, 100, 1000, 10_000)
        },
        "run with a new scalar": lambda: short.run(args | {"weight": time.time() % 0.5}),
        "field read": partial(field.__getitem__, (3, 4)),
        "field write": partial(field.__setitem__, (3, 4), 1.0),
    }
    # In turns, as the speed of a virtual machine's calls into the driver drifts from second to second.
    calls = [30 if "000 dispatches" in name else 200 for name in actions]
    rounds = [list(map(microseconds, actions.values(), calls)) for _ in range(15)]
    for name, costs in zip(actions, zip(*rounds, strict=True), strict=True):
        low, median, high = statistics.quantiles(costs)
        print(f"{name}: {median:.1f} us (quartiles {low:.1f} and {high:.1f})")


def recorded_costs(arch: Any) -> None:
    """Of each call in a frame that ends in a read: with all that launching it takes, and the read's share."""
    weights = [step / 1e4 for step in range(500)]
    for turns, changes in ((10, False), (50, False), (500, False), (500, True)):
        costs = []
        for records in (False, True):
            ti.init(arch=arch, enable_fallback=False, offline_cache=False, record_calls=records)
            frame = partial(frame_of_calls, weights if changes else [0.5] * turns, *list(arguments(32).values())[1:])
            while records and "Recorded" not in ti.graph.explain_recorded():
                microseconds(frame, 100)
            microseconds(frame, 100)
            rounds = [microseconds(frame, 1000 // turns) / (2 * turns) for _ in range(100)]
            costs.append(f"{statistics.median(rounds):.1f} us (least {min(rounds):.1f})")
        scalar = "a new scalar in each turn" if changes else "one scalar"
        print(f"call in a frame of {2 * turns}, with {scalar}: {costs[0]} one by one, and {costs[1]} recorded")


def frame_of_calls(weights: list[float], a: Any, b: Any) -> None:
    for weight in weights:
        smooth(weight, a, b)
        smooth(weight, b, a)
    a[0]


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
    ti.init(arch=getattr(ti, options.arch), enable_fallback=False, offline_cache=False, record_calls=False)
    print(tooling.device_name())
    host_costs()
    growth()
    if options.arch == "cuda":
        device_memory(options.runs)
    recorded_costs(getattr(ti, options.arch))


if __name__ == "__main__":
    main()
