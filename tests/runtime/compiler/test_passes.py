"""What each pass does to a small program. `TI_SKIP_PASSES=NAME` makes the case of that name fail."""

from dataclasses import dataclass, field

import pytest

import ti_runtime as ti
from tests.runtime.compiler.stages import functions, schedule_of, stages, statements, tasks
from ti_runtime.compiler import pipeline
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

Array = ti.types.ndarray(ti.f32)


@ti.kernel
def double(a: Array):
    for index in ti.grouped(a):
        a[index] = 2 * a[index]


@ti.kernel
def add_to(a: Array, b: Array):
    for i in a:
        b[i] += a[i]


@ti.kernel
def roll_by_first(a: Array, b: Array):
    shift = int(a[0])
    for i in b:
        b[i] = a[(i + shift) % a.shape[0]]


@ti.kernel
def add_twice(a: Array, b: Array):
    for i in a:
        b[2 * i] += a[i]
        b[2 * i] += a[i]


@ti.kernel
def total_into_last(a: Array, b: Array):
    for i in a:
        b[b.shape[0] - 1] += b[0] * a[i]


@ti.kernel
def add_rows_to(a: Array, b: Array):
    for i in b:
        for j in range(a.shape[1]):
            b[i] += a[i, j]


@ti.kernel
def divide(a: Array, b: Array):
    for i in a:
        b[i] = a[i] / a[0] + a[i] / (a.shape[0] + 0.5)


@ti.kernel
def total(a: Array, b: Array):
    for i in a:
        b[0] += a[i]


@ti.kernel
def product_into(a: Array, b: Array, c: Array):
    for i, j in a:
        c[0] += a[i, j] * b[i, j]


@ti.kernel
def sum_rows(a: Array, b: Array):
    for i, j in a:
        b[i] += a[i, j]


@ti.kernel
def dot_rows(a: Array, b: Array):
    for i in b:
        found = 0.0
        for j in range(a.shape[1]):
            found += a[i, j]
        b[i] = found


@ti.kernel
def count_values(a: Array, b: Array):
    for i in a:
        b[int(a[i])] += 1


@ti.kernel
def blur(a: Array, b: Array):
    for i, j in a:
        b[i, j] = 0.5 * (a[i, (j + 1) % a.shape[1]] + a[i, (j - 1) % a.shape[1]])


@ti.kernel
def relax(a: Array):
    for i in a:
        a[i] = 0.9 * a[i] + 0.1


@ti.kernel
def shift(a: Array, b: Array):
    for i in range(a.shape[0] - 1):
        b[i] = a[i + 1]


@ti.kernel
def double_and_mark(a: Array, b: Array):
    for i in a:
        a[i] *= 2
    b[0] = 1


@ti.kernel
def deposit(a: Array, b: Array, c: Array):
    for i in a:
        b[int(a[i])] += 1
        c[int(a[i])] += a[i]


@ti.kernel
def deposit_rows(a: Array, b: Array):
    for i in a:
        for k in ti.static(range(12)):
            b[int(a[i]), k] += k


@ti.kernel
def copy_pairs(a: Array, b: Array):
    for i in range(a.shape[0]):
        b[i, 0] = a[i, 1]
        b[i, 1] = a[i, 0]


@ti.kernel
def blacken(a: Array):
    for i, j in a:
        if (i + j) % 2 == 0:
            a[i, j] = 0


def atomics(schedule):
    return [each.place.storage for each in statements(schedule, ir.Atomic) if isinstance(each.place.storage, ir.Buffer)]


def loads_of(name, block):
    return [each for each in block if isinstance(each, ir.Load) and getattr(each.place.storage, "name", "") == name]


def operations(block):
    return {value.op for value in walk.values(block)}


def innermost_loops(schedule):
    loops = statements(schedule, ir.For)
    return [each for each in loops if not any(isinstance(inner, ir.For) for inner in walk.statements(each.body))]


def has_an_interior_loop(schedule):
    """And one loop for all its edges."""
    wraps = [bool(operations(loop.body) & {"mod", "rem", "select"}) for loop in innermost_loops(schedule)]
    return wraps == [False, True]


def has_the_points_inside_the_turns(schedule):
    turns = [each for each in statements(schedule, ir.For) if walk.known_turns(each.axis) == 50]
    return any(isinstance(inner, ir.For) for each in turns for inner in each.body)


@ti.kernel
def halvings(a: Array, b: Array):
    for i in a:
        left = a[i]
        while ti.sqrt(left * left) > 0.5:
            left /= 2
            b[i] += 1


@ti.kernel
def sum_those_near(a: Array, b: Array):
    for i in a:
        found = 0.0
        for cell in range(i % 7, i % 7 + 3):
            for j in range(int(b[cell]), int(b[cell + 1])):
                if abs(a[i] - a[j]) < 0.1:
                    found += a[j] / a[0] / a[1] / a[2] / a[3] / a[4]
        b[10 + i] = found


@ti.kernel
def sum_those_listed(a: Array, b: Array, lengths: ti.types.ndarray(), listed: ti.types.ndarray()):
    for i in a:
        for cell in range(9):
            for slot in range(lengths[cell]):
                b[i] = 0.5 * b[i] + a[listed[cell, slot]]


@ti.kernel
def count_roots(a: Array, b: Array):
    for i in a:
        b[int(ti.sqrt(a[i] * a[i]) + 1)] += ti.exp(a[i])


@dataclass
class Case:
    name: str
    machine: str
    calls: list
    layouts: dict
    holds: object
    """A test of the schedule after the pass."""
    count: int | str | None = 1
    after: str = field(default="", kw_only=True)
    """The pass that makes this choice, if it is not a pass itself."""

    def is_met(self, **options):
        found = stages(self.machine, self.calls, self.layouts, self.count, **options)
        order = ["link", *(each.name for passes in pipeline.passes_of(self.machine) for each in passes)]
        ran = [name for name in order[: order.index(self.after or self.name) + 1] if name in found]
        return self.holds(found[ran[-1]])


LINE, LONG, ROWS = (1000,), (1 << 22,), (512, 512)
PLANE = (4096, 4096)
CASES = [
    Case("link", "cpu", [(relax, "a")], {"a": LINE}, lambda s: "fma" in operations(tasks(s)[0].body)),
    Case(
        "order_axes", "cpu", [(double, "a")], {"a": ir.Layout((6, 9), (1, 6))},
        lambda s: [axis.end.attr[1] for axis in tasks(s)[0].axes] == [1, 0],
    ),
    Case(
        "inner_sums", "cpu", [(add_rows_to, "a b")], {"a": ROWS, "b": (512,)},
        lambda s: not any(isinstance(each, ir.Atomic) for each in innermost_loops(s)[0].body),
    ),
    Case(
        "split_sums", "cpu", [(dot_rows, "a b")], {"a": ROWS, "b": (512,)},
        lambda s: 16 in [each.local.components for each in statements(s, ir.Declare)],
    ),
    Case(
        "mark_lane_sums", "cuda", [(dot_rows, "a b")], {"a": ROWS, "b": (512,)},
        lambda s: ir.Hint.BY_LANE in [each.hint for each in statements(s, ir.For)],
    ),
    Case("specialise", "cpu", [(double, "a")], {"a": (6, 9)}, lambda s: walk.extents(tasks(s)[0].axes) == (6, 9)),
    Case("late_demote_atomics", "cpu", [(add_twice, "a b")], {"a": LINE, "b": (2000,)}, lambda s: not atomics(s)),
    Case("late_reductions", "cpu", [(total_into_last, "a b")], {"a": LINE, "b": (2,)}, lambda s: not atomics(s)),
    Case("row_sums", "cpu", [(sum_rows, "a b")], {"a": ROWS, "b": (512,)}, lambda s: len(tasks(s)[0].axes) == 1),
    Case("demote_atomics", "cpu", [(add_to, "a b")], {"a": LINE, "b": LINE}, lambda s: not atomics(s)),
    Case(
        "reductions", "cpu", [(total, "a b")], {"a": LINE, "b": (1,)},
        lambda s: not atomics(s) and [each.op for each in tasks(s)[0].reductions] == ["add"],
    ),
    Case(
        "simplify", "cpu", [(add_twice, "a b")], {"a": LINE, "b": (2000,)},
        lambda s: len(loads_of("b", statements(s))) == 1,
    ),
    Case(
        "fuse", "cpu", [(double, "a"), (add_to, "a b")], {"a": LINE, "b": LINE},
        lambda s: [each.names for each in tasks(s)] == [("double", "add_to")],
    ),
    Case("partition", "cpu", [(double, "a")], {"a": LONG}, lambda s: functions(s)[0].parts.attr > 16),
    Case(
        "privatize", "cpu", [(count_values, "a b")], {"a": LONG, "b": (64,)},
        lambda s: not atomics(s) and [each.parts.attr for each in functions(s)] == [4, 1], after="partition",
    ),
    Case("interchange", "cpu", [(relax, "a")], {"a": LONG}, has_the_points_inside_the_turns, 50, after="partition"),
    Case("peel", "cpu", [(blur, "a b")], {"a": (99, 99), "b": (99, 99)}, has_an_interior_loop, after="partition"),
    Case(
        "straighten", "cpu", [(roll_by_first, "a b")], {"a": LINE, "b": LINE},
        lambda s: any("mod" not in operations(loop.body) for loop in innermost_loops(s)), after="partition",
    ),
    Case(
        "jam", "cpu", [(dot_rows, "a b")], {"a": ROWS, "b": (512,)},
        lambda s: any(len(loads_of("a", loop.body)) == 4 for loop in innermost_loops(s)), after="partition",
    ),
    Case(
        "wavefronts", "cpu", [(blur, "a b"), (blur, "b a")], {"a": PLANE, "b": PLANE},
        lambda s: len(tasks(s)) == 1 and s.nodes[0].count.attr < 20, 20,
    ),
    Case(
        "streams", "cuda", [(blur, "a b"), (blur, "b c")], dict.fromkeys("abc", PLANE),
        lambda s: [type(each) for each in tasks(s)] == [ir.MappedTask],
    ),
    Case(
        "recompute", "cuda", [(blur, "a b"), (product_into, "a b c")], {"a": PLANE, "b": PLANE, "c": (1,)},
        lambda s: not any(getattr(each, "name", "") == "b" for each in walk.written(s.nodes[0].body[0].body)), 20,
    ),
    Case(
        "lockstep", "cpu", [(halvings, "a b")], {"a": LINE, "b": LINE},
        lambda s: ir.Hint.LOCKSTEP in [each.hint for each in statements(s, ir.For)], after="partition",
    ),
    Case(
        "squares", "cpu", [(halvings, "a b")], {"a": LINE, "b": LINE},
        lambda s: "sqrt" not in operations(functions(s)[0].main), after="partition",
    ),
    Case(
        "sift", "cpu", [(sum_those_near, "a b")], {"a": LINE, "b": (1010,)},
        lambda s: [each.name for each in statements(s, ir.Call)] == ["ti_enqueue"], after="partition",
    ),
    Case(
        "sift", "cuda", [(sum_those_near, "a b")], {"a": LINE, "b": (1010,)},
        lambda s: max(each.local.components for each in statements(s, ir.Declare)) > 16,
    ),
    Case(
        "time_tiles", "cuda", [(blur, "a b"), (blur, "b a")], {"a": (99, 99), "b": (99, 99)},
        lambda s: any(isinstance(each, ir.TiledTask) for each in tasks(s)), 20,
    ),
    Case(
        "alternate", "cuda", [(shift, "a b"), (shift, "b a")], {"a": (1 << 23,), "b": (1 << 23,)},
        lambda s: [each.backwards for each in tasks(s)] == [False, True],
    ),
    Case(
        "hide_constants", "cuda", [(divide, "a b")], {"a": LINE, "b": LINE},
        lambda s: [v.args[0].op for v in walk.values(functions(s)[0].main) if v.op == "opaque"] == ["add"],
    ),
    Case(
        "split_epilogue", "cuda", [(double_and_mark, "a b")], {"a": LONG, "b": (1,)},
        lambda s: [type(each) for each in tasks(s)] == [ir.LoopTask, ir.SerialTask],
    ),
    Case(
        "lanes", "cuda", [(dot_rows, "a b")], {"a": ROWS, "b": (512,)},
        lambda s: walk.extents(tasks(s)[0].axes) == (512, 32),
    ),
    Case(
        "imitate_lanes", "cuda", [(dot_rows, "a b")], {"a": 2, "b": 1},
        lambda s: 32 in [each.local.components for each in statements(s, ir.Declare)],
    ),
    Case(
        "unroll", "cuda", [(dot_rows, "a b")], {"a": (512, 40), "b": (512,)},
        lambda s: [each.hint for each in statements(s, ir.For)] == [ir.Hint.UNROLLED],
    ),
    Case(
        "map_tiles", "cuda", [(blur, "a b"), (blur, "b a")], {"a": (99, 99), "b": (99, 99)},
        lambda s: any(
            each.name == "__syncthreads"
            for task in tasks(s) if isinstance(task, ir.MappedTask)
            for each in walk.statements(task.functions[0].main) if isinstance(each, ir.Call)
        ),
        20,
    ),
    Case(
        "map_threads", "cuda", [(double, "a")], {"a": LINE},
        lambda s: 0 <= functions(s)[0].parts.attr * functions(s)[0].block_dim - 1000 < functions(s)[0].block_dim,
    ),
    Case(
        "block_tables", "cuda", [(count_values, "a b")], {"a": LONG, "b": (64,)},
        lambda s: ir.Kind.SHARED in {each.kind for each in atomics(s)}, after="map_threads",
    ),
    Case(
        "jam", "cuda", [(double, "a")], {"a": LONG},
        lambda s: 4 * functions(s)[0].parts.attr * functions(s)[0].block_dim == LONG[0], after="map_threads",
    ),
    Case(
        "pack_scatters", "cuda", [(deposit, "a b c")], {"a": LONG, "b": (50_000,), "c": (50_000,)},
        lambda s: [each.name for each in atomics(s)] == ["packed"] * 2,
    ),
    Case(
        "row_adds", "cuda", [(deposit_rows, "a b")],
        {"a": LONG, "b": ir.Layout((1 << 20, 12), (12, 1), alignment=16)}, lambda s: not atomics(s),
    ),
    Case(
        "fuse", "cuda", [(double, "a"), (shift, "b c"), (relax, "a")], {"a": LINE, "b": LONG, "c": LONG},
        lambda s: [each.names for each in tasks(s)] == [("shift",), ("double", "relax")],
    ),
    Case(
        "update_late", "cuda", [(double, "a"), (shift, "a b"), (total, "b c")],
        {"a": (50_000,), "b": (50_000,), "c": (1,)},
        lambda s: any(each.names[:2] == ("double", "shift") for each in tasks(s)), 9,
    ),
    Case(
        "lift_loads", "cuda", [(shift, "a b"), (double, "b")], {"a": LINE, "b": LINE},
        lambda s: len(tasks(s)) == 1 and not statements(s, ir.If),
    ),
    Case(
        "rotate", "cuda", [(double, "a"), (shift, "a b"), (relax, "a")], {"a": LONG, "b": LONG},
        lambda s: ("relax", "double") in [each.names for each in tasks(s)], 9,
    ),
    Case(
        "batch_accesses", "cuda", [(copy_pairs, "a b")], {"a": (9, 2), "b": (9, 2)},
        lambda s: [type(each) for each in tasks(s)[0].body] == [ir.Load, ir.Load, ir.Store, ir.Store],
    ),
    Case("one_colour", "cuda", [(blacken, "a")], {"a": ROWS}, lambda s: walk.extents(tasks(s)[0].axes) == (512, 256)),
    Case(
        "persist", "cuda", [(shift, "a b"), (shift, "b a")], {"a": LINE, "b": LINE},
        lambda s: [type(each) for each in s.nodes] == [ir.MappedTask], None,
    ),
    Case(
        "hand_over", "cuda", [(total, "a b"), (double, "c")], {"a": (50_000,), "b": (1,), "c": (30_000,)},
        lambda s: all(isinstance(task, ir.MappedTask) and not task.functions[0].ticket for task in tasks(s)),
    ),
    Case(
        "quick_roots", "cuda", [(count_roots, "a b")], {"a": LINE, "b": LINE},
        lambda s: "quick_sqrt" in operations(tasks(s)[0].body),
    ),
    Case(
        "scatter_later", "cpu", [(count_roots, "a b")], {"a": LINE, "b": LINE},
        lambda s: [bool(loads_of("a", each.body)) for each in innermost_loops(s)] == [True, False], after="partition",
    ),
    *(
        Case(
            "line_up", machine, [(sum_those_listed, "a b int_c int_d")],
            {"a": LONG, "b": LONG, "int_c": (9,), "int_d": (9, 20)},
            lambda s: [bool(loads_of("a", walk.statements(task.body))) for task in tasks(s)] == [True, False],
        )
        for machine in ("cpu", "cuda")
    ),
    Case(
        "read_ahead", "cuda", [(sum_those_listed, "a b int_c int_d")],
        {"a": LINE, "b": LINE, "int_c": (9,), "int_d": (9, 20)},
        lambda s: len(loads_of("a", innermost_loops(s)[0].body)) == 4,
    ),
    Case(
        "alternate", "cuda", [(shift, "a b"), (shift, "b c"), (shift, "c a")], dict.fromkeys("abc", (1 << 23,)),
        lambda s: [each.backwards for each in s.nodes[0].body] == [False, True] * 3, 9,
    ),
    Case(
        "guard_turns", "cuda", [(double, "a")], {"a": LONG, "flag": ()},
        lambda s: s.nodes[0].is_guarded and functions(s)[0].guard is s.nodes[0].flag, "while",
    ),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name}-{case.machine}")
def test_a_pass_does_its_job_and_no_earlier_one_does_it_instead(cpu, case):
    assert case.is_met()
    if case.name in pipeline.optimisations():
        assert not case.is_met(skipped=frozenset([case.name]))


def test_a_thread_takes_one_point_if_each_has_a_loop_of_its_own_length(cpu):
    [function] = functions(stages("cuda", [(halvings, "a b")], {"a": LONG, "b": LONG})["map_threads"])
    assert function.parts.attr * function.block_dim == LONG[0]


def test_every_pass_has_a_case():
    of_kernels = {"trace", *dict(pipeline.KERNEL_PASSES)}
    assert {case.name for case in CASES} == (pipeline.names() | pipeline.optimisations()) - of_kernels


def test_a_kernels_own_passes_split_its_vectors_and_forward_what_they_hold(cpu):
    @ti.kernel
    def through_a_vector(a: Array):
        pair = ti.Vector([a[0], 1.0])
        pair[1] += 2
        a[1] = pair[0] * pair[1]

    def locals_of(kernel):
        return [each.local.components for each in walk.statements(kernel.body) if isinstance(each, ir.Declare)]

    [use] = schedule_of([(through_a_vector, "a")], {"a": LINE})[0].nodes
    passes = dict(pipeline.KERNEL_PASSES)
    assert locals_of(use.kernel.traced) == [2]
    assert locals_of(split := passes["split_locals"](use.kernel.traced)) == [1, 1]
    assert [type(each) for each in passes["simplify_kernel"](split).body] == [ir.Load, ir.Store]
