"""The IR and the code of a few small programs, so that a change to the compiler shows as a change to these files.

`TI_UPDATE_GOLDEN=1` writes them again. Read the difference before committing it.
"""

import os
import re
from pathlib import Path

import pytest

import ti_runtime as ti
from tests.runtime.compiler.stages import dialect_of, schedule_of, stages
from ti_runtime.compiler.emit.dialects import header
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.ir.printer import schedule_text

Line, Plate = ti.types.ndarray(ti.f32, 1), ti.types.ndarray(ti.f32, 2)


@ti.kernel
def axpy(x: Line, y: Line):
    for i in x:
        y[i] += 2.5 * x[i]


@ti.kernel
def norm(y: Line, total: Line):
    for i in y:
        total[0] += y[i] * y[i]


@ti.kernel
def smooth(a: Plate, b: Plate):
    for i, j in a:
        b[i, j] = (a[i, (j - 1) % a.shape[1]] + a[i, (j + 1) % a.shape[1]]) / 2


PROGRAMS = {
    "fused_reduction": ([(axpy, "x y"), (norm, "y total")], {"x": (4096,), "y": (4096,), "total": (1,)}),
    "periodic_stencil": ([(smooth, "a b")], {"a": (40, 100), "b": (40, 100)}),
}


@pytest.mark.parametrize("suffix", ["ir", "cpp", "cu"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_compiles_to_its_golden_file(cpu, name, suffix):
    if suffix == "ir":
        text = re.sub(r"  # test_golden.py:\d+", "", schedule_text(stages("cpu", *PROGRAMS[name])["fuse"])) + "\n"
    else:
        dialect = dialect_of({"cpp": "cpu", "cu": "cuda"}[suffix])
        source = compile_schedule(*schedule_of(*PROGRAMS[name]), dialect, False).build.source
        text = source.removeprefix(dialect.prelude([])).removeprefix(header("cpu_lanes.h")).lstrip()
    path = Path(__file__).parent / "golden" / f"{name}.{suffix}"
    if os.environ.get("TI_UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()
