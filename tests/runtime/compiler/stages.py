"""Compiling without a device, to look at what each pass makes."""

import ti_runtime as ti
from ti_runtime import tooling
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cpu, Cuda
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.graph import Arg, ArgKind, GraphBuilder
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import distinct
from ti_runtime.ir.verifier import verify_schedule


def schedule_of(calls, layouts, count=1):
    """A repeat of `calls` on arrays of f32, or of i32 if their names begin with int_, and the facts of those.

    A layout may be given as a shape, or as a number of axes if the plan is to read the shape at run time. A `count` of
    None is an argument, and so is one of "while", which makes a long loop on the array `flag`.
    """
    layouts = {name: ir.Layout.packed(each) if isinstance(each, tuple) else each for name, each in layouts.items()}
    ndims = {name: each if isinstance(each, int) else len(each.shape) for name, each in layouts.items()}
    layouts = {name: None if isinstance(each, int) else each for name, each in layouts.items()}
    builder = GraphBuilder()
    body = builder.create_sequential()
    for kernel, names in calls:
        dtypes = [(name, ti.i32 if name.startswith("int_") else ti.f32) for name in names.split()]
        body.dispatch(kernel, *(Arg(ArgKind.NDARRAY, name, dtype, ndim=ndims[name]) for name, dtype in dtypes))
    turns = count if isinstance(count, int) else Arg(ArgKind.SCALAR, "count", ti.i32)
    if count == "while":
        tooling.repeat_long_while(builder, body, Arg(ArgKind.NDARRAY, "flag", ti.i32, ndim=0), turns)
    else:
        builder.repeat(body, turns)
    schedule = tooling._lowering(builder).schedule
    return schedule, tuple(Facts(layouts[p.name]) if isinstance(p, ir.Buffer) else None for p in schedule.params)


def dialect_of(machine, **options):
    return {"cpu": Cpu, "cuda": Cuda}[machine](Options(threads=4, compute_capability=90, **options))


def stages(machine, calls, layouts, count=1, **options):
    """The schedule after each pass that ran, by its name and in order."""
    found = {}

    def observe(name, schedule):
        verify_schedule(schedule)
        found[name] = schedule

    compile_schedule(*schedule_of(calls, layouts, count), dialect_of(machine, **options), False, observe=observe)
    return found


def tasks(schedule):
    return [node for node in distinct(schedule.nodes) if isinstance(node, ir.Task)]


def functions(schedule):
    return [function for task in tasks(schedule) for function in task.functions]


def statements(schedule, kind=ir.Statement):
    """Those of all its tasks. Of a mapped one, only what every thread runs."""
    blocks = []
    for task in tasks(schedule):
        blocks += [each.main for each in task.functions] if isinstance(task, ir.MappedTask) else [walk.whole(task)]
    return [each for block in blocks for each in walk.statements(block) if isinstance(each, kind)]
