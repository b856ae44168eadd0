"""Runs the workloads on every engine that is installed, checks that their results agree, and prints the tables.

    python scripts/benchmark/compare.py --arch cuda [all | GROUP ... | NAME ...]

Each engine runs in a process of its own, one after the other. The exit code is 1 if our results differ from a peer's,
or if an engine failed. With --json, results are added to that file as they come, and the tables show all that it holds.
So the peers need run only once in a sitting: after a change, give `--engines ti_runtime`.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchy import BRANCHY
from examples import EXAMPLES, SECONDS
from others import OTHERS
from stencils import STENCILS
from workloads import SUITE

OURS, LANGUAGES = "ti_runtime", ("warp", "jax")
PEERS = ("taichi", "quadrants", *LANGUAGES)
Row = dict[str, Any]
Results = dict[str, dict[str, Row]]  # by engine, and then by workload


@dataclass(frozen=True)
class Group:
    names: Sequence[str]
    peers: Sequence[str] = ("taichi", "quadrants")
    tolerance: float = 0.005


GROUPS = {
    "suite": Group(list(SUITE), PEERS),
    "others": Group(list(OTHERS)),
    "stencils": Group(list(STENCILS)),
    "branchy": Group(list(BRANCHY), ["taichi"]),
    "examples": Group(EXAMPLES, ["taichi"], tolerance=0.02),  # most start from each engine's own random numbers
}


def installed(python: str) -> dict[str, str]:
    """The folder of each peer that this interpreter has."""
    script = f"""
import importlib.util, json
specs = filter(None, map(importlib.util.find_spec, {PEERS}))
print(json.dumps({{spec.name: spec.submodule_search_locations[0] for spec in specs}}))"""
    return json.loads(subprocess.run([python, "-c", script], stdout=subprocess.PIPE, check=True).stdout)


def rows_of(python: str, script: str, module: str, arguments: Sequence[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as empty:
        # The driver and Warp keep caches of their own, which would make a second cold start warm.
        settings = {"CUDA_CACHE_DISABLE": "1", "WARP_CACHE_PATH": empty}
        settings |= {"TI_MODULE": module, "TI_SKIP_VERSION_CHECK": "ON", "DO_NOT_TRACK": "1"}
        command = [python, str(Path(__file__).with_name(script)), *arguments]
        with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True) as process:
            yield from (json.loads(line) for line in process.stdout if line.startswith("{"))


def run(engine: str, names: Sequence[str], peers: dict[str, str], options: argparse.Namespace) -> Iterator[Row]:
    python = sys.executable if engine == OURS else options.peers_python
    common = ["--arch", options.arch, *(["--threads", options.threads] if options.threads else [])]
    graphs, examples = [name for name in names if name not in EXAMPLES], [name for name in names if name in EXAMPLES]
    if graphs and engine == OURS:
        with tempfile.TemporaryDirectory() as cache:
            arguments = [*common, *graphs, "--cache", cache]
            yield from rows_of(python, "measure.py", OURS, arguments)
            for row in rows_of(python, "measure.py", OURS, [*arguments, "--runs", "0"]) if options.warm else ():
                yield {"workload": row["workload"], "warm_s": row["first_s"]}
    elif graphs and engine in LANGUAGES:  # the workloads' inputs need some module for their annotations
        module = "taichi" if "taichi" in peers else OURS
        yield from rows_of(python, "measure.py", module, [*common, *graphs, "--language", engine])
    elif graphs:
        yield from rows_of(python, "measure.py", engine, [*common, *graphs])
    if examples:
        arguments = [*common, *examples, "--wheel", peers["taichi"], "--frames", options.frames]
        arguments += ["--seconds", options.seconds]
        yield from rows_of(python, "examples.py", engine, arguments)


def disagreements(results: Results) -> list[str]:
    return [
        f"{name}: the norm of {array} is {value:.6g}, and {theirs:.6g} in {peer}"
        for group in GROUPS.values()
        for name in group.names
        for array, value in results[OURS].get(name, {}).get("norms", {}).items()
        for peer in group.peers
        if name in results[peer]
        if not math.isclose(value, theirs := results[peer][name]["norms"][array], rel_tol=group.tolerance)
    ]


def print_table(title: str, group: Group, results: Results) -> None:
    names = [name for name in group.names if any(name in rows for rows in results.values())]
    engines = [engine for engine in (OURS, *group.peers) if results[engine].keys() & set(names)]
    if not names:
        return
    print(f"\n| {title}, ms | {' | '.join(engines)} | Against the fastest peer |\n|---|{'---:|' * (len(engines) + 1)}")
    gains = {}
    for name in names:
        times = {engine: results[engine][name]["ms"] for engine in engines if name in results[engine]}
        if OURS in times and len(times) > 1:
            gains[name] = min(ms for engine, ms in times.items() if engine != OURS) / times[OURS]
        cells = [f"{times[engine]:.4g}" if engine in times else "" for engine in engines]
        print(f"| {name} | {' | '.join(cells)} | {f'{gains[name]:.2f}x' if name in gains else ''} |")
    sums = {"first_s": "Cold start, s", "warm_s": "From a warm cache, s", "total_s": "The first frames, s"}
    for key, label in sums.items():
        seconds = [[results[engine].get(name, {}).get(key) for name in names] for engine in engines]
        if any(cells := ["" if None in each else f"{sum(each):.2f}" for each in seconds]):
            print(f"| {label} | {' | '.join(cells)} | |")
    if gains:
        print(f"Geometric mean {statistics.geometric_mean(gains.values()):.2f}x, least {min(gains.values()):.2f}x")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["suite"], help=f"workloads, or the groups {', '.join(GROUPS)}")
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--engines", help="with commas between. By default all, but for Warp on the CPU: it has one thread"
    )
    parser.add_argument("--peers-python", default=sys.executable, help="the interpreter that has the peers")
    parser.add_argument("--json", type=Path, help="a file of results, for one machine and one arch")
    parser.add_argument("--threads", help="on the CPU; JAX takes no notice")
    parser.add_argument("--frames", default="0", help="of each example")
    parser.add_argument("--seconds", default=str(SECONDS), help="that each example runs for at least")
    parser.add_argument("--others", action="store_true", help="also run the group of that name")
    parser.add_argument("--warm", action="store_true", help="also time our first runs from a warm disk cache")
    options = parser.parse_intermixed_args()
    every = [name for group in GROUPS.values() for name in group.names]
    meanings = {name: [name] for name in every} | {name: group.names for name, group in GROUPS.items()} | {"all": every}
    options.peers = installed(options.peers_python)
    usual = [OURS, *(peer for peer in options.peers if (peer, options.arch) != ("warp", "cpu"))]
    options.engines = options.engines.split(",") if options.engines else usual
    if unknown := set(options.names) - meanings.keys():
        parser.error(f"{min(unknown)} is none of {', '.join(meanings)}")
    if missing := set(options.engines) - {OURS, *options.peers}:
        parser.error(f"{options.peers_python} has no engine {min(missing)}")
    options.names = {name for word in options.names + ["others"] * options.others for name in meanings[word]}
    if options.names & set(EXAMPLES) and "taichi" not in options.peers:
        parser.error(f"the examples come with the package taichi, which {options.peers_python} lacks")
    return options


def main() -> int:
    options = read_options()
    results: Results = {engine: {} for engine in (OURS, *PEERS)}
    conditions = {"arch": options.arch, "threads": options.threads}
    if options.json and options.json.exists():
        saved = json.loads(options.json.read_text())
        if saved["conditions"] != conditions:
            sys.exit(f"{options.json} holds results for {saved['conditions']}")
        results |= saved["results"]
    wrong = []
    for engine in options.engines:
        groups = [group for group in GROUPS.values() if engine in (OURS, *group.peers)]
        names = [name for group in groups for name in group.names if name in options.names]
        rows = results[engine] = {name: row for name, row in results[engine].items() if name not in names}
        for row in run(engine, names, options.peers, options):
            rows.setdefault(row["workload"], {}).update(row)
            if options.json:
                options.json.write_text(json.dumps({"conditions": conditions, "results": results}, indent=1))
        wrong += [f"{name}: {engine} gave no result" for name in names if name not in rows]
    for title, group in GROUPS.items():
        print_table(title, group, results)
    wrong += disagreements(results)
    is_compared = any(results[peer].keys() & results[OURS].keys() for peer in PEERS)
    print(
        "\n" + ("\n".join(wrong) or ("All norms agree." if is_compared else "No result was checked against another."))
    )
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
