"""Time a sweep of tiny points, and watch its memory: python scripts/benchmark/sweep.py [POINTS] [--local | --open]

The time is that of the whole command, start-up included, so nearly all of it is overhead.

With --open, it times how long a new process takes to open such a sweep and to take the mean of a saved scalar. To save
minutes, only one point is run. The others are copies of its series, each with other values of the scalar.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import ti_flows
from ti_flows import store
from ti_flows.batch.manifest import new_manifest
from ti_flows.batch.shards import WHOLE
from ti_flows.batch.summary import summarising
from ti_flows.store.format.chunks import encode

HEAT = Path(__file__).parents[2] / "configs/heat.yaml"
READ = """
import sys, time
clocks = lambda: (time.perf_counter(), time.process_time())
marks = [clocks()]
import ti_flows, xarray
xarray.Variable("x", [0])  # For its first array, xarray imports Dask and CuPy if they are installed.
marks.append(clocks())
data = ti_flows.open(sys.argv[1])
marks.append(clocks())
mean = data.level.mean(skipna=False).item()
marks.append(clocks())
assert mean == (data.level.size - 1) / 2
print(*(after[k] - before[k] for before, after in zip(marks, marks[1:]) for k in (0, 1)))
"""


def _memory(process: psutil.Process) -> int:
    """Of the command and its workers, without the Prefect server."""
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            if "server_process" not in " ".join(member.cmdline()):
                total += member.memory_info().rss
    return total


def _copied_sweep(folder: str, points: int) -> str:
    """Its scalar counts from 0 through all points and snapshots. Its summary is written as a run writes it."""
    keys = ["params.n=16", "steps=10", "save={every: 1}", "arrays.level={dtype: f64, shape: []}"]
    one = ti_flows.run(HEAT, [*keys, f"output={folder}/one"], local=True).output
    job = ti_flows.load(HEAT, [*keys, f"sweep.alpha={{from: 0.01, to: 0.2, count: {points}}}"])
    output, manifest = f"{folder}/sweep", new_manifest(job, job.sweep, None)
    spec = store.read_head(one).groups[store.MAIN].published["level"]
    for number, name in enumerate(manifest.folders):
        series = shutil.copytree(f"{one}/series.zarr", f"{output}/{name}/series.zarr", copy_function=os.link)
        (chunk := Path(series, "level/c.0")).unlink()
        chunk.write_bytes(encode(spec, np.arange(spec.shape[0], dtype=float) + number * spec.shape[0]))
    manifest.write(output)
    with summarising(output, manifest, WHOLE, lambda _: True, threading.Event()):
        return output


def _time_opening(output: str, title: str, tries: int) -> None:
    runs = [subprocess.check_output([sys.executable, "-c", READ, output]).split() for _ in range(tries)]
    least = [min(map(float, column)) for column in zip(*runs, strict=True)]
    parts = zip(("imports", "open", "mean"), least[::2], least[1::2], strict=True)
    times = ", ".join(f"{name} {wall:.2f} s (CPU {cpu:.2f} s)" for name, wall, cpu in parts)
    print(f"{title}, the least of {tries}: {times}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", type=int, nargs="?", default=1000)
    parser.add_argument("--local", action="store_true")
    parser.add_argument("--open", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.open:
            _time_opening(copied := _copied_sweep(folder, arguments.points), "With its summary", 5)
            shutil.rmtree(f"{copied}/sweep.summary")
            _time_opening(copied, "Without", 1)
            return
        output = Path(folder, "sweep")
        sweep = f"sweep.alpha={{from: 0.01, to: 0.2, count: {arguments.points}}}"
        command = [sys.executable, "-m", "ti_flows", "run", str(HEAT), sweep, "params.n=16", "steps=10"]
        command += [f"output={output}", *(["--local"] if arguments.local else [])]
        marks = [arguments.points // 10, arguments.points // 2, arguments.points * 9 // 10]
        began = time.perf_counter()
        process = psutil.Popen(command, env=os.environ | {"PREFECT_HOME": folder}, stdin=subprocess.DEVNULL)
        while process.poll() is None:
            if marks and output.exists() and len(os.listdir(output)) > marks[0]:
                print(f"memory at point {marks.pop(0):,}: {_memory(process) / 2**20:.0f} MiB", flush=True)
            time.sleep(0.5)
        seconds = time.perf_counter() - began
    if process.returncode:
        sys.exit(process.returncode)
    print(f"{arguments.points:,} points in {seconds:.1f} s: {seconds / arguments.points:.3f} s a point")
    cpu = os.times().children_user + os.times().children_system
    print(f"CPU time of all processes, the server's too: {cpu / arguments.points:.3f} s a point")


if __name__ == "__main__":
    main()
