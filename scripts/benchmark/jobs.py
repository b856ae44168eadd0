"""What a job costs beyond the loop that its author would write.

    python -m scripts.benchmark.jobs [--arch cuda] [--seconds 2] [PART ...]

python   the `plate` job, whose step is a Python method, against a plain loop over that method
watched  the `basin` job at 1024 x 1024, with its gauge saved and `until` tested at every step, against its bare graph

A job's time is that of its whole run stage, from claiming the store to its last commit, with its snapshots and its last
checkpoint. Graphs are compiled beforehand. The plate's kernels compile at their first call on both sides, from a warm
disk cache. Each figure is the median of three. Exits 1 if a target is missed.
"""

import argparse
import importlib
import logging
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import resources

import ti_flows
from ti_flows import stages

import ti_runtime as ti
from scripts.benchmark.output import report, run_parts

CONFIGS = resources.files("ti_flows.configs")


def time_job(name: str, overrides: dict[str, object]) -> tuple[float, ti_flows.Result]:
    with tempfile.TemporaryDirectory() as output:
        compiled = stages.compile(stages.build(ti_flows.load(str(CONFIGS / name), {**overrides, "output": output})))
        began = time.perf_counter()
        result = stages.run(compiled, stages.Options(), logging.getLogger("benchmark").log)
        return time.perf_counter() - began, result


def timed(action: Callable[[], object]) -> float:
    ti.sync()
    began = time.perf_counter()
    action()
    ti.sync()
    return time.perf_counter() - began


def compare(what: str, steps: int, plain: Callable[[], float], job: Callable[[], float], target: float) -> bool:
    pairs = [(plain(), job()) for _ in range(3)]
    alone, as_job = (statistics.median(times) for times in zip(*pairs, strict=True))
    times = f"{1e6 * alone / steps:.1f} us a step alone, {1e6 * as_job / steps:.1f} us as a job"
    return report(f"{what}, {steps:,} steps: {times}; overhead", 100 * (as_job / alone - 1), target, "%")


def python(options: argparse.Namespace) -> bool:
    plate, met = importlib.import_module("ti_flows.configs.plate"), True
    for side in (48, 1024):

        def plain(steps: int, side: int = side) -> float:
            model = plate.Plate(side, 0.5, "periodic")
            return timed(lambda: [model.step() for _ in range(steps)])

        steps = round(options.seconds * 1000 / (min(plain(1014), plain(1014)) - plain(14)))
        # The plate is heated as it goes, and with periodic edges it stays clear of denormal numbers.
        changes = {"arch": options.arch, "params.n": side, "params.edges": "periodic"}
        changes |= {"steps": steps, "save.every": max(steps // 3, 1)}
        time_job("plate.yaml", changes | {"steps": 14})
        met &= compare(
            f"plate at {side}x{side}",
            steps,
            lambda steps=steps, plain=plain: plain(steps),
            lambda changes=changes: time_job("plate.yaml", changes)[0],
            5,
        )
    return met


def watched(options: argparse.Namespace) -> bool:
    basin, n, Arg, kind = importlib.import_module("ti_flows.configs.basin"), 1024, ti.graph.Arg, ti.graph.ArgKind
    shapes = {"depth": (n, n), "height": (n, n), "u": (n, n + 1), "v": (n + 1, n), "gauge": ()}
    arrays = {name: ti.ndarray(ti.f32, shape) for name, shape in shapes.items()}
    arrays |= {"time": ti.ndarray(ti.f64, ()), "dt": ti.ndarray(ti.f64, ()), "calm": ti.ndarray(ti.i32, ())}
    numbers = {"reach": 0.4 * 64e3 / n, "dx": 64e3 / n, "drag": 0.0, "limit": 1e30}
    args = {name: Arg(kind.NDARRAY, name, array.dtype, ndim=len(array.shape)) for name, array in arrays.items()}
    args |= {name: Arg(kind.SCALAR, name, ti.f64 if name == "limit" else ti.f32) for name in numbers}
    builder = ti.graph.GraphBuilder()
    step = builder.create_sequential()
    step.dispatch(basin.tick, *map(args.get, ["depth", "height", "time", "dt", "reach", "limit"]))
    step.dispatch(basin.flow, *map(args.get, ["u", "v", "height", "depth", "dt", "dx", "drag"]))
    step.dispatch(basin.observe, *map(args.get, ["height", "gauge", "calm"]))
    builder.repeat(step, Arg(kind.SCALAR, "steps", ti.i32))
    graph = builder.compile()

    def bare(steps: int) -> float:
        for name, array in arrays.items():
            array.fill(400 if name == "depth" else 0)
        basin.heave(arrays["height"])
        return timed(lambda: graph.run({**arrays, **numbers, "steps": steps}))

    bare(1)
    end = 300 * round(options.seconds / bare(750))  # Snapshots are 300 s apart, which is about 750 steps.
    changes = {"arch": options.arch, "params.n": n, "params.drag": 0, "until.time": max(end, 300)}
    changes |= {"arrays.depth.from": 400, "arrays.depth.shape": [n, n]}
    steps = time_job("basin.yaml", changes)[1].step
    return compare(f"basin at {n}x{n}", steps, lambda: bare(steps), lambda: time_job("basin.yaml", changes)[0], 15)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=2, help="about how long each run is")
    return run_parts(parser, python, watched)


if __name__ == "__main__":
    sys.exit(main())
