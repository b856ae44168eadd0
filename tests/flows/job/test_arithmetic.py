import math
import random
import time

import pytest
import ti_flows
from ti_flows.job import expressions, limits
from ti_flows.job.describe import describe
from ti_flows.job.grammar import BadExpression
from ti_flows.job.model import Constant

from tests.flows.job.jobs import job_with, refusal

KNOWN = {"a": 3, "b": -0.75, "c": 8, "g": (2, -9.5, 4), "pi": math.pi}
PYTHON = KNOWN | {name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "atan2", "floor", "ceil")}


def random_expression(rng, depth):
    def inner():
        return random_expression(rng, depth - 1)

    if depth == 0:
        return rng.choice(["a", "b", "c", "pi", "g[1]", "g[-a]", "0", "2", "3.", ".5", "1e-2", "1_0"])
    return rng.choice(
        [
            lambda: f"{inner()}{rng.choice(['+', ' - ', '*', '/', ' // ', '%'])}{inner()}",
            lambda: f"({inner()}{rng.choice('+-*/')}{inner()})",
            lambda: f"({inner()}) ** {rng.choice(['2', '-a', 'b', '2 ** -1', '-2 ** 2'])}",
            lambda: f"{rng.choice('-+')}{inner()}",
            lambda: f"{rng.choice(['sqrt', 'exp', 'log', 'sin', 'floor', 'ceil', 'abs', 'round', 'int'])}({inner()})",
            lambda: f"{rng.choice(['min', 'max', 'atan2'])}({inner()},{inner()})",
        ]
    )()


def test_arithmetic_and_its_canonical_text_give_what_python_gives():
    rng, agreed, refused = random.Random(13), 0, 0
    for _ in range(1500):
        text = random_expression(rng, rng.randint(1, 4))
        canonical = expressions.checked(text)
        assert expressions.checked(canonical) == canonical
        try:
            value = expressions.evaluate(canonical, KNOWN)
        except BadExpression:
            refused += 1
            with pytest.raises((ArithmeticError, ValueError, TypeError)):
                # Python goes on with complex numbers, which `abs` can hide again.
                math.isfinite(eval(text, PYTHON | {"abs": math.fabs}))
        else:
            agreed += 1
            assert value == eval(text, dict(PYTHON)) == eval(canonical, dict(PYTHON)), text
    assert agreed > 1000 and refused > 100


def test_arithmetic_works_in_each_key_that_takes_it(folder):
    job = job_with(
        folder,
        """
        params: {n: 8, total: 0.3, dt: 0.1, g: [0, -9.8]}
        derived: {wind: [half, max(dt, 1)], half: n / 2, down: g[1]}
        arrays: {u: {dtype: f32, shape: [half, max(n, 3) + 1]}}
        step: [{repeat: n // 3, do: [{every: 2*n, do: f(u, 2*dt, [0, down], k=wind)}]}]
        steps: total / dt
        clock: time
        until: {time: 10 * total}
        save: {every: n - 1}
        checkpoint: {every: n ** 2}
        """,
    )
    where, [loop] = job.where(""), job.step
    assert (job.steps, job.checkpoint.steps, job.checkpoint.seconds, job.save_every(job.save)) == (3, 64, None, 7)
    assert [job.whole(size, "a size", where, 1, 99) for size in job.arrays["u"].shape] == [4, 9]
    assert [job.evaluate(each, where) for each in (loop.count, loop.body[0].count, job.until.time)] == [2, 16, 3]
    assert [job.evaluate(each, where) for each in loop.body[0].body[0].arguments[1:]] == [0.2, (0, -9.8), (4, 1)]
    assert job.params_in("wind[0] + total") == {"n", "dt", "total"}
    point = job.with_values({"dt": 0.01, "n": 4})
    assert (point.steps, point.checkpoint.steps, point.for_python("wind")) == (30, 16, [2, 1])
    assert ti_flows.load(job, ["params.dt=0.05"]).steps == 6
    assert ti_flows.load(job, ["steps=5"]).with_values({"dt": 0.01}).steps == 5
    assert ti_flows.load(job, ["derived.half=n/4"]).for_python("wind") == [2, 1]


def test_a_jobs_own_names_win_and_may_be_pythons_keywords(folder):
    job = job_with(
        folder,
        """
        params: {pi: 3, step: 10, min: 4, lambda: 2, in: 5, None: 6}
        step: f(pi * step, min(min, lambda) + in, None, next_stop)
        """,
    )
    values = [job.evaluate(each, job.where(""), {"step": 1, "next_stop": 9.5}) for each in job.step[0].args]
    assert values == [30, 7, 6, 9.5]


def test_arguments_are_told_apart(folder):
    call = """model.parts[0].go(u, g[ 1 ], levels[ 1 ].u, t["a, b"], step*dt, (2), 'x, y: #z(', k="it's", m=None)"""
    job = job_with(folder, f"params: {{g: [1, 2], dt: 1}}\narrays: {{u: {{is: x}}}}\nstep: [{call}, h()]")
    texts = ("u", "g[1]", "levels[1].u", 't["a, b"]', "step * dt")
    assert job.step[0].arguments == (*texts, 2, Constant("x, y: #z("), Constant("it's"), Constant(None))
    assert [text for text in texts if job.is_arithmetic(text)] == ["g[1]", "step * dt"]
    assert [each.kernel for each in job.step] == ["model.parts[0].go", "h"]
    assert ti_flows.load(describe(job)) == job


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("derived: {a: b + 1, b: 2 * c, c: a}", "derived has a cycle: a needs b needs c needs a."),
        ("derived: {a: a}", "derived has a cycle: a needs a."),
        ("derived: {a: 1 / (n - 8)}", "1 / (n - 8) is a division by zero."),
        ("derived: {a: 0.0 ** -1}", "is a division by zero."),
        ("derived: {a: 9 ** 9 ** 9 ** 9}", "9 ** 9 ** 9 overflows"),
        ("derived: {a: 1e200 * 1e200}", "overflows"),
        ("derived: {a: sqrt(-n)}", "sqrt(-n) has no real value for -8."),
        ("derived: {a: (-n) ** 0.5}", "has no real value"),
        ("derived: {a: n ^ 2}", "For a power, write **."),
        ("derived: {a: 2n}", "it has 'n' where an operator should come."),
        ("derived: {a: nn / 2}", "derived.a names 'nn', which is no param. Did you mean 'n'?"),
        ("derived: {a: sqr(n)}", "there is no function 'sqr'. Did you mean 'sqrt'?"),
        ("derived: {a: max(n)}", "max takes two or more arguments, but is given 1."),
        ("derived: {a: 2 * edges}", "edges is the text 'cold', and arithmetic takes numbers."),
        ("derived: {a: 2 * g}", "g is a list, and arithmetic takes numbers."),
        ("derived: {a: g[2]}", "2 is not an index of g, which has 2"),
        ("derived: {a: [g, 1]}", "[g, 1] is no vector"),
        ("derived: {a: step}", "Only the calls of `init` and `step` may take it."),
        ("derived: {n: 1}", "'n' names both a derived value and a param."),
        ("derived: {a: __import__('os').getpid()}", "derived.a must be a number or arithmetic on params"),
        ("arrays: {u: {dtype: f32, shape: [n / 3]}}", "n / 3 is 2.6666666666666665, but as a size of u it must be"),
        ("arrays: {u: {dtype: f32, shape: [n + 1e-9]}}", "n + 1e-09 is 8.000000001, but as a size of u"),
        (
            "arrays: {u: {dtype: f32, shape: [n - 8]}}",
            "n - 8 is 0, but as a size of u it must be a whole number from 1",
        ),
        ("steps: n / 16", "n / 16 is 0.5, but as steps it must be a whole number"),
        ("init: f(n // 0)", "n // 0 is a division by zero."),
        ("init: f(step * edges)", "edges is the text 'cold'"),
        ("init: f(step + 1 % 0)", "1 % 0 is a division by zero."),
        ("init: f(next_stop - 1)", "next_stop is a time, so the job needs a `clock`."),
        ("init: f(2 * model.dt)", "Arithmetic takes params and derived names, not paths."),
        ("init: f('a)", "a ' in this call opens text that is never closed."),
        ("init: f(n); g(n)", "List one call to an entry."),
        ("init: {repeat: -n, do: f()}", "-n is -8, but as the count of a loop"),
        ("coords: {x: {start: 0, step: n - n}}", "n - n is 0, but as coords.x.step it must be a number other than 0."),
    ],
)
def test_bad_arithmetic_is_refused_at_its_line(folder, line, message):
    said = refusal(folder, f"params: {{n: 8, g: [0, 1], edges: cold}}\n{line}")
    assert said.startswith("job.yaml:2: ") and message in said


def test_each_point_of_a_sweep_is_checked_and_the_jobs_own_value_is_not(folder):
    job = "params: {n: 0, k: 1}\nsteps: 12 / n\nsweep: {n: [%s], k: [1, 2]}"
    sweep = job_with(folder, job % "2, 3")
    assert [sweep.with_values(point).steps for point in sweep.sweep.points()] == [6, 6, 4, 4]
    assert refusal(folder, job % "2, 0") == "job.yaml:2: with n=0, k=1, 12 / n is a division by zero."
    assert refusal(folder, job % "2, 5").startswith("job.yaml:2: with n=5, k=1, 12 / n is 2.4, but as steps")


def chain(count, formula):
    return "params: {d0: 3}\nderived:\n" + "".join(f"  d{k + 1}: {formula.format(f'd{k}')}\n" for k in range(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: " + "1+" * 50_000 + "1", "more than the limit of 200 numbers, names and signs"),
        ("steps: " + "(" * 100_000, "more than the limit of 200"),
        ("steps: " + "(" * 40 + "1" + ")" * 40, "nested more than 32 levels"),
        ("steps: " + "-" * 150 + "1", "nested more than 32 levels"),
        (chain(limits.DERIVED + 1, "{}"), "derived has 101 names, and the limit is 100"),
        (chain(limits.DERIVED, "{0} * {0}"), "overflows"),
        (chain(60, "{} + 1") + "sweep: {d0: {from: 0, to: 1, count: 1e4}}", "the limit is 500,000 in all"),
    ],
    ids=["long", "unclosed", "deep", "signs", "names", "squares", "points"],
)
def test_arithmetic_beyond_the_limits_is_refused_quickly(folder, text, message):
    began = time.process_time()
    assert message in refusal(folder, text)
    assert time.process_time() - began < 2


def test_arithmetic_at_the_limits_works(folder):
    assert job_with(folder, chain(limits.DERIVED, "{}" + " + 1" * 99) + "steps: d100").steps == 3 + 9900
