"""Runs the workloads on every engine that is installed, checks that their results agree, and prints the table.

    python scripts/benchmark/compare.py --arch cuda [--others] [NAME ...]

Each engine runs in a process of its own, one after the other. The exit code is 1 if our results differ from a peer's.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from others import OTHERS
from workloads import SUITE

OURS, PEERS = "ti_runtime", ("taichi", "quadrants")
TOLERANCE = 0.005
Results = dict[str, dict[str, Any]]


def measure(engine: str, *arguments: str) -> Results:
    # The driver keeps a cache of its own, which would make a second cold start warm.
    settings = {"TI_MODULE": engine, "TI_SKIP_VERSION_CHECK": "ON", "DO_NOT_TRACK": "1", "CUDA_CACHE_DISABLE": "1"}
    command = [sys.executable, str(Path(__file__).with_name("measure.py")), *arguments]
    output = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {row["workload"]: row for row in map(json.loads, (line for line in output.splitlines() if line[:1] == "{"))}


def disagreements(ours: Results, peer: Results) -> list[str]:
    return [
        f"{name}: the norm of {array} is {value:.6g}, and {theirs:.6g} in {peer[name]['engine']}"
        for name, row in ours.items()
        for array, value in row["norms"].items()
        if not math.isclose(value, theirs := peer[name]["norms"][array], rel_tol=TOLERANCE)
    ]


def print_table(results: dict[str, Results]) -> None:
    peers = [engine for engine in results if engine != OURS]
    print("| Workload, ms | " + " | ".join(results) + " | Against the faster peer |")
    print("|---|" + "---:|" * (len(results) + 1))
    gains = {}
    for name, row in results[OURS].items():
        if peers:
            gains[name] = min(results[peer][name]["ms"] for peer in peers) / row["ms"]
        times = " | ".join(f"{found[name]['ms']:.3g}" for found in results.values())
        print(f"| {name} | {times} | {f'{gains[name]:.2f}x' if peers else ''} |")
    for title, group in (("reference workloads", SUITE), ("other workloads", OTHERS)):
        if chosen := [gain for name, gain in gains.items() if name in group]:
            print(f"{title}: geometric mean {statistics.geometric_mean(chosen):.2f}x, least {min(chosen):.2f}x")


def first_runs(results: Results) -> float:
    return float(sum(row["first_s"] for name, row in results.items() if name in SUITE))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(SUITE))
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--others", action="store_true", help="also run the further workloads, at odd sizes")
    parser.add_argument("--warm", action="store_true", help="also time our first runs from a warm disk cache")
    options = parser.parse_args()
    arguments = ["--arch", options.arch, *options.names]
    with tempfile.TemporaryDirectory() as cache:
        extra = list(OTHERS) * options.others
        results = {OURS: measure(OURS, *arguments, *extra, "--cache", cache)}
        warm = measure(OURS, *arguments, "--cache", cache, "--runs", "0") if options.warm else None
    results |= {peer: measure(peer, *arguments, *extra) for peer in PEERS if importlib.util.find_spec(peer)}
    print_table(results)
    for engine, found in results.items():
        print(f"{engine}: cold build, compile and first run {first_runs(found):.2f} s")
    if warm:
        print(f"{OURS}: the same from a warm cache {first_runs(warm):.2f} s")
    wrong = [line for peer in PEERS if peer in results for line in disagreements(results[OURS], results[peer])]
    print("\n".join(wrong) or (f"All norms agree to {TOLERANCE:.1%}." if len(results) > 1 else "No peer is installed."))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
