"""The job draws what a plain seeded script would, whatever else in the process draws."""

import random
import threading

import numpy as np

from tests.flows.state.loading import Loaded

SOURCE = """
import functools, random
from concurrent.futures import ThreadPoolExecutor
from random import gauss
from numpy.random import normal
first, table, wide = (random.random(), normal()), {"f": random.random}, functools.partial(random.uniform, 0, 9)
def draw(default=random.random):
    import random as inner
    with ThreadPoolExecutor(1) as pool:
        threaded = pool.submit(lambda: random.random()).result()
    return [threaded, gauss(), default(), inner.random(), table["f"](), wide(), normal(), np.random.rand()]
"""


def plain_script(rounds):
    python, numpy = random.Random(3), np.random.RandomState(3)
    python.random(), numpy.normal()
    draws = [python.random, python.gauss, *[python.random] * 3, lambda: python.uniform(0, 9), numpy.normal, numpy.rand]
    return [[draw() for draw in draws] for _ in range(rounds)]


def test_the_stream_survives_other_draws_and_a_resume():
    old = Loaded(SOURCE, seed=3)
    with old.tracker.running():
        drawn = [old.draw()]
        random.random()  # As Prefect does, on the job's thread and on its own.
        other = threading.Thread(target=random.random)
        other.start()
        other.join()
        drawn += [old.draw(), old.draw()]
        state = old.capture()
    new = Loaded(SOURCE, seed=8)
    with new.tracker.running():
        new.tracker.restore(state, new.warnings.append, inherited=False)
        drawn.append(new.draw())
    drawn.append(Loaded(SOURCE).take_over(new).run("last = draw()").last)
    assert (drawn, new.warnings) == (plain_script(5), [])


def test_the_callers_generators_are_left_as_they_were():
    program, function = Loaded(SOURCE), random.random
    python, numpy = random.getstate(), np.random.get_state()
    program.run("draw(); random.seed(1); np.random.seed(1)")
    assert (random.getstate(), random.random) == (python, function)
    assert all(np.array_equal(a, b) for a, b in zip(np.random.get_state(), numpy, strict=True))


def test_a_function_that_cannot_be_rebound_is_named():
    (found,) = Loaded("import random\nchoices = random.gauss, [0, 1]").tracker.unsaveable
    assert (found.path, found.has_state) == ("choices[0]", True)
