"""A fresh load that restores a capture holds what the old process held."""

import math
import struct
from types import ModuleType

import numpy as np
import pytest
from ti_flows.state import Tracker, differences

import ti_runtime as ti
from tests.flows.state.loading import Loaded, resumed


def assert_resumes(source, code, *claims):
    """Each claim holds in the old program, and so is no mistake of the test's, and in the new one."""
    old, new = resumed(source, code)
    assert differences(old.capture(), new.capture()) == []
    for program in (old, new):
        assert [claim for claim in claims if not eval(claim, vars(program.module))] == []
        assert program.warnings == list(program.tracker.unsaveable) == []
    return old, new


IMPORTS = """
import argparse, array, collections, dataclasses, datetime, decimal, enum, fractions, functools, math, pathlib
import logging, random, re, types, weakref
class Phase(enum.Enum): WARM = 1; COLD = [2]
class Mode(enum.IntFlag): A = 1; B = 2
Pair = collections.namedtuple("Pair", "a b")
@dataclasses.dataclass(frozen=True)
class Frozen: a: int; b: tuple = ()
@dataclasses.dataclass(slots=True)
class Slotted: a: int; b: list
@ti.dataclass
class Ball:
    at: ti.math.vec2
    mass: ti.f32
    def double(self): return 2 * self.mass
x = None
"""
VALUES = [
    "True", "-0.0", "5e-324", "math.inf", "-7", "2**70", "1 - 2j", "'a:\\ud800é\\n'", "b'\\x00\\xff'", "...",
    "pathlib.Path('a/b')", "Phase.COLD", "Mode.A | Mode.B", "ti.Layout.SOA", "fractions.Fraction(1, 3)",
    "decimal.Decimal('1.10')", "datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)", "datetime.timedelta(1, 2, 3)",
    "datetime.date(2020, 1, 2)", "range(1, 9, 2)", "slice(None, 3)", "(1, (2.0, ('3', (True, ((None,),)))))",
    "frozenset({1, (2, 3)})", "{1, 2.5, (3, 4)}", "{(1, 2): 3, 1.5: [], None: 0, Phase.WARM: 1, Frozen(1): 2}",
    "collections.deque([1, [2]], maxlen=3)", "collections.defaultdict(list, a=[1])", "collections.Counter('aab')",
    "collections.OrderedDict(b=1, a=2)", "collections.ChainMap({1: 2}, {3: 4})", "Pair(1, [2])", "Frozen(1, (2,))",
    "Slotted(1, [2])", "types.SimpleNamespace(a=1)", "argparse.Namespace(a=[1])", "bytearray(b'ab')",
    "array.array('d', [1.5])", "np.float32(0.1)", "np.float64(0.1)", "np.bool_(True)", "np.uint64(2**63)",
    "np.str_('ab')", "np.str_('')", "np.datetime64('2020-01-02')", "np.dtype('>i2')", "np.float32", "np.cos",
    "re.compile('a+', re.I)", "logging.getLogger('a.b')", "{frozenset('a'): 1}", "ti.types.vector(2, float)",
    "np.arange(6.0).reshape(2, 3).T", "np.array(3)", "np.empty((0, 3))", "np.array(['ab', 'c'])",
    "np.array([(1, [2, 3])], [('a', '>i4'), ('b', 'f4', 2)])", "np.array([1, 2], 'm8[s]')", "np.matrix([[1, 2]])",
    "np.ma.masked_array([1.0, 2.0], [0, 1], fill_value=7)", "np.ma.masked_array([1, 2]) + 1", "np.ma.masked",
    "np.array([None, [1]], object)", "np.broadcast_to(np.arange(2), (2, 2))", "[0.5] * 99", "[True] * 99",
    "[np.float32(1)] * 99", "[2**63] * 99", "[1] * 99 + [1.0]", "([1.5] * 99, [])", "ti.f64", "ti.Vector([1, 2])",
    "ti.Matrix([[1.5, 2], [3, 4]], ti.f64)", "ti.Struct(a=1, b=ti.Vector([1.0, 2.0]))", "Ball([1, 2], 3)",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("value", VALUES)
def test_a_value_comes_back_with_its_type(value):
    for source, code in ((IMPORTS, f"x = {value}"), (f"{IMPORTS}x = {value}\ny = 0", "x, y = y, x; x = y")):
        old, new = assert_resumes(source, code, f"type(x) is type({value})")
        assert repr(new.x) == repr(old.x)


def test_huge_integers_and_the_bits_of_nan_are_kept():
    nan = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]
    old = Loaded("x = y = z = 0")
    old.module.x, old.module.y, old.module.z = nan, [nan] * 100, -(7**9000)
    new = Loaded("x = y = z = 0").take_over(old)
    assert struct.pack(">d", new.x) == struct.pack(">d", new.y[5]) == bytes.fromhex("fff8000000000123")
    assert new.z == -(7**9000)


SOLVER = """
@ti.data_oriented
class Solver:
    def __init__(self):
        self.now, self.next, self.time = ti.field(ti.f32, 4), ti.field(ti.f32, 4), 0.0
    @ti.kernel
    def advance(self, u: ti.template(), v: ti.template()):
        for i in u:
            v[i] = 2 * u[i] + i
    def step(self):
        self.advance(self.now, self.next)
        self.now, self.next = self.next, self.now
        self.time += 0.1
sim = Solver()
first, step = sim.now, sim.step
"""


def test_a_solver_that_swaps_its_buffers_goes_on_in_the_objects_of_the_load():
    _, new = assert_resumes(SOLVER, "step(); step(); step()", "sim.next is first", "step.__self__ is sim")
    new.step()
    assert new.sim.now.to_numpy().tolist() == [15.0 * i for i in range(4)]
    assert math.isclose(new.sim.time, 0.4)
    assert new.names == ["first", "model.next"]


def test_sharing_cycles_order_and_deletions_come_back():
    assert_resumes(
        """
        class Thing: count = 0; gone = 1
        a, table, gone = Thing(), {"x": 1, "y": 2, "z": 3}, 1
        a.one, a.two, a.three = [], [], 3
        a.same = a.one
        """,
        """
        table["x"] = table.pop("x"); del table["y"], gone, a.three, Thing.gone
        a.same, a.b, Thing.count, Thing.new, added = [], Thing(), 5, a.two, 1
        a.b.back, a.b.loop = a, ([],)
        a.b.loop[0].append(a.b.loop)
        """,
        "list(table) == ['z', 'x']", "'gone' not in globals() and added == 1", "a.same is not a.one", "a.b.back is a",
        "list(vars(a)) == ['one', 'two', 'same', 'b']", "a.b.loop[0][0] is a.b.loop", "Thing.new is a.two",
        "Thing.count == 5 and not hasattr(Thing, 'gone')",
    )  # fmt: skip


def test_state_in_closures_defaults_attributes_and_partials_comes_back():
    _, new = assert_resumes(
        """
        import functools
        def counter():
            count = 0
            def up(seen=[], *, also={}):
                nonlocal count
                count += 1; seen.append(count); also[count] = 1; up.calls = count
                return count, len(seen), len(also), up.calls
            return up, lambda: count
        up, peek = counter()
        add = functools.partial(list.append, [])
        """,
        "up(); up(); add(1); later = functools.partial(max, 4, default=None); draw = add.args[0].append",
        "peek() == up.calls == 2", "add.args == ([1],)", "later.args == (4,)", "draw.__self__ is add.args[0]",
    )  # fmt: skip
    assert (new.up(), new.peek()) == ((3, 3, 3, 3), 3)


def test_views_of_one_array_still_share_its_memory():
    _, new = assert_resumes(
        "u = np.zeros((4, 6), order='F'); inner = u[1:-1]; frozen = np.ones(2)",
        """
        inner += 1; edge = u[::-1, 0]; v = np.arange(6.0); w = v.reshape(2, 3).T; frozen[0] = 5
        frozen.flags.writeable = False; copy = u.copy("K"); windows = np.lib.stride_tricks.sliding_window_view(v, 2)
        """,
        "copy.flags.f_contiguous", "frozen[0] == 5 and not frozen.flags.writeable",
    )  # fmt: skip
    new.run("u[2, 0] = 7; v[1] = 9")
    assert (new.edge.tolist(), new.inner[1, 0], new.w[1, 0], new.windows[1, 0]) == ([0, 7, 1, 0], 7, 9, 9)


@pytest.mark.parametrize(
    "make",
    ["random.Random()", "np.random.RandomState()", "np.random.default_rng()"]
    + [f"np.random.Generator(np.random.{name}())" for name in ("MT19937", "Philox", "SFC64", "PCG64DXSM")],
)
def test_an_unseeded_generator_goes_on(make):
    normal = "gauss" if make == "random.Random()" else "normal"
    old, new = assert_resumes(f"import random; a = {make}", f"b = {make}; a.{normal}(); draw = b.{normal}; draw()")
    draws = f"drawn = a.{normal}(), draw(), b.random()" + ("" if "Random" in make else ", a.spawn(1)[0].random()")
    assert new.run(draws).drawn == old.run(draws).drawn


def test_arrays_made_after_loading_are_made_again():
    _, new = assert_resumes(
        """
        unplaced, base, grown = ti.field(ti.i32), ti.field(ti.f32, 2, needs_grad=True), ti.ndarray(ti.f32, 2)
        """,
        """
        ti.root.dense(ti.i, 3).place(unplaced, offset=(-1,)); unplaced[-1] = 4; base.grad[1] = 3
        grown = ti.ndarray(ti.math.vec2, 5, needs_grad=True); grown[4] = 1, 2; grown.grad[0] = 3, 4
        moved = ti.Matrix.field(2, 2, ti.f64, (2, 3), order="ji", offset=(5, 5)); moved[6, 7][0, 1] = 8
        part, live = moved.get_scalar_field(0, 1), moved[6, 7]
        balls = ti.Struct.field({"m": ti.u8, "v": ti.math.vec3}, shape=2); balls[1].m = 9; masses = balls.m
        picture = ti.Texture(ti.Format.r32f, (2, 2)); picture.from_numpy(np.eye(2, dtype="f4"))
        """,
        "unplaced[-1] == 4", "base.grad[1] == 3", "grown[4][1] == 2 and grown.grad[0][0] == 3", "part[6, 7] == 8",
        "masses is balls.m and balls[1].m == 9", "(picture.to_numpy() == np.eye(2)).all()",
    )  # fmt: skip
    new.run("part[6, 7] = 1")
    assert new.live[0, 1] == new.moved[6, 7][0, 1] == 1
    assert new.names == ["base", "grown"]


def test_an_array_over_the_memory_of_an_ndarray_stays_over_it():
    _, new = assert_resumes("u = ti.ndarray(ti.f32, 2); seen = np.from_dlpack(u)", "seen[0] = 1", "u[0] == 1")
    assert new.run("u[1] = 2").seen.tolist() == [1, 2]


def test_a_million_numbers_and_a_deep_chain_are_kept():
    _, new = assert_resumes(
        "class Link: pass\nhistory, chain, nest = [], None, ()",
        """
        history += (i / 7 for i in range(10**6))
        for i in range(5000):
            link = Link(); link.next, chain, nest = chain, link, (nest, i)
        """,
    )
    assert np.array_equal(new.history, np.arange(10**6) / 7)
    link, nest = new.chain, new.nest
    for i in reversed(range(5000)):
        assert nest[1] == i
        link, nest = link.next, nest[0]
    assert (link, nest) == (None, ())


def test_a_closure_made_after_loading_is_made_again():
    _, new = assert_resumes(
        """
        def init(rate):
            global forcing, both
            total = 0
            def forcing(dt=0.5):
                nonlocal total
                total += rate * dt
                return total
            both = lambda: total, lambda: forcing
        """,
        "init(4); forcing()",
        "both[0]() == 2 and both[1]() is forcing",
    )
    assert (new.forcing(), new.both[0]()) == (4, 4)


def test_references_to_the_jobs_own_arrays_lead_to_those_of_the_new_process():
    old, new = Loaded("kept = []"), Loaded("kept = []")
    for program in (old, new):
        program.tracker.give({"u": (u := ti.ndarray(ti.f32, 2))})
        program.kept.append(u)
    new.kept.clear()
    assert new.take_over(old).kept == [u]


def test_the_variables_of_the_users_other_modules_come_back():
    def load():
        main, helper = ModuleType("main"), ModuleType("helper")
        exec("calls = []\ndef call(): calls.append(len(calls))", vars(helper))
        main.call = helper.call
        return main, helper, Tracker([main, helper], None, {})

    (main, _, old), (new_main, helper, new) = load(), load()
    main.call()
    new.restore(old.capture(pytest.fail), pytest.fail, inherited=False)
    new_main.call()
    assert helper.calls == [0, 1]


def test_classes_built_on_containers_come_back_without_running_their_code():
    assert_resumes(
        """
        import typing
        runs = []
        class Options(dict):
            def __init__(self): runs.append(1); self.__dict__ = self
        class Log(list):
            def __new__(cls): runs.append(1); return super().__new__(cls)
            def __setattr__(self, name, value): runs.append(1); vars(self)[name] = value
        class Point(typing.NamedTuple): x: float; rest: list
        class Warm: pass
        class Cold: pass
        phase = Warm()
        """,
        "o, log = Options(), Log(); o.a = log.unit = 1; log.append(Point(1, log)); phase.__class__ = Cold",
        "o['a'] == 1 and vars(o) is o", "log[0].rest is log and log.unit == 1", "type(phase) is Cold", "len(runs) == 3",
    )  # fmt: skip
