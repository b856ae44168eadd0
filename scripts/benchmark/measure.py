"""Times workloads on the engine that TI_MODULE names, or in another language, and prints one JSON line for each.

`first_s` is building, compiling and the first run. `ms` is the median wall time of one synchronised graph run. `norms`
fingerprints the state after the first run, so that engines can be checked against each other. They are taken with BLAS,
whose threads then spin during the timed runs, as they do in users' programs; OPENBLAS_NUM_THREADS=1 shows a quiet
machine.

An engine that has several ways to run a workload is timed in each, and the fastest counts. Quadrants, which has no
ti.graph, has direct calls and its own graph kernels.
"""

import argparse
import importlib
import json
import linecache
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from branchy import BRANCHY
from others import OTHERS
from stencils import STENCILS
from workloads import SUITE, Prepared, Workload, ti

WORKLOADS = SUITE | OTHERS | STENCILS | BRANCHY

Arrays = dict[str, Any]
Run = Callable[[], object]
Way = Callable[[], Callable[[], Prepared]]  # puts the arrays on the device, and returns what builds the program


def element_type(value: np.ndarray, shape: tuple[int, ...]) -> Any:
    dtype = ti.i32 if value.dtype.kind == "i" else ti.f32
    if not shape:
        return dtype
    return ti.types.vector(shape[0], dtype) if len(shape) == 1 else ti.types.matrix(*shape, dtype)


def allocate(work: Workload) -> Arrays:
    arrays = {}
    for name, (value, element) in work.arrays.items():
        arrays[name] = ti.ndarray(element_type(value, element), value.shape[: value.ndim - len(element)])
        arrays[name].from_numpy(value)
    return arrays


def as_graph(work: Workload, arrays: Arrays) -> Run:
    kernels = {fn: ti.kernel(fn) for fn, _ in work.steps}
    symbols = {
        name: ti.graph.Arg(ti.graph.ArgKind.NDARRAY, name, element_type(value, element), ndim=value.ndim - len(element))
        for name, (value, element) in work.arrays.items()
    }
    builder = ti.graph.GraphBuilder()
    body = builder.create_sequential()
    for fn, names in work.steps:
        body.dispatch(kernels[fn], *(symbols[name] for name in names.split()))
    for _ in range(work.repeat):
        builder.append(body)
    graph = builder.compile()
    return lambda: graph.run(arrays)


def as_calls(work: Workload, arrays: Arrays) -> Run:
    kernels = {fn: ti.kernel(fn) for fn, _ in work.steps}
    calls = [(kernels[fn], [arrays[name] for name in names.split()]) for fn, names in work.steps]
    return lambda: [kernel(*args) for kernel, args in calls * work.repeat]


def as_graph_kernel(work: Workload, arrays: Arrays) -> Run:
    unroll = max(turns for turns in range(1, 13) if work.repeat % turns == 0)
    scope = {"ti": ti} | {f"step{k}": ti.func(fn) for k, (fn, _) in enumerate(work.steps)}
    for name, (value, element) in work.arrays.items():
        scope[f"{name}_type"] = ti.types.ndarray(dtype=element_type(value, element), ndim=value.ndim - len(element))
    lines = [f"def whole({', '.join(f'{name}: {name}_type' for name in arrays)}):\n"]
    lines += [f"    step{k}({', '.join(names.split())})\n" for k, (_, names) in enumerate(work.steps)] * unroll
    filename = f"whole_{id(work)}.py"
    linecache.cache[filename] = (0, None, lines, filename)
    exec(compile("".join(lines), filename, "exec"), scope)
    whole = ti.kernel(graph=True)(scope["whole"])
    return lambda: [whole(*arrays.values()) for _ in range(work.repeat // unroll)]


def upload(work: Workload, build: Callable[[Workload, Arrays], Run]) -> Callable[[], Prepared]:
    arrays = allocate(work)
    ti.sync()

    def prepare() -> Prepared:
        run = build(work, arrays)
        return Prepared(lambda: (run(), ti.sync()), lambda name: arrays[name].to_numpy())

    return prepare


def ways(kind: str, work: Workload, arch: str) -> dict[str, Way]:
    builds = [as_graph]
    if ti.__name__ == "quadrants":
        # The compiler of Quadrants 1.6.0 aborts on the graph kernel of `elastic`.
        builds = [as_calls, as_graph_kernel] if arch == "cuda" and kind != "elastic" else [as_calls]
    return {build.__name__: partial(upload, work, build) for build in builds}


def timed(action: Run) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(work: Workload, way: Way, runs: int) -> dict[str, Any]:
    prepare = way()
    begin = time.perf_counter()
    prepared = prepare()
    prepared.run()
    first = {"first_s": round(time.perf_counter() - begin, 4)}
    if not runs:
        return first
    norms = {name: float(np.linalg.norm(prepared.read(name).astype(np.float64))) for name in work.arrays}
    prepared.run()
    ms = 1e3 * statistics.median(timed(prepared.run) for _ in range(runs))
    return {"ms": round(ms, 4), **first, "norms": norms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUITE))
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--language", choices=["warp", "jax"], help="run its version of the reference workloads")
    parser.add_argument("--runs", type=int, default=7, help="0 times only the first run")
    parser.add_argument("--threads", type=int, help="on the CPU")
    parser.add_argument("--cache", help="a folder for the disk cache, which is otherwise off")
    options = parser.parse_args()
    settings = {"enable_fallback": False, "offline_cache": bool(options.cache)}
    settings |= {"offline_cache_file_path": options.cache} if options.cache else {}
    settings |= {"cpu_max_num_threads": options.threads} if options.threads else {}
    for name in options.names:
        if not options.language:
            ti.init(arch=getattr(ti, options.arch), **settings)
        build, on_cuda, on_cpu = WORKLOADS[name]
        work = build(*(on_cuda if options.arch == "cuda" else on_cpu))
        if options.language:
            found = importlib.import_module(f"in_{options.language}").ways(build.__name__, work, options.arch)
        else:
            found = ways(build.__name__, work, options.arch)
        results = [{"mode": mode} | measure(work, way, options.runs) for mode, way in found.items()]
        best = min(results, key=lambda result: result.get("ms", 0))
        print(json.dumps({"engine": options.language or ti.__name__, "workload": name} | best), flush=True)


if __name__ == "__main__":
    main()
