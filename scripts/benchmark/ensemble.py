"""Time an ensemble of the shipped Ising job at n = 64, saving every tenth step.

    python -m scripts.benchmark.ensemble [--arch cuda] [--members 2400] [--steps 100] [--jax PYTHON]

Each figure comes from a new process. The time of a member is that of the whole run, less that of the least ensemble.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ISING = Path(__file__).parents[2] / "configs/ising.yaml"
TEMPERATURES = [round(1.7 + 0.1 * k, 1) for k in range(12)]
N, PASSES, EVERY = 64, 25, 10


def run_ensemble(arch: str, members: int, steps: int, output: str) -> dict[str, float]:
    import ti_flows

    ensemble = {"temperature": TEMPERATURES, "seeds": members // len(TEMPERATURES)}
    keys = {"arch": arch, "params.n": N, "steps": steps, "save.every": EVERY, "sweep": None, "ensemble": ensemble}
    began = time.perf_counter()
    ti_flows.run(ISING, keys | {"output": output}, local=True)
    return {"seconds": time.perf_counter() - began, "MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def read(output: str) -> dict[str, float]:
    import ti_flows
    import xarray
    import zarr  # noqa: F401

    xarray.Variable("x", [0])  # For its first array, xarray imports Dask and CuPy if they are installed.
    began = time.perf_counter()
    data = ti_flows.open(output)
    means = data.magnetisation.mean("seed").isel(step=-1).values
    seconds = time.perf_counter() - began
    data.spins.mean("seed").load()
    return {"scalar": seconds, "all": time.perf_counter() - began, "coldest": means[0], "hottest": means[-1]}


def bare_graph(arch: str, members: int, steps: int) -> dict[str, float]:
    """One graph for all the steps, run for each member in turn. It saves nothing."""
    import runpy

    import ti_runtime as ti
    from ti_runtime.graph import Arg, ArgKind, GraphBuilder

    ti.init(arch=getattr(ti, arch), cpu_max_num_threads=1, enable_fallback=False)
    kernels, builder = runpy.run_path(str(ISING.with_suffix(".py"))), GraphBuilder()
    spins, total = Arg(ArgKind.NDARRAY, "spins", ti.i8, ndim=2), Arg(ArgKind.NDARRAY, "total", ti.f64, ndim=0)
    both, step = builder.create_sequential(), builder.create_sequential()
    for colour in (0, 1):
        both.dispatch(
            kernels["flip"], spins, Arg(ArgKind.SCALAR, f"c{colour}", ti.i32), Arg(ArgKind.SCALAR, "t", ti.f32)
        )
    step.repeat(both, PASSES)
    step.dispatch(kernels["measure"], spins, total)
    builder.repeat(step, steps)
    graph, args = (
        builder.compile(),
        {"spins": ti.ndarray(ti.i8, (N, N)), "total": ti.ndarray(ti.f64, ()), "c0": 0, "c1": 1},
    )
    graph.run(args | {"t": 2.0})
    ti.sync()
    began = time.perf_counter()
    for member in range(members):
        args["spins"].fill(1)
        graph.run(args | {"t": TEMPERATURES[member % len(TEMPERATURES)]})
    ti.sync()
    return {"seconds": time.perf_counter() - began}


def under_vmap(members: int, steps: int) -> dict[str, float]:
    """The same model in JAX. Each snapshot comes to the host, and none is written."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    is_black = (jnp.arange(N)[:, None] + jnp.arange(N)) % 2 == 1

    def both_colours(spins: Any, key: Any, temperature: Any) -> Any:
        chance = jax.random.uniform(key, spins.shape)  # A square uses its number in one of the two half passes.
        for colour in (~is_black, is_black):
            around = sum(jnp.roll(spins, shift, axis) for shift in (-1, 1) for axis in (0, 1))
            spins = jnp.where(colour & (chance < jnp.exp(-2 * spins * around / temperature)), -spins, spins)
        return spins

    @jax.jit
    @jax.vmap
    def to_next_snapshot(spins: Any, key: Any, temperature: Any) -> Any:
        key, *_ = keys = jax.random.split(key, EVERY * PASSES + 1)
        spins, _ = jax.lax.scan(lambda now, each: (both_colours(now, each, temperature), None), spins, keys[1:])
        return spins, key, jnp.abs(spins.sum(dtype=jnp.int32)) / N**2

    first = jnp.ones((members, N, N), jnp.int8), jax.random.split(jax.random.key(0), members)
    temperatures = jnp.resize(jnp.array(TEMPERATURES, jnp.float32), members)
    jax.block_until_ready(to_next_snapshot(*first, temperatures))
    (spins, keys), began = first, time.perf_counter()
    for _ in range(steps // EVERY):
        spins, keys, magnetisation = to_next_snapshot(spins, keys, temperatures)
        np.asarray(spins), np.asarray(magnetisation)
    means = np.asarray(magnetisation).reshape(-1, len(TEMPERATURES)).mean(0).tolist()
    return {"seconds": time.perf_counter() - began, "coldest": means[0], "hottest": means[-1]}


def started(function: str, *args: object, python: str = sys.executable) -> "subprocess.Popen[str]":
    code = f"import runpy, json; print(json.dumps(runpy.run_path({__file__!r})[{function!r}](*{args!r})))"
    return subprocess.Popen([python, "-c", code], stdout=subprocess.PIPE, text=True)


def ended(process: "subprocess.Popen[str]") -> dict[str, float]:
    printed = process.communicate()[0]
    if process.returncode:
        raise SystemExit(process.returncode)
    figures: dict[str, float] = json.loads(printed.splitlines()[-1])
    return figures


def main() -> None:
    from ti_runtime.backends.cpu.backend import usable_cores

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--members", type=int, default=2400)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--jax", metavar="PYTHON", help="a Python that has JAX, to time the model under vmap")
    parser.add_argument("--tenfold", action="store_true", help="also run ten times the members")
    given = parser.parse_args()
    arch, members, steps, least = given.arch, given.members, given.steps, len(TEMPERATURES)
    with tempfile.TemporaryDirectory() as folder:

        def timed(count: int, name: str) -> dict[str, float]:
            return ended(started("run_ensemble", arch, count, steps, f"{folder}/{name}"))

        timed(least, "compiled")
        start_up, whole = timed(least, "least"), timed(members, "whole")
        each = (whole["seconds"] - start_up["seconds"]) / (members - least)
        print(f"{members:,} members: {whole['seconds']:.2f} s, {1000 * each:.3f} ms a member, {whole['MiB']:.0f} MiB")
        found, files = (
            ended(started("read", f"{folder}/whole")),
            sum(p.is_file() for p in Path(folder, "whole").rglob("*")),
        )
        print(f"{files} files. Opening and a mean: {found['scalar']:.2f} s, and with the spins' {found['all']:.2f} s")
        print(f"The last magnetisation goes from {found['coldest']:.3f} to {found['hottest']:.3f}")
        if given.tenfold:
            more = timed(10 * members, "tenfold")
            print(
                f"Ten times the members: {more['seconds'] / whole['seconds']:.2f} times as long, {more['MiB']:.0f} MiB"
            )
    processes = usable_cores() if arch == "cpu" else 1
    share = members // processes if arch == "cpu" else least
    running = [started("bare_graph", arch, share, steps) for _ in range(processes)]
    bare = max(ended(process)["seconds"] for process in running) / (share * processes)
    print(f"The bare graph, {processes} at once: {1000 * bare:.3f} ms a member. Ours takes {each / bare:.3f} of it")
    if given.jax:
        peer = ended(started("under_vmap", members, steps, python=given.jax))
        print(
            f"JAX: {1000 * peer['seconds'] / members:.3f} ms a member, {peer['coldest']:.3f} to {peer['hottest']:.3f}"
        )


if __name__ == "__main__":
    main()
