"""What the run stage and its output cost.

    python -m scripts.benchmark.output [--arch cuda] [--mib 256] [--snapshots 20] [--folder DIR] [PART ...]

loop       a run with output off, against one launch of the bare graph, on a small and a large grid
snapshots  a snapshot after each second of compute, against the same run with output off; peak host memory
growth     writing and committing the 10,000th snapshot, against the 10th

Exits 1 if a target is missed.
"""

import argparse
import math
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
from ti_flows import stepping, store
from ti_flows.stepping.graph_steps import looped
from ti_flows.stepping.watching import COUNT
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents
from ti_flows.store.format.series import SeriesPlan
from ti_flows.store.writing.decision import Request
from ti_flows.store.writing.writer import StoreWriter

import ti_runtime as ti
from ti_runtime import tooling

MIB = 1 << 20
IDENTITY = store.Identity({"seed": "0"})
PROVENANCE = store.Provenance("benchmark", "")
NO_CHECKPOINTS = stepping.Checkpoints(keep=0)
Grid = ti.types.ndarray(dtype=ti.f32, ndim=2)


@ti.kernel
def noise(u: Grid):
    for i, j in u:
        u[i, j] = ti.random(ti.f32)


@ti.kernel
def diffuse(src: Grid, dst: Grid):
    for i, j in ti.ndrange((1, src.shape[0] - 1), (1, src.shape[1] - 1)):
        dst[i, j] = 0.2 * (src[i, j] + src[i - 1, j] + src[i + 1, j] + src[i, j - 1] + src[i, j + 1])


def diffusion(side: int) -> stepping.Simulation:
    arrays = {name: ti.ndarray(ti.f32, (side, side)) for name in ("u", "scratch")}
    u, scratch = (ti.graph.Arg(ti.graph.ArgKind.NDARRAY, name, ti.f32, ndim=2) for name in arrays)
    init, step = ti.graph.GraphBuilder(), ti.graph.GraphBuilder()
    init.dispatch(noise, u)
    init.dispatch(noise, scratch)
    step.dispatch(diffuse, u, scratch)
    step.dispatch(diffuse, scratch, u)
    bound = (stepping.BoundGraph(stepping.Graph(each), arrays) for each in (init, step))
    return stepping.Simulation(arrays, lambda: None, *bound)


def time_bare(simulation: stepping.Simulation, steps: int) -> float:
    graph, args = looped(simulation.step.graph.builder).compile(), {**simulation.step.args, COUNT: steps}
    tooling.prepare(graph, args)
    ti.sync()
    began = time.perf_counter()
    simulation.init(0, 0.0)
    graph.run(args)
    ti.sync()
    return time.perf_counter() - began


def steps_per_second(simulation: stepping.Simulation) -> int:
    time_bare(simulation, 1)
    steps = 1
    while (seconds := time_bare(simulation, steps)) < 0.3:
        steps *= 2
    return math.ceil(steps / seconds)


def time_run(
    simulation: stepping.Simulation, folder: str | None, steps: int, **settings: object
) -> tuple[float, float]:
    """The whole run, from claiming the store to its last commit, and how much of that the steps waited for output."""
    with tempfile.TemporaryDirectory(dir=folder) as output:
        stepping.prepare(plan := stepping.Plan(output, IDENTITY, steps, PROVENANCE, **settings), simulation)
        began = time.perf_counter()
        outcome = stepping.run(plan, simulation)
        return time.perf_counter() - began, outcome.stalled_seconds


def report(what: str, figure: float, target: float, unit: str) -> bool:
    print(f"{what}: {figure:.1f}{unit} ({'within' if figure <= target else 'MISSES'} {target:g}{unit})", flush=True)
    return figure <= target


def loop(options: argparse.Namespace) -> bool:
    met = True
    for side in (256, 2048):
        simulation = diffusion(side)
        steps = 2 * steps_per_second(simulation)
        bare = time_bare(simulation, steps)
        run, _ = time_run(simulation, options.folder, steps, checkpoints=NO_CHECKPOINTS)
        what = f"{side}x{side}, {steps} steps: bare graph {bare:.3f} s, output off {run:.3f} s; overhead"
        met &= report(what, 100 * (run / bare - 1), 5, "%")
    return met


def snapshots(options: argparse.Namespace) -> bool:
    simulation = diffusion(math.isqrt(options.mib * MIB // 4))
    every = steps_per_second(simulation)
    steps = every * options.snapshots
    saving, always = ((stepping.SeriesSettings((stepping.Saved("u"),), rate),) for rate in (every, 1))
    off, _ = time_run(simulation, options.folder, steps, checkpoints=NO_CHECKPOINTS)
    on, stalled = time_run(simulation, options.folder, steps, checkpoints=NO_CHECKPOINTS, series=saving)
    what = (
        f"{options.snapshots + 1} snapshots of {options.mib} MiB: output off {off:.2f} s, "
        f"on {on:.2f} s, of which the steps waited {stalled:.2f} s; overhead"
    )
    # Memory peaks when the writer cannot keep up, so it is given a snapshot and a checkpoint at every step.
    time_run(simulation, options.folder, 3, checkpoints=stepping.Checkpoints(1), series=always)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (MIB if sys.platform == "darwin" else 1024)
    return report(what, 100 * (on / off - 1), 5, "%") & report("peak host memory", peak, 2 * options.mib + 1024, " MiB")


def growth(options: argparse.Namespace) -> bool:
    frame = np.linspace(0, 1, 128 * 128, dtype=np.float32).reshape(128, 128)
    specs = {"u": ArraySpec.whole(frame.shape, "float32", ("y", "x"))}
    # One timing is noise, so each figure is the median of the snapshots around it.
    early, late, seconds = range(2, 19), range(9_992, 10_009), {}
    with tempfile.TemporaryDirectory(dir=options.folder) as output:
        writer = StoreWriter(open_backend(output), PROVENANCE, {"series": SeriesPlan(specs)}, Contents(specs))
        writer.claim(Request(IDENTITY, late.stop), "", {})
        writer.rewind(print, print)
        for step in range(1, late.stop):
            began = time.perf_counter()
            writer.series["series"].append("u", frame)
            writer.series["series"].end_snapshot(step)
            if step < early.stop or step >= late.start - 1:
                writer.publish()
            seconds[step] = time.perf_counter() - began
        writer.finish(late.stop, "steps")
        writer.close()
    first, last = (1000 * statistics.median(seconds[step] for step in around) for around in (early, late))
    return report(f"snapshot 10 takes {first:.2f} ms and snapshot 10,000 {last:.2f} ms; ratio", last / first, 2, "x")


def run_parts(parser: argparse.ArgumentParser, *parts: Callable[[argparse.Namespace], bool]) -> int:
    """Runs those that the command line names, or all. Gives the exit code."""
    named = {part.__name__: part for part in parts}
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cuda")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(named):
        parser.error(f"no such part: {', '.join(unknown)}")
    ti.init(arch=getattr(ti, options.arch), enable_fallback=False)
    print(tooling.device_name())
    met = [named[name](options) for name in options.parts or named]
    return 0 if all(met) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mib", type=int, default=256, help="size of a snapshot")
    parser.add_argument("--snapshots", type=int, default=20, help="seconds of compute")
    parser.add_argument("--folder", help="where the temporary stores go")
    return run_parts(parser, loop, snapshots, growth)


if __name__ == "__main__":
    sys.exit(main())
