"""A kernel keeps what it captured when it was compiled, and warns once if that has changed since."""

import collections
import dataclasses
import enum
import functools
import gc
import math
import types
import warnings
import weakref

import numpy as np
import pytest

import ti_runtime as ti


def warnings_of(action, *args):
    with warnings.catch_warnings(record=True, action="always") as seen:
        action(*args)
    assert {warning.filename for warning in seen} <= {__file__}
    return [str(warning.message) for warning in seen]


@dataclasses.dataclass
class Settings:
    dt: float
    unread: int = 0


class Slotted:
    __slots__ = ("dt",)

    def __init__(self, dt):
        self.dt = dt


class Derived:
    evaluations = 0

    def __init__(self, dt):
        self.settings = {"dt": dt, "unread": 0}

    @property
    def dt(self):
        Derived.evaluations += 1
        return self.halved() * 2

    def halved(self):
        return self.settings["dt"] / 2


class Bag(dict):
    __getattr__ = dict.__getitem__


def module_with(dt):
    module = types.ModuleType("constants")
    module.dt, module.__file__ = dt, __file__
    return module


def field_of(number):
    (field := ti.field(float, ())).fill(number)
    return field


Mode = enum.Enum("Mode", "slow fast")
Point = collections.namedtuple("Point", "dt unread")
Physics = ti.types.struct(dt=float, pull=ti.math.vec2)


@ti.func
def attribute(x: ti.template()):
    return x.dt


@ti.func
def key(x: ti.template()):
    return x["dt"]


@ti.func
def got(x: ti.template()):
    return x.get("dt", 0.0)


@ti.func
def by_name(x: ti.template()):
    return getattr(x, "dt")  # noqa: B009


@ti.func
def second(x: ti.template()):
    return x[1]


@ti.func
def nested(x: ti.template()):
    inner = ti.static(x["layers"][0])
    return inner.dt


@ti.func
def walked(x: ti.template()):
    total = 0.0
    for item in ti.static(x):
        total += item
    return total


@ti.func
def indexed(x: ti.template()):
    total = 0.0
    for k in ti.static(range(5)):
        total += x[k, 1] + x[k][0]
    return total


@ti.func
def walked_objects(x: ti.template()):
    total = 0.0
    for _, item in ti.static(enumerate(x)):
        total += item.dt
    return total


@ti.func
def length(x: ti.template()):
    return len(x)


@ti.func
def extent(x: ti.template()):
    return x.shape[0]


@ti.func
def summed(x: ti.template()):
    return ti.static(x.sum())


@ti.func
def copied(x):
    return x.pull.y


@ti.func
def is_fast(x: ti.template()):
    return ti.static(x in ("fast", Mode.fast, True, ti.f64, None))


@ti.func
def helped(x: ti.template()):
    return ti.static(x.halved())


# How the kernel reads it, how to make it from a number, and what the warning calls the part that changed.
KINDS = {
    "dataclass": (attribute, Settings, "held.dt"),
    "slots": (attribute, Slotted, "held.dt"),
    "class attribute": (attribute, lambda n: type("Constants", (), {"dt": n}), "held.dt"),
    "inherited attribute": (attribute, lambda n: type("Constants", (), {"dt": n})(), "held.dt"),
    "module": (attribute, module_with, "held.dt"),
    "named tuple": (attribute, lambda n: Point(n, object()), "held.dt"),
    "__getattr__": (attribute, lambda n: Bag(dt=n), "held.dt"),
    "getattr": (by_name, Settings, "held.dt"),
    "property": (attribute, Derived, "held.settings['dt'], which dt reads,"),
    "Python method": (helped, Derived, "held.settings['dt'], which halved reads,"),
    "struct": (attribute, lambda n: ti.Struct(dt=n), "held.dt"),
    "copied struct": (copied, lambda n: Physics(0, [0, n]), "held.pull"),
    "dict": (key, lambda n: {"dt": n, "unread": object()}, "held['dt']"),
    "dict.get": (got, lambda n: {"dt": n, "unread": np.random.default_rng().random()}, "held['dt']"),
    "list": (second, lambda n: [object(), n], "held[1]"),
    "tuple": (second, lambda n: (0, n), "held[1]"),
    "vector": (second, lambda n: ti.Vector([math.nan, n]), "held"),
    "array": (second, lambda n: np.array([np.random.default_rng().random(), n]), "held[1]"),
    "many elements": (indexed, lambda n: np.array([[0, n]] * 5 + [np.random.default_rng().random(2)]), "held"),
    "nested": (nested, lambda n: {"layers": [Settings(n), object()]}, "held['layers'][0].dt"),
    "walked list": (walked, lambda n: [float("nan"), n], "held"),
    "walked set": (walked, lambda n: {n}, "held"),
    "walked deque": (walked, lambda n: collections.deque([n]), "held"),
    "walked range": (walked, lambda n: range(int(n)), "held"),
    "walked array": (walked, lambda n: np.array([np.nan, n]), "held"),
    "walked objects": (walked_objects, lambda n: [Settings(n) for _ in range(3)], "held[0].dt"),
    "length": (length, lambda n: [object() for _ in range(int(n))], "len(held)"),
    "large table": (summed, lambda n: np.full((300, 300), n), "held"),
    "array's shape": (extent, lambda n: np.random.default_rng().random(int(n)), "held.shape[0]"),
    "field's shape": (extent, lambda n: ti.field(float, int(n)), "held.shape[0]"),
    "ndarray's shape": (extent, lambda n: ti.ndarray(float, int(n)), "held.shape[0]"),
    "texture's shape": (extent, lambda n: ti.Texture(ti.Format.r32f, (int(n),)), "held.shape[0]"),
    "text": (is_fast, lambda n: "".join("fast" if n > 1 else "slow"), "held"),
    "enum": (is_fast, lambda n: Mode(int(n)), "held"),
    "bool": (is_fast, lambda n: n > 1, "held"),
    "None": (is_fast, lambda n: None if n > 1 else 5, "held"),
    "dtype": (is_fast, lambda n: ti.f64 if n > 1 else ti.f32, "held"),
}


@pytest.mark.parametrize(("reader", "make", "name"), KINDS.values(), ids=KINDS)
def test_another_value_is_reported_once_and_an_equal_one_never(cpu, reader, make, name):
    held = make(1.0)

    @ti.kernel
    def run():
        reader(held)

    run()
    held = make(float("1"))
    assert warnings_of(run) == []
    held = make(2.0)
    [text] = warnings_of(run)
    assert text.startswith(f"{name} ") and "kernel run captured" in text
    assert warnings_of(run) == []


@pytest.mark.parametrize(
    ("reader", "held", "change", "text"),
    [
        (key, {"dt": 1.0}, lambda x: x.update(dt=2.0), "x['dt'] is now 2.0, but kernel run captured 1.0"),
        (key, {"dt": 1.0}, lambda x: x.clear(), "x['dt'] is gone, but kernel run captured 1.0"),
        (key, {"dt": 1.0}, lambda x: x.update(dt=np.ones(2)), "x['dt'] is now [1.0, 1.0]"),
        (key, {"dt": 1.0}, lambda x: x.update(dt=ti.Vector([1.0])), "x['dt'] is now [1.]"),
        (key, {"dt": np.array(1.0)}, lambda x: x["dt"].fill(2), "x['dt'] is now 2.0"),
        (walked, {1: 0}, lambda x: x.update({2: 0}), "x is now {1: 0, 2: 0}"),
        (attribute, Slotted(1.0), lambda x: setattr(x, "dt", 2.0), "x.dt is now 2.0"),
        (walked_objects, [Settings(1.0)], lambda x: setattr(x[0], "dt", 2.0), "x[0].dt is now 2.0"),
    ],
)
def test_a_change_within_a_template_is_reported(cpu, reader, held, change, text):
    @ti.kernel
    def run(x: ti.template()):
        reader(x)

    assert warnings_of(run, held) == warnings_of(run, held) == []
    change(held)
    [warning] = warnings_of(run, held)
    assert warning.startswith(text)


def test_changes_in_place_are_reported_by_calls_and_by_graphs(arch):
    pull, weights, table, out = ti.Vector([0.0, 1.0]), [1.0], np.ones(9), ti.field(float, ())

    @ti.kernel
    def run():
        out[None] = pull.y + ti.Vector(weights).sum() + table[0] + table[1] + table[2]

    builder = ti.graph.GraphBuilder()
    builder.dispatch(run)
    graph = builder.compile()
    for launch in (run, run, lambda: graph.run({}), lambda: graph.run({})):
        table[5] += 1
        assert warnings_of(launch) == []
    pull.y = 3
    assert [text[:22] for text in warnings_of(graph.run, {})] == ["pull is now [0.0, 3.0]"]
    weights.append(2.0)
    table[2] = 2
    assert [text[:17] for text in warnings_of(run)] == ["weights is now [1", "table has changed"]
    assert out[None] == 5


def test_a_large_table_that_changes_in_place_is_reported_within_as_many_launches_as_have_been(cpu):
    table, points = np.zeros(100_000), [[0, 0] for _ in range(2000)]

    @ti.kernel
    def run():
        ti.static(table.T.max(), points.count(0))

    assert [text for _ in range(20) for text in warnings_of(run)] == []
    table[77_777] = points[1234][1] = 1
    assert sorted(text.split()[0] for _ in range(20) for text in warnings_of(run)) == ["points", "table.T"]


def test_fields_and_funcs_that_are_rebound_are_reported(cpu):
    @ti.data_oriented
    class Counter:
        def __init__(self):
            self.now, self.next, self.rule = field_of(1), field_of(1), second
            self.cells = Physics.field(shape=())

        @ti.kernel
        def advance(self):
            self.next[None] = self.now[None] + self.rule([0, 1]) + self.extra()

        @ti.func
        def extra(self):
            return self.cells[None].dt

    counter = Counter()
    for change, names in [
        (lambda: vars(counter).update(now=counter.next, next=counter.now), ["self.next", "self.now"]),
        (lambda: setattr(counter, "rule", length), ["self.rule"]),
        (lambda: setattr(counter.cells, "dt", field_of(3)), ["self.cells.dt"]),
        (lambda: setattr(Counter, "extra", length), ["self.extra"]),
        (lambda: None, []),
    ]:
        assert warnings_of(counter.advance) == []
        change()
        assert sorted(text.split()[0] for text in warnings_of(counter.advance)) == names


def test_arguments_may_be_swapped_and_fields_may_be_written(cpu):
    @ti.data_oriented
    class Solver:
        def __init__(self):
            self.old, self.new, self.source, self.steps = ti.field(int, 2), ti.field(int, 2), ti.field(int, 2), 0

        @ti.kernel
        def advance(self, old: ti.template(), new: ti.template()):
            for i in range(self.old.shape[0]):
                new[i] = old[i] + self.source[i]

    solver = Solver()
    for step in range(4):
        solver.source.from_numpy(np.array([step, 1]))
        assert warnings_of(solver.advance, solver.old, solver.new) == []
        solver.old, solver.new, solver.steps = solver.new, solver.old, solver.steps + 1
    assert solver.old.to_numpy().tolist() == [6, 4]


def test_a_launch_does_not_run_a_property_and_ignores_what_tracing_changes(cpu):
    derived, log = Derived(1.0), []

    def note(value):
        log.append(value)

    @ti.kernel
    def run(k: ti.template()):
        ti.static(note(derived.dt * k))

    before = Derived.evaluations
    derived.settings["unread"] = 1
    assert [text for k in (1, 2, 1, 2) for text in warnings_of(run, k)] == []
    assert (log, Derived.evaluations - before) == ([1, 2], 2)


def test_objects_that_all_refer_to_each_other_are_watched(cpu):
    bodies = [types.SimpleNamespace(mass=1.0) for _ in range(16)]
    for body in bodies:
        body.others = [other for other in bodies if other is not body]

    @ti.kernel
    def run() -> float:
        return sum([other.mass for body in bodies for other in body.others])

    assert run() == 16 * 15
    bodies[9].mass = 2.0
    assert [text.split(", but")[0][-16:] for text in warnings_of(run)] == [".mass is now 2.0"]


def test_watching_keeps_no_object_alive(cpu):
    @ti.data_oriented
    class Holder:
        def __init__(self):
            self.fields = {"u": field_of(1)}

            @ti.func
            def get():
                return self.fields["u"][None]

            self.get = get

        @ti.kernel
        def run(self) -> float:
            return self.get()

    holder, sized = Holder(), ti.field(float, 3)

    @ti.kernel
    def size() -> int:
        return sized.shape[0]

    assert (holder.run(), size()) == (1, 3)
    dropped = [weakref.ref(each) for each in (holder, holder.fields["u"]._view, sized._view)]
    holder = sized = None
    for _ in range(2):  # the first frees the holder, and that lets go of its compiled kernel
        gc.collect()
    assert [each() for each in dropped] == [None] * 3


class Schedule:
    def __init__(self):
        self.dt = 1.0

    def __call__(self):
        return self.dt


def test_numbers_behind_a_callable_object_a_partial_and_a_record_are_watched(cpu):
    schedule, settings, records = Schedule(), Settings(10.0), np.full(1, 100, [("dt", "f4")])
    bound = functools.partial(lambda given: given.dt, settings)

    @ti.kernel
    def total() -> float:
        return ti.static(schedule() + bound()) + records[0]["dt"]

    assert total() == 111
    settings.unread = 1
    assert warnings_of(total) == []
    schedule.dt, settings.dt, records["dt"] = 2.0, 20.0, 200
    told = " ".join(warnings_of(total))
    assert all(f"is now {number}" in told for number in (2.0, 20.0, 200.0))
