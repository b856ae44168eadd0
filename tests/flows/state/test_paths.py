"""Paths are followed, set and explained, and name the arrays of a checkpoint."""

import re
from types import SimpleNamespace

import pytest
from ti_flows.state import NoSuchPath, Path

from tests.flows.state.loading import Loaded


class Model:
    def __init__(self):
        self.levels, self.table = [SimpleNamespace(u=1), SimpleNamespace(u=2)], {"speed": 3, (1, 2): 4}

    @property
    def finest(self):
        return self.levels[-1]

    @property
    def faulty(self):
        return self.absent


def follow(roots, text):
    return Path.parse(text).get(roots)


def test_a_path_is_followed_anew_and_can_be_set():
    roots, path = {"model": Model()}, Path.parse("model.finest.u")
    assert [follow(roots, text) for text in ("model.levels[-2].u", "model.table['speed']", "model.table[1, 2]")] == [
        1,
        3,
        4,
    ]
    roots["model"].levels.reverse()
    assert path.get(roots) == 1
    path.set(roots, 7)
    assert roots["model"].levels[1].u == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle.u", "nothing is named 'modle'. Did you mean 'model'?"),
        ("model.level[0]", "'model' has no attribute 'level'. Did you mean 'levels'?"),
        ("model.levels[2].u", "'model.levels' has no item 2: it has 2 items."),
        ("model.table['sped']", "'model.table' has no key 'sped'. Did you mean 'speed'?"),
        ("model.levels.pop()", "is not a path"),
        ("model.levels[n]", "is not a path"),
        ("model" + ".u" * 999, "1,000 characters at most"),
    ],
)
def test_a_path_that_names_nothing_says_where_it_went_wrong(text, message):
    with pytest.raises(NoSuchPath, match=re.escape(message)):
        follow({"model": Model()}, text)


def test_a_fault_in_a_property_keeps_its_own_error():
    with pytest.raises(AttributeError, match="absent"):
        follow({"model": Model()}, "model.faulty")


def test_each_array_is_named_by_its_shortest_path():
    loaded = Loaded(
        """
        class Solver:
            shared = ti.field(ti.f32, 1)
        def make():
            hidden = ti.field(ti.f32, 1)
            return lambda: hidden
        sim, peek, model = Solver(), make(), ti.field(ti.f32, 1)
        sim.deep, sim.array = [{"u": ti.field(ti.f32, 1)}], ti.ndarray(ti.f32, 1)
        sim.v = v = also = ti.field(ti.f32)
        balls = ti.Struct.field({"m": ti.f32}, shape=1, needs_grad=True)
        ti.root.dense(ti.i, 2).place(v)
        balls.grad.m[0] = 1
        """
    )
    assert sorted(loaded.tracker.device_arrays) == [
        "Solver.shared", "balls.m", "balls.m.grad", "model", "model.array", "model.deep[0]['u']",
        "peek.<closure>.hidden", "v",
    ]  # fmt: skip
