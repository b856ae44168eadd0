"""The gradients of random programs agree with central differences, and with forward mode to rounding."""

import itertools
import random
import re

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import array_arg, scalar_arg
from tests.runtime.properties.seeds import load, seeds
from tests.runtime.properties.smooth_programs import ARRAYS, SIZE, smooth_program
from ti_runtime.graph import GraphBuilder
from ti_runtime.runtime import program
from ti_runtime.tooling import Slope, gradient_of, supplies_of

FIELDS = f"""
a, b, c = (ti.field(ti.f64, {SIZE}, needs_grad=True, needs_dual=True) for _ in range(3))
loss, counts = ti.field(ti.f64, (), needs_grad=True, needs_dual=True), ti.field(ti.i32, {SIZE})
start = ti.field(ti.f64, (3, {SIZE}), needs_grad=True, needs_dual=True)

@ti.kernel
def begin():
    loss[None] = 0
    for i in a:
        a[i], b[i], c[i] = start[0, i], start[1, i], start[2, i]

@ti.kernel
def measure():
    for i in a:
        loss[None] += ti.sin(a[i] + i) + ti.cos(b[i] - i) + 0.3 * c[i]
"""
CLOCK = """
@ti.kernel
def wind(flag: ti.types.ndarray()):
    flag[0] = 2

@ti.kernel
def tick(flag: ti.types.ndarray()):
    flag[0] = ti.max(flag[0] - 1, 0)
"""


def threads_for(seed):
    """With one, the adds of a scatter keep their order, so that states can be compared bit for bit."""
    return 1 if seed % 3 else 3


def is_exact(arch, seed):
    return arch is ti.cpu and threads_for(seed) == 1


def agrees_with_differences(slope, loss_at):
    """A step that crosses a kink, or that a steep program makes too long, disagrees. So any of four will do."""
    estimates = [(loss_at(step) - loss_at(-step)) / (2 * step) for step in (1e-5, 1e-6, 1e-8, 1e-10)]
    return any(estimate == pytest.approx(slope, rel=2e-6, abs=1e-7) for estimate in estimates)


@pytest.mark.parametrize("seed", seeds([1, 2]))
def test_a_tape_gives_the_gradient_of_kernels_that_overwrite_their_state(arch, seed, tmp_path):
    ti.init(arch=arch, default_fp=ti.f64, enable_fallback=False, cpu_max_num_threads=threads_for(seed))
    names, rng = load(FIELDS + smooth_program(seed), tmp_path / "kernels.py"), np.random.default_rng(seed)
    start, loss = names["start"], names["loss"]
    point, direction = rng.uniform(-1, 1, (2, 3, SIZE))
    names["counts"].from_numpy(rng.integers(0, SIZE - 1, SIZE))

    def run(shift=0.0):
        program.current().launch_number = 0
        names["begin"]()
        for name, s in ("first", 0.4), ("second", -0.7), ("first", 0.2):
            names[name](s + shift, SIZE - 1)
        names["measure"]()

    def state():
        return np.array([names[name].to_numpy() for name in ARRAYS])

    def loss_at(step):
        start.from_numpy(point + step * direction)
        run()
        return loss[None]

    loss_at(0)
    plain = state()
    with ti.ad.Tape(loss):
        run()
    assert (state() == plain).all() if is_exact(arch, seed) else state() == pytest.approx(plain, rel=1e-9, abs=1e-12)
    slope = (start.grad.to_numpy() * direction).sum()
    with ti.ad.FwdMode(loss, start, seed=direction):
        run()
    assert loss.dual[None] == pytest.approx(slope, rel=1e-9, abs=1e-11)
    start.from_numpy(point)
    along_s = Slope(supplies_of(lambda: run(-0.5)), supplies_of(lambda: run(0.5)), 1)
    (by_start,), (by_s,) = gradient_of(run, lambda: loss, [start], [along_s])  # as a job with Python does it
    assert (by_start * direction).sum() == pytest.approx(slope, rel=1e-9, abs=1e-11)
    assert agrees_with_differences(by_s, lambda step: run(step) or loss[None])
    assert agrees_with_differences(slope, loss_at)


def random_steps(rng, depth=0):
    """Names of kernels, and pairs of a count and further steps."""
    return [
        (rng.choice([2, 5, "turns", "while"]), random_steps(rng, depth + 1))
        if depth < 2 and rng.random() < 0.6 - 0.3 * depth
        else rng.choice(["first", "second"])
        for _ in range(rng.randint(1, 3))
    ]


@pytest.mark.parametrize("seed", seeds([2]))
def test_a_graph_has_the_same_gradient_in_any_memory(arch, seed, tmp_path):
    ti.init(arch=arch, default_fp=ti.f64, enable_fallback=False, cpu_max_num_threads=threads_for(seed))
    names, rng = load(FIELDS + CLOCK + smooth_program(seed), tmp_path / "kernels.py"), np.random.default_rng(seed)
    start, loss, steps = names["start"], names["loss"], [(2, random_steps(random.Random(seed)))]
    point, direction = rng.uniform(-1, 1, (2, 3, SIZE))
    names["counts"].from_numpy(rng.integers(0, SIZE - 1, SIZE))
    s, n, turns, flag = scalar_arg("s", ti.f64), scalar_arg("n"), scalar_arg("turns"), array_arg("flag")
    args, builder = {"s": 0.4, "n": SIZE - 1, "turns": 3, "flag": ti.ndarray(ti.i32, 1)}, GraphBuilder()

    def built(steps):
        body = builder.create_sequential()
        for step in steps:
            if isinstance(step, str):
                body.dispatch(names[step], s, n)
            elif step[0] == "while":
                body.dispatch(names["wind"], flag)
                (inner := built(step[1])).dispatch(names["tick"], flag)
                body.repeat_while(inner, flag, 4)
            else:
                body.repeat(built(step[1]), turns if step[0] == "turns" else step[0])
        return body

    def call(steps):
        for step in steps:
            if isinstance(step, str):
                names[step](0.4, SIZE - 1)
            elif step[0] == "while":
                names["wind"](args["flag"])
                for _ in itertools.takewhile(lambda _: args["flag"][0], range(4)):
                    call(step[1]), names["tick"](args["flag"])
            else:
                [call(step[1]) for _ in range(args.get(step[0], step[0]))]

    builder.dispatch(names["begin"]), builder.append(built(steps)), builder.dispatch(names["measure"])
    graph = builder.compile()
    args = {name: args[name] for name in graph.args}

    def run(what, step=0.0, along_s=0.0):
        program.current().launch_number = 0
        start.from_numpy(point + step * direction)
        return what(args | {"s": 0.4 + along_s}), [names[name].to_numpy().tolist() for name in (*ARRAYS, "loss")]

    with pytest.raises(ti.TaichiRuntimeError, match="too little") as refused:
        run(graph.gradient(loss, [start, "s"], memory=0).run)
    least = int(re.search(r"would do is (\d+)", str(refused.value))[1])
    gradient, plain = graph.gradient(loss, [start, "s"]), run(graph.run)[1]
    found = []
    for gradient._memory in least + 400, least + 2000, least, None:
        derivatives, state = run(gradient.run)
        assert all(ours == pytest.approx(theirs, rel=1e-9) for ours, theirs in zip(state, plain, strict=True))
        assert state == plain or not is_exact(arch, seed)
        found.append([(derivatives[start].to_numpy() * direction).sum(), derivatives["s"]])
    assert all(each == pytest.approx(found[0], rel=1e-9) for each in found[1:])
    if arch is ti.cpu:
        module, _ = ti.aot.Module(keep_values=True), gradient._cases.clear()  # Optimised code takes long to compile.
        module.add_field("start", start), module.add_field("loss", loss), module.add_gradient("slope", gradient)
        module.save(tmp_path / "module")
        loaded, program.current().launch_number = ti.aot.load(tmp_path / "module"), 0
        derivatives = loaded.slope.run(args)
        assert [(derivatives[loaded.start].to_numpy() * direction).sum(), derivatives["s"]] == pytest.approx(found[0])
    program.current().launch_number = 0
    with ti.ad.FwdMode(loss, start, seed=direction):
        names["begin"](), call(steps), names["measure"]()
    assert loss.dual[None] == pytest.approx(found[0][0], rel=1e-8, abs=1e-11)
    assert agrees_with_differences(found[0][1], lambda step: run(graph.run, along_s=step)[1][-1])
