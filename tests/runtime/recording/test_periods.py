import random

from ti_runtime.runtime.periods import Run, longest_run, runs, spelled


def test_the_longest_run_is_the_one_that_trying_every_period_finds():
    rng = random.Random(0)
    for _ in range(3000):
        units = ["".join(rng.choices("abc", k=rng.randint(1, 3))) * rng.randint(1, 4) for _ in range(3)]
        text = "".join(rng.choices(units, k=rng.randint(1, 3))) * rng.randint(1, 4) + rng.choice(units)
        start, fewest, longest = rng.randrange(min(3, len(text))), rng.choice([2, 3]), rng.choice([4, 100])
        found = [
            Run(start, period, turns)
            for period in range(1, min(longest, len(text)) + 1)
            for turns in range(fewest, (len(text) - start) // period + 1)
            if text.startswith(text[start : start + period] * turns, start)
        ]
        assert longest_run(text, start, fewest, longest) == max(found, key=lambda run: run.stop, default=(start, 1, 1))


def test_runs_make_up_the_sequence():
    assert list(runs(spelled([0, *[1, 1, 1, 2] * 3, 1]), 3, 100)) == [(0, 1, 1), (1, 4, 3), (13, 1, 1)]
