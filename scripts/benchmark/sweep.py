"""Time a sweep of tiny points, and watch its memory: python scripts/benchmark/sweep.py [POINTS] [--local]

The time is that of the whole command, start-up included, so nearly all of it is overhead.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

HEAT = Path(__file__).parents[2] / "configs/heat.yaml"


def _memory(process: psutil.Process) -> int:
    """Of the command and its workers, without the Prefect server."""
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            if "server_process" not in " ".join(member.cmdline()):
                total += member.memory_info().rss
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("points", type=int, nargs="?", default=1000)
    parser.add_argument("--local", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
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
