"""A job whose code or params were edited takes over what the old run changed, and nothing else."""

import numpy as np

from tests.flows.state.loading import Loaded


def continued(source, code, old, new, edit=("", "")):
    return Loaded(source.replace(*edit), **new).take_over(Loaded(source, **old).run(code), inherited=True)


def test_settings_take_the_new_values_and_changes_are_carried():
    new = continued(
        """
        class Model:
            def __init__(self):
                self.rate, self.time, self.mask, self.u = k, 0.0, np.full(3, k), np.full(3, k)
                self.both, self.table, self.history, self.gone = [k, 0], {"k": k, "n": 0}, [], 1
                self.gravity, self.weights, self.seen = ti.Vector([k, 0.0]), [k] * 100, {k}
        sim = Model()
        """,
        """
        sim.time = 2.5; sim.u[0] = 9; sim.both[1] = sim.table["n"] = 4; sim.history += [0.5] * 100; sim.new = [sim.u]
        sim.gravity[1] = -1.0; sim.table["k"] = sim.table.pop("k"); sim.seen.add(7); del sim.gone
        """,
        {"k": 1.0}, {"k": 2.0}, ("Model", "Renamed"),
    )  # fmt: skip
    sim = new.sim
    assert (new.k, sim.rate, sim.mask.tolist(), sim.weights) == (2.0, 2.0, [2.0] * 3, [2.0] * 100)
    assert (sim.time, sim.u.tolist(), sim.history, sim.new[0] is sim.u) == (2.5, [9, 1, 1], [0.5] * 100, True)
    assert (sim.both, list(sim.table.items())) == ([2.0, 4], [("n", 4), ("k", 2.0)])
    assert (sim.gravity.to_list(), sim.seen, hasattr(sim, "gone"), new.warnings) == ([2, -1], {2.0, 7}, False, [])


def test_what_was_carried_is_carried_again_by_the_next_job():
    source = "rate, time = k, 0"
    second = continued(source, "time = 5", {"k": 1}, {"k": 2})
    third = Loaded(source, k=3).take_over(second, inherited=True)
    assert (third.rate, third.time) == (3, 5)


BUFFERS = "a, b, c = ti.field(ti.f32, n), ti.field(ti.f32, n), ti.field(ti.f32, n)\nloaded = a, b, c\nturns = 0"


def test_a_rotation_is_carried_with_the_values():
    new = continued(BUFFERS, "b.fill(2); a, b, c = b, c, a", {"n": 3}, {"n": 3})
    assert (new.c, new.a, new.b) == new.loaded
    assert (new.a[0], new.warnings) == (2, [])


def test_a_rotation_is_left_whole_if_one_buffer_no_longer_fits():
    new = continued(BUFFERS, "a, b, c = b, c, a; turns = 1", {"n": 3}, {"n": 3}, ("f32, n)\n", "f64, n)\n"))
    assert ((new.a, new.b, new.c), new.turns) == (new.loaded, 1)
    assert new.warnings == [
        "The old run changed `a`, `b`, `c`, but the path or the layout no longer matches. "
        "The new job's values are used there."
    ]


def test_no_array_of_the_old_size_is_put_in_place():
    new = continued(
        "u, pair, lazy, same, levels = np.zeros(n), (np.zeros(n), 0), None, np.zeros(n), [[] for _ in range(n)]",
        "u = u + 1; pair = pair[0] + 1, 1; lazy = [ti.ndarray(ti.f32, n)]; same += 1; levels.reverse()\n"
        "kept = u[:2] * 1",
        {"n": 6}, {"n": 5},
    )  # fmt: skip
    assert [len(each) for each in (new.u, new.pair[0], new.same, new.levels)] == [5] * 4
    assert (new.lazy, new.kept.tolist(), len(set(map(id, new.levels)))) == (None, [1, 1], 5)
    assert all(f"`{path}`" in new.warnings[0] for path in ("u", "pair", "lazy", "same", "levels[0]"))


def test_an_array_made_in_init_is_left_if_its_size_was_a_setting_that_changed():
    source, code = "u = v = None", "u, v = ti.field(ti.f32, (n, 2)), np.ones((7, 2))"
    new = continued(source, code, {"n": 6, "substeps": 2}, {"n": 5, "substeps": 3})
    assert (new.u, len(new.v), "`u`" in new.warnings[0]) == (None, 7, True)


def test_an_array_that_the_run_resized_is_carried():
    new = continued("u = np.zeros(2)", "u = np.ones(8)", {}, {})
    assert (new.u.tolist(), new.warnings) == ([1] * 8, [])


def test_a_change_whose_place_is_gone_or_holds_another_sort_is_named():
    old = Loaded("class A: pass\ncount, time, things = 0, 0.0, []").run("count = time = 1; things.append(A())")
    new = Loaded("time, things = [0.0], []").take_over(old, inherited=True)
    assert (hasattr(new, "count"), new.time, new.things) == (False, [0.0], [])
    assert "`count`, `time`, `things`" in new.warnings[0]


def test_a_generator_goes_on_if_the_run_drew_from_it():
    source = "used, unused = np.random.default_rng(k), np.random.default_rng(k)"
    new = continued(source, "used.random(); np.random.rand()", {"k": 1}, {"k": 2, "seed": 5})
    assert new.used.random() == np.random.default_rng(1).random(2)[1]
    assert new.unused.random() == np.random.default_rng(2).random()
    assert new.run("x = np.random.rand()").x == np.random.RandomState(0).rand(2)[1]


def test_a_state_dict_is_merged_key_by_key():
    new = continued(
        """
        class Asked:
            rate, time = k, 0
            def state_dict(self): return {"rate": self.rate, "inner": {"time": self.time, "mask": np.full(2, k)}}
            def load_state_dict(self, state): self.got = state
        sim = Asked()
        """,
        "sim.time = 4", {"k": 1}, {"k": 2},
    )  # fmt: skip
    got = new.sim.got
    assert (got["rate"], got["inner"]["time"], got["inner"]["mask"].tolist()) == (2, 4, [2, 2])
