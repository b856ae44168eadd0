"""A schedule is nothing but IR: its fields and its compiled code are looked up in an environment."""

import enum
from dataclasses import fields, is_dataclass, replace

import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import AMOUNT, COUNT, FLAG, Ints, X, add, ints, listed, sequence
from ti_runtime import tooling
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cpu, Cuda
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import External, Repeat, fields_of
from ti_runtime.runtime.launcher import Launcher, nothing_known

PLAIN = {tuple, frozenset, str, int, float, bool, type(None), DataType}


def classes_within(schedule):
    seen, pending = {}, [schedule]
    while pending:
        thing = pending.pop()
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if isinstance(thing, tuple | frozenset):
            pending += thing
        elif type(thing).__module__.startswith("ti_runtime.ir.") and not isinstance(thing, enum.Enum):
            pending += [getattr(thing, each.name) for each in fields(thing)] if is_dataclass(thing) else []
            pending += getattr(thing, "__dict__", {}).values()
    return set(map(type, seen.values()))


def above_the_ir(classes):
    return {each for each in classes - PLAIN if not each.__module__.startswith("ti_runtime.ir.")}


@pytest.mark.parametrize("dialect", [Cpu(Options(threads=4)), Cuda(Options(compute_capability=90))], ids=["cpu", "sm"])
def test_a_schedule_holds_only_ir_before_and_after_every_pass(cpu, tmp_path, dialect):
    table = ti.Vector.field(2, ti.f32, 8)

    @ti.kernel
    def scatter(x: Ints):
        for i in x:
            table[x[i] % 8][0] += ti.random()
        print(table[0])

    @ti.cuda_kernel("__device__ void clear(ti::array<i32, 1> x) { x(0) = 0; }")
    def clear(x: Ints): ...

    module = ti.aot.Module()
    module.add_kernel(scatter)
    module.save(tmp_path)
    builder = ti.graph.GraphBuilder()
    body = sequence(builder, (scatter, X), (ti.aot.load(tmp_path).scatter, X), (clear, X), (add, X, AMOUNT))
    builder.repeat_while(body, FLAG, COUNT)
    lowering = tooling._lowering(builder)
    schedule, builds = lowering.schedule, lowering.environment.builds
    found = classes_within(schedule)
    assert found >= {ir.Kernel, External, Repeat, ir.FieldSlot, ir.Atomic, ir.Message}
    facts = nothing_known(schedule.params, may_overlap=False)
    compile_schedule(
        schedule, facts, dialect, False, observe=lambda _, made: found.update(classes_within(made)), builds=builds
    )
    assert ir.MappedTask in found
    assert above_the_ir(found) == set()
    assert above_the_ir(classes_within(replace(ir.LOG, owner=table._view))) == {type(table._view)}


def test_one_schedule_runs_on_other_fields_in_another_environment(arch):
    first, second = ti.field(ti.i32, 2), ti.field(ti.i32, 2)

    @ti.kernel
    def keep(x: Ints):
        for i in first:
            first[i] = x[i]

    x = ints([3, 4])
    instance = keep.instance((x._view.type,), [x])
    original, (slot,) = instance.launcher, fields_of(instance.code)
    elsewhere = replace(original.environment, fields={slot: second._view})
    Launcher(original.program, "keep", original.schedule, elsewhere, as_kernel=True).run([x._view])
    assert (listed(first), listed(second)) == ([0, 0], [3, 4])
