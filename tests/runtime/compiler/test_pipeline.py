"""Looking into the pipeline: printing, verifying and skipping passes."""

import inspect
import re
from dataclasses import replace

import pytest

import ti_runtime as ti
from tests.runtime.compiler.stages import dialect_of, schedule_of, stages, statements
from ti_runtime.compiler import pipeline
from ti_runtime.compiler.passes.common import Pass
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import with_tasks_replaced
from ti_runtime.ir.verifier import InvalidIRError

Line = ti.types.ndarray(ti.f32, 1)
LAYOUTS = {"a": (1000,), "b": (1000,)}


@ti.func
def halved(a: Line, i):
    return a[i] / 2


@ti.kernel
def pour(a: Line, b: Line):
    for i in a:
        if i > 2:
            b[i] += halved(a, i)


def line_of(text):
    lines = inspect.getsource(inspect.getmodule(line_of)).splitlines()
    return ir.Line(__file__, 1 + next(number for number, line in enumerate(lines) if line.strip() == text))


def compiled(machine="cpu", **options):
    return pipeline.compile_schedule(*schedule_of([(pour, "a b")], LAYOUTS), dialect_of(machine, **options), False)


@pytest.mark.parametrize("machine", ["cpu", "cuda"])
def test_statements_keep_their_lines_through_every_pass(cpu, machine):
    expected = {"a": line_of("return a[i] / 2"), "b": line_of("b[i] += halved(a, i)")}
    for name, schedule in stages(machine, [(pour, "a b")], LAYOUTS).items():
        accesses = statements(schedule, ir.Load | ir.Store | ir.Atomic)
        assert {(each.place.storage.name, each.line) for each in accesses} == expected.items(), name


@pytest.mark.parametrize("machine", ["cpu", "cuda"])
def test_the_passes_that_are_named_are_printed_in_order(cpu, machine, monkeypatch, capsys):
    monkeypatch.setenv("TI_PRINT_PASSES", "all")
    compiled(machine)
    passes = [each.name for group in pipeline.passes_of(machine) for each in group]
    printed = re.findall("== after (.*)", capsys.readouterr().err)
    assert printed == ["trace", *dict(pipeline.KERNEL_PASSES), "link", *passes]
    monkeypatch.setenv("TI_PRINT_PASSES", "link,demote_atomics")
    compiled(machine)
    _, before, after = capsys.readouterr().err.split("== after")
    assert re.search(rf"atomic add .* # test_pipeline.py:{line_of('b[i] += halved(a, i)').number}", before)
    assert "atomic " not in after


def test_a_faulty_pass_is_named_with_the_users_line(cpu, monkeypatch):
    def without_its_axis(schedule, options):
        fresh = ir.Axis(ir.var(ti.i32), ir.ZERO, ir.const(9))
        return with_tasks_replaced(schedule, ir.LoopTask, lambda task: replace(task, axes=(fresh,)))

    monkeypatch.setattr("ti_runtime.compiler.passes.cpu.ARRANGING", (Pass("order_axes", without_its_axis),))
    where = rf"test_pipeline.py:{line_of('if i > 2:').number}"
    with pytest.raises(InvalidIRError, match=f"After order_axes: variable is used outside its scope at .*{where}"):
        compiled()


def test_optimisations_are_skipped_by_name_and_a_misspelt_one_is_refused(cpu, monkeypatch):
    assert "ti_atomic" not in compiled("cuda").build.source.split("k0_pour", 1)[1]
    monkeypatch.setenv("TI_SKIP_PASSES", "demote_atomics,late_demote_atomics")
    assert "ti_atomic" in compiled("cuda").build.source.split("k0_pour", 1)[1]
    monkeypatch.setenv("TI_SKIP_PASSES", "fuse,pele")
    with pytest.raises(ti.TaichiRuntimeError, match=r"TI_SKIP_PASSES names pele, .* peel"):
        compiled()


def test_without_optimisation_only_the_passes_that_a_machine_needs_run(cpu):
    assert not stages("cuda", [(pour, "a b")], LAYOUTS, optimize=False).keys() & pipeline.optimisations()
