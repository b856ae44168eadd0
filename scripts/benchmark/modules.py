"""A job from a saved module, against the same job from source.

    python -m scripts.benchmark.modules [--arch cuda] [--pairs 7] [--cpu-time] [PART ...]

shipped  each simulation that a module can serve, at its own size and without its sweep. The long ones stop early
large    the same, with more cells or particles

A job's time is that of its whole run stage, with its snapshots and its last checkpoint. Compiling and loading come
before that. Runs from source and from the module take turns, and each figure is the least of its runs. `--cpu-time`
counts the time of this process on all cores, for a machine that is busy. Exits 1 if a module is more than 10% slower.
"""

import argparse
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ti_flows
from ti_flows import stages

from scripts.benchmark.jobs import CONFIGS
from scripts.benchmark.output import report, run_parts

FEWER_STEPS = {"cavity": 20, "dam_break": 4, "gray_scott": 1500, "ising": 20, "nbody": 8, "taylor_green": 5}
LARGE: dict[str, dict[str, object]] = {
    "basin": {"params.n": 512, "arrays.depth.from": 400, "arrays.depth.shape": [512, 512], "until.time": 300},
    "cavity": {"params.n": 512, "steps": 2},
    "dam_break": {"params.n": 256, "params.particles": 100_000, "params.dt": 7e-5, "steps": 1},
    "gray_scott": {"params.n": 1024, "steps": 125},
    "heat": {"params.n": 2048, "steps": 100},
    "ising": {"params.n": 1024, "steps": 1},
    "nbody": {"params.n": 8192, "steps": 1},
    "taylor_green": {"params.n": 256, "params.dt": 0.002, "steps": 1},
}


def time_job(name: str, changes: dict[str, object], clock: Callable[[], float]) -> float:
    with tempfile.TemporaryDirectory() as output:
        job = ti_flows.load(str(CONFIGS / f"{name}.yaml"), {**changes, "output": output})
        compiled = stages.compile(stages.build(job))
        began = clock()
        stages.run(compiled, stages.Options(), logging.getLogger("benchmark").log)
        return clock() - began


def compare(name: str, changes: dict[str, object], options: argparse.Namespace) -> bool:
    clock = time.process_time if options.cpu_time else time.perf_counter
    changes = {**changes, "arch": options.arch, "sweep": None, "schedule": None}
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, f"{name}.tcm")
        stages.save_module(ti_flows.load(str(CONFIGS / f"{name}.yaml"), changes), module)
        ways = changes, {**changes, "kernels": str(module)}
        pairs = [[time_job(name, way, clock) for way in ways] for _ in range(options.pairs)]
    source, saved = map(min, zip(*pairs, strict=True))
    times = f"{source:.3f} s from source, {saved:.3f} s from a module"
    return report(f"{name}: {times}; slower by", 100 * (saved / source - 1), 10, "%")


def shipped(options: argparse.Namespace) -> bool:
    return all([compare(name, {"steps": FEWER_STEPS[name]} if name in FEWER_STEPS else {}, options) for name in LARGE])


def large(options: argparse.Namespace) -> bool:
    return all([compare(name, changes, options) for name, changes in LARGE.items()])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=7, help="runs of each kind")
    parser.add_argument("--cpu-time", action="store_true")
    return run_parts(parser, shipped, large)


if __name__ == "__main__":
    sys.exit(main())
