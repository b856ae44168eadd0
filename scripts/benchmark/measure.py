"""Times workloads on the engine that TI_MODULE names, and prints one JSON line for each.

`first_s` is building, compiling and the first run. `ms` is the median wall time of one synchronised graph run. `norms`
fingerprints the state after the first run, so that engines can be checked against each other. Quadrants has no
ti.graph: it is timed both by direct calls and through its own graph kernels, and the faster counts.
"""

import argparse
import json
import linecache
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from others import OTHERS
from workloads import SUITE, Workload, ti

Arrays = dict[str, Any]
Run = Callable[[], object]


def element_type(shape: tuple[int, ...]) -> Any:
    if not shape:
        return ti.f32
    return ti.types.vector(shape[0], ti.f32) if len(shape) == 1 else ti.types.matrix(*shape, ti.f32)


def allocate(work: Workload) -> Arrays:
    arrays = {}
    for name, (value, element) in work.arrays.items():
        arrays[name] = ti.ndarray(element_type(element), value.shape[: value.ndim - len(element)])
        arrays[name].from_numpy(value)
    return arrays


def as_graph(work: Workload, arrays: Arrays) -> Run:
    kernels = {fn: ti.kernel(fn) for fn, _ in work.steps}
    symbols = {
        name: ti.graph.Arg(ti.graph.ArgKind.NDARRAY, name, element_type(element), ndim=value.ndim - len(element))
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
    unroll = min(work.repeat, 10)
    scope = {"ti": ti} | {fn.__name__: ti.func(fn) for fn, _ in work.steps}
    for name, (value, element) in work.arrays.items():
        scope[f"{name}_type"] = ti.types.ndarray(dtype=element_type(element), ndim=value.ndim - len(element))
    lines = [f"def whole({', '.join(f'{name}: {name}_type' for name in arrays)}):\n"]
    lines += [f"    {fn.__name__}({', '.join(names.split())})\n" for fn, names in work.steps] * unroll
    filename = f"whole_{id(work)}.py"
    linecache.cache[filename] = (0, None, lines, filename)
    exec(compile("".join(lines), filename, "exec"), scope)
    whole = ti.kernel(graph=True)(scope["whole"])
    return lambda: [whole(*arrays.values()) for _ in range(work.repeat // unroll)]


def timed(action: Run) -> float:
    start = time.perf_counter()
    action()
    ti.sync()
    return time.perf_counter() - start


def norm(array: np.ndarray) -> float:
    flat = array.reshape(-1)
    return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64)))


def start(work: Workload, prepare: Callable[[Workload, Arrays], Run]) -> tuple[Arrays, Run, float]:
    arrays = allocate(work)
    ti.sync()
    begin = time.perf_counter()
    run = prepare(work, arrays)
    timed(run)
    return arrays, run, round(time.perf_counter() - begin, 4)


def measure(work: Workload, prepare: Callable[[Workload, Arrays], Run], runs: int) -> dict[str, Any]:
    arrays, run, first = start(work, prepare)
    norms = {name: norm(array.to_numpy()) for name, array in arrays.items()}
    timed(run)
    ms = 1e3 * statistics.median(timed(run) for _ in range(runs))
    return {"mode": prepare.__name__, "ms": round(ms, 4), "first_s": first, "norms": norms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUITE))
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--runs", type=int, default=7, help="0 times only the first run")
    parser.add_argument("--cache", help="a folder for the disk cache, which is otherwise off")
    options = parser.parse_args()
    modes = [as_graph]
    if ti.__name__ == "quadrants":
        modes = [as_calls, as_graph_kernel] if options.arch == "cuda" else [as_calls]
    cache = {"offline_cache_file_path": options.cache} if options.cache else {}
    for name in options.names:
        ti.init(arch=getattr(ti, options.arch), enable_fallback=False, offline_cache=bool(cache), **cache)
        build, on_cuda, on_cpu = (SUITE | OTHERS)[name]
        work = build(*(on_cuda if options.arch == "cuda" else on_cpu))
        if options.runs:
            result = min((measure(work, mode, options.runs) for mode in modes), key=lambda found: found["ms"])
        else:
            result = {"first_s": start(work, modes[0])[2]}
        print(json.dumps({"engine": ti.__name__, "workload": name} | result), flush=True)


if __name__ == "__main__":
    main()
