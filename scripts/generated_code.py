"""Writes the code that the benchmark and the simulations compile to, for both back ends. It needs no GPU.

To see what a change does to generated code, run it before and after, and compare the two folders:

    python -m scripts.generated_code FOLDER
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import ti_flows

import ti_runtime as ti
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cpu, Cuda
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.runtime.launcher import Launcher

ROOT = Path(__file__).parents[1]
DIALECTS = {"cpp": Cpu(Options(threads=16)), "cu": Cuda(Options(compute_capability=90))}


@contextlib.contextmanager
def recorded(stem: Path, *suffixes: str) -> Iterator[None]:
    """Each plan that is made meanwhile goes into the files, and none is compiled."""
    sources: dict[str, list[str]] = {suffix: [] for suffix in suffixes}

    def record(launcher: Launcher, facts: Any) -> Any:
        builds = launcher.environment.builds
        for suffix, found in sources.items():
            build = compile_schedule(launcher.schedule, facts, DIALECTS[suffix], as_kernel=False, builds=builds).build
            found += [f"// {line}" for line in (*build.notes, build.steps)] + [build.source]
        return mock.MagicMock()

    with (
        mock.patch.object(Launcher, "compile", record),
        mock.patch.object(Launcher, "check_compiles"),
        mock.patch("ti_runtime.runtime.launcher.Binding"),
    ):
        yield
    for suffix, found in sources.items():
        stem.with_suffix(f".{suffix}").write_text("\n".join(found))


def main(folder: Path) -> None:
    sys.path.append(str(ROOT / "scripts/benchmark"))
    import measure

    folder.mkdir(parents=True, exist_ok=True)
    for name, (build, on_cuda, on_cpu) in (measure.WORKLOADS).items():
        for suffix, sizes in {"cu": on_cuda, "cpp": on_cpu}.items():
            ti.init(arch=ti.cpu)
            work = build(*sizes)
            with recorded(folder / f"benchmark-{name}", suffix), mock.patch.object(ti.Ndarray, "from_numpy"):
                measure.as_graph(work, measure.allocate(work))()
    for job in sorted((ROOT / "configs").glob("*.yaml")):
        with (
            recorded(folder / f"simulation-{job.stem}", *DIALECTS),
            mock.patch.object(ti.graph.CompiledGraph, "explain"),
        ):
            ti_flows.check(job, ["arch=cpu", "sweep="])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
