"""What cannot be saved is named, and a document that is damaged or of other code is turned away."""

import json
import random
import sys

import pytest
from ti_flows.state import Unsaveable, differences
from ti_flows.store.errors import Damaged, Refused
from ti_flows.store.format.checkpoints import PythonState

from tests.flows.state.loading import Loaded, resumed


def test_objects_of_other_libraries_are_named_unless_they_have_no_state():
    loaded = Loaded(
        """
        from math import *
        from typing import *
        from ti_runtime.math import *
        from numpy import r_, mean, linalg
        import abc, argparse, enum, functools, itertools, logging, queue, re, sys, threading, weakref
        class Base(abc.ABC, Generic[TypeVar("T")]):
            @property
            def size(self): return 1
            @functools.cache
            def cached(self): return 1
        with open(np.__file__) as closed: pass
        done = iter([]), frozenset({enum.Enum("E", "A").A}), sys.stdout, sys.modules, object(), threading.Lock()
        quiet = logging.getLogger(), re.compile("a"), argparse.ArgumentParser(), np.finfo("f4"), list[int]
        types = ti.types.vector(2, float), ti.types.ndarray(), ti.template(), ti.root, ti.cpu, ti.graph.GraphBuilder()
        parent = weakref.proxy(Base)
        table = {"jobs": queue.Queue(), "steps": (n for n in range(3))}
        number = itertools.count().__next__
        """
    )
    assert loaded.tracker.unsaveable == [
        Unsaveable("table['jobs']", "an object of the type queue.Queue", False),
        Unsaveable("table['steps']", "a generator", True),
        Unsaveable("number.__self__", "an iterator (itertools.count)", True),
    ]


def test_something_that_appears_later_draws_one_warning_on_each_side():
    old = Loaded("import queue\njobs, count = None, 0")
    for _ in range(2):
        old.run("jobs = queue.Queue(); count += 1").capture()
    new = Loaded("import queue\njobs, count = None, 0").take_over(old)
    assert (new.jobs, new.count) == (None, 2)
    for (warning,) in (old.warnings, new.warnings):
        assert "`jobs` (an object of the type queue.Queue)" in warning


def test_a_cache_is_named_once_it_holds_an_array():
    old = Loaded("import functools\nscratch, root = functools.cache(ti.ndarray), functools.lru_cache(abs)")
    old.run("scratch(ti.f32, 2); root(2)").capture()
    (warning,) = old.warnings
    assert "hold `scratch` (a cache whose results can be changed)." in warning


@pytest.mark.parametrize("code", ["next(steps)", "steps = iter([1])"])
def test_a_run_that_used_an_iterator_is_not_resumed(code):
    source = "steps, time = iter([1, 2, 3]), 0"
    assert resumed(source, "time = 1")[1].time == 1
    new = Loaded(source)
    with pytest.raises(Refused, match=r"could not hold `steps` \(an iterator \(list_iterator\)\)"):
        new.take_over(Loaded(source).run(f"{code}; time = 1"))
    assert new.time == 0


ASKED = """
class Counter:
    def __init__(self):
        self.count, self.seen, self.u = 0, [], ti.field(ti.i32, 1)
        self.numbers = iter(range(99))
    def step(self):
        self.seen.append(next(self.numbers)); self.count += 1; self.u[0] += 1
    def state_dict(self):
        return {"count": self.count, "seen": self.seen}
    def load_state_dict(self, state):
        self.seen.clear(); self.seen += state["seen"]
        self.count, self.numbers = state["count"], iter(range(state["count"], 99))
sim = Counter()
"""


def test_an_object_with_a_state_dict_is_asked_and_keeps_its_fields():
    old, new = resumed(ASKED, "later = Counter(); sim.step(); sim.step(); later.step()")
    new.run("sim.step(); later.step()")
    assert (new.sim.seen, new.sim.u[0], new.later.seen, new.later.u[0]) == ([0, 1, 2], 3, [0, 1], 2)
    assert (new.names, new.tracker.unsaveable, old.warnings, new.warnings) == (["model.u"], [], [], [])


def test_a_state_dict_that_cannot_be_saved_is_not_given_back_in_part():
    source = "import queue\n" + ASKED.replace('"seen": self.seen', '"seen": queue.Queue()')
    with pytest.raises(Refused, match=r"`model.state_dict\(\)\['seen'\]`"):
        resumed(source)


def test_a_field_that_only_a_graph_holds_is_among_the_device_arrays():
    loaded = Loaded(
        """
        def build():
            hidden, garbage = ti.field(ti.f32, 3), [ti.field(ti.f32, 5)]
            garbage.append(garbage)
            @ti.kernel
            def add():
                hidden[0] += 1
            builder = ti.graph.GraphBuilder()
            builder.dispatch(add)
            return builder
        graph = build()
        """
    )
    assert [view.shape for view in loaded.tracker.device_arrays.values()] == [(3,)]


def test_a_checkpoint_of_other_code_is_refused():
    old = Loaded("u, time = ti.field(ti.f32, 3), 0").run("time = 1")
    new = Loaded("u, time = ti.field(ti.f32, 4), 0")
    with pytest.raises(Refused, match=r"has no field `u` of type f32 and shape \[3\]"):
        new.take_over(old)
    assert new.time == 0


def test_a_sound_checkpoint_is_not_called_damaged_when_the_users_code_fails():
    source = "class Key:\n    def __hash__(self): return 1 // divisor\ntable = {}"
    old = Loaded(source, divisor=1).run("table[Key()] = 1")
    with pytest.raises(Refused, match="ZeroDivisionError"):
        Loaded(source, divisor=0).take_over(old, inherited=True)


def edited(state, old, new):
    assert old.encode() in state.document
    return PythonState(state.document.replace(old.encode(), new.encode()), state.arrays)


def test_a_document_cannot_import_a_module_or_name_any_function():
    state = Loaded("f = m = 0").run("f, m = np.cos, np.linalg").capture()
    new = Loaded("f = m = 0")
    state = edited(edited(state, "numpy.cos", "os.getcwd"), "numpy.linalg", "colorsys_like.tabnanny")
    new.tracker.restore(edited(state, "colorsys_like.", ""), new.warnings.append, inherited=False)
    assert (new.f, new.m, "tabnanny" in sys.modules, len(new.warnings)) == (0, 0, False, 1)


def test_a_newer_document_is_refused_and_a_cut_one_is_damaged():
    program = Loaded("u = np.zeros(10**4)")
    state = program.capture()
    with pytest.raises(Refused, match="newer format"):
        program.tracker.restore(edited(state, '"version":1', '"version":2'), print, inherited=False)
    for cut in (PythonState(state.document[:-9], state.arrays), PythonState(state.document, state.arrays[:1])):
        with pytest.raises(Damaged):
            program.tracker.restore(cut, print, inherited=False)


@pytest.mark.parametrize("inherited", [False, True])
def test_no_damage_raises_anything_but_the_errors_of_the_store(inherited):
    source = "class A: pass\na, table, u = A(), {1: [2]}, np.zeros(3)"
    code = "a.b = A(), {3}, u[1:], np.ones(2), ti.ndarray(ti.f32, 2), ti.Vector([1]), [0.5] * 70; table[1][0] = 5"
    state, chance, outcomes = Loaded(source).run(code).capture(), random.Random(0), set()
    for _ in range(150):
        document = json.loads(state.document)
        place = chance.choice([*document["nodes"], document])
        while type(inner := place[key := chance.choice([*place] if type(place) is dict else range(len(place)))]) in (
            dict, list
        ) and inner and chance.random() < 0.7:  # fmt: skip
            place = inner
        place[key] = chance.choice([None, -1, 3, 10**12, "", "tuple", "int:x", [], {}, 0.5])
        try:
            Loaded(source).tracker.restore(
                PythonState(json.dumps(document).encode(), state.arrays), len, inherited=inherited
            )
        except (Damaged, Refused) as error:
            outcomes.add(type(error))
    assert outcomes == {Damaged, Refused}


def test_only_an_unchanged_absolute_path_keeps_the_fresh_value():
    source = "import pathlib\nhere, files, out, stamp = pathlib.Path(home), [(home, 1), []], home, np.array(len(home))"
    new = Loaded(source, home="/new/place").take_over(Loaded(source, home="/old").run("out += '/1'"))
    assert (str(new.here), new.files[0], new.out, new.stamp) == ("/new/place", ("/new/place", 1), "/old/1", 4)


def test_differences_names_values_sharing_and_swaps():
    source = (
        "a, b, same = ti.field(ti.f32, 1), ti.field(ti.f32, 1), np.nan\nu, x, y, t = np.zeros(3), [], [], {'k': 0.0}"
    )
    other = Loaded(source).run("a, b, y = b, a, x; u[1] = 1; t['k'] = -0.0; extra = 1")
    assert set(differences(Loaded(source).capture(), other.capture())) == {"a", "b", "y", "u", "t['k']", "extra"}
