"""Random objects, randomly changed, come back in a fresh load with the same values and the same sharing."""

import random
from collections import deque

import numpy as np
import pytest
from ti_flows.state import differences

import ti_runtime as ti
from tests.flows.state.loading import Loaded

SOURCE = """
class Open: pass
class Slotted: __slots__ = "a", "b", "c"
top = build((Open, Slotted))
del build
"""
MUTABLE = (list, dict, deque)


def children(thing):
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, list | deque | tuple):
        return list(enumerate(thing))
    if type(thing).__name__ == "Open":
        return list(vars(thing).items())
    return [
        (name, getattr(thing, name)) for name in "abc" if type(thing).__name__ == "Slotted" and hasattr(thing, name)
    ]


def reached(top):
    found, seen = [top], {id(top)}
    for thing in found:
        for _, child in children(thing):
            if id(child) not in seen and not np.isscalar(child) and child is not None:
                seen.add(id(child))
                found.append(child)
    return found


def new_value(chance, classes, things):
    arrays = [each for each in things if isinstance(each, np.ndarray)] or [np.zeros(4)]
    makers = [
        lambda: chance.choice([None, True, 1, 1.0, 0.0, -0.0, "a", np.float32(1), chance.random()]),
        lambda: chance.choice(things),
        lambda: chance.choice(things),
        lambda: chance.choice([*MUTABLE, *classes])(),
        lambda: chance.choice([*MUTABLE, *classes])(),
        lambda: (chance.choice([each for each in things if not isinstance(each, tuple)]), chance.randrange(3)),
        lambda: [chance.random()] * chance.choice([2, 64]),
        lambda: np.arange(chance.choice([4.0, 6.0])),
        lambda: chance.choice(arrays)[chance.randrange(2) :: chance.choice([1, -1, 2])],
        lambda: chance.choice([ti.field, ti.ndarray])(ti.i32, chance.choice([1, 2])),
    ]
    return chance.choice(makers)()


def change(chance, classes, top):
    things = reached(top)
    thing, value, name = chance.choice(things), new_value(chance, classes, things), chance.choice("abc")
    removes = chance.random() < 0.15
    if isinstance(thing, np.ndarray):
        thing[:1] = chance.random()
    elif isinstance(thing, ti.Field | ti.Ndarray):
        thing[0] = chance.randrange(99)
    elif isinstance(thing, dict):
        key = chance.choice(["a", 1, (1, 2), None])
        thing.pop(key, None) if removes else thing.update({key: value})
    elif isinstance(thing, list | deque):
        if thing and chance.random() < 0.4:
            thing.pop() if removes else thing.insert(0, thing.pop())
        else:
            thing.insert(chance.randrange(len(thing) + 1), value)
    elif not isinstance(thing, tuple):
        delattr(thing, name) if removes and hasattr(thing, name) else setattr(thing, name, value)


def load(seed):
    def build(classes):
        chance, top = random.Random(seed), [{}, [], classes[0]()]
        for _ in range(40):
            change(chance, classes, top)
        return top

    program = Loaded(SOURCE, build=build)
    return program, reached(program.top)


def portrait(program, loaded):
    """Each object's contents, with other objects as numbers, and which object of the load it is."""
    things = reached(program.top)
    numbers, origins = ({id(each): n for n, each in enumerate(group)} for group in (things, loaded))
    arrays = [each for each in things if isinstance(each, np.ndarray)]
    for thing in things:
        contents = [(key, numbers.get(id(child), repr(child))) for key, child in children(thing)]
        if isinstance(thing, np.ndarray):
            contents = thing.tolist(), [np.shares_memory(thing, other) for other in arrays]
        elif isinstance(thing, ti.Field | ti.Ndarray):
            contents = thing.to_numpy().tolist()
        yield type(thing).__name__, origins.get(id(thing)), contents


@pytest.mark.parametrize("inherited", [False, True])
def test_random_changes_come_back(inherited):
    for seed in range(25):
        (old, old_things), (new, new_things), chance = load(seed), load(seed), random.Random(-seed - 1)
        for _ in range(chance.choice([3, 60])):
            change(chance, (old.Open, old.Slotted), old.top)
        new.take_over(old, inherited)
        assert list(portrait(new, new_things)) == list(portrait(old, old_things)), seed
        assert (differences(old.capture(), new.capture()), old.warnings, new.warnings) == ([], [], []), seed
        ti.init(arch=ti.cpu)
