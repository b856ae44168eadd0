"""The gradient of a graph is saved in a module, and runs from there without its source or a compiler."""

import re

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.ad.helpers import differences
from tests.runtime.ad.test_graphs import DAMPING, MISFIT, OLD, SPEEDS, START, Array, U, arguments, exact, wave
from tests.runtime.graph.helpers import array_arg, graph_of, scalar_arg, sequence
from ti_runtime.graph import Arg, ArgKind, GraphBuilder
from ti_runtime.runtime import program

SHAPES = {"u": START.shape, "old": START.shape, "speed": START.shape, "misfit": ()}


@pytest.fixture
def wide_arch(arch):
    ti.init(arch=arch, default_fp=ti.f64, enable_fallback=False)
    return arch


def saved(path, gradient, examples=(), fields=()):
    module = ti.aot.Module()
    for name, field in dict(fields).items():
        module.add_field(name, field)
    module.add_gradient("slope", gradient, examples)
    module.save(path)
    return ti.aot.load(path)


def on_device(args):
    arrays = {name: ti.ndarray(ti.f64, np.shape(args[name])) for name in SHAPES}
    for name, array in arrays.items():
        array.from_numpy(args[name])
    return args | arrays


def test_a_saved_gradient_runs_in_another_process_without_a_compiler(wide_arch, tmp_path, start, output_of):
    gradient = wave().gradient("misfit", ["speed", "damping"], memory=6000)
    loaded = saved(tmp_path / "wave", gradient, SHAPES | {"count": 20}).slope
    for count, size in (20, 6), (33, 6), (0, 6), (9, 5):
        args = arguments(count) | {"u": START[:size].copy(), "old": np.zeros((size, 5)), "speed": SPEEDS[:size]}
        found = loaded.run(args := on_device(args))
        by_speed = differences(lambda c, count=count: exact(START[: len(c)], c, 0.9, count), SPEEDS[:size])
        assert found["speed"].to_numpy() == pytest.approx(by_speed, 1e-6, 1e-4)
        assert args["misfit"][None] == pytest.approx(exact(START[:size], SPEEDS[:size], 0.9, count))
        text = loaded.explain()
        assert not count or ("has optimised code" in text, "general code runs" in text) == (size == 6, size != 6)
    np.savez(tmp_path / "args.npz", **arguments())
    source = f"""
        import numpy as np
        ti.init(arch=ti.{wide_arch.name}, enable_fallback=False, offline_cache=False)
        args = dict(np.load({str(tmp_path / "args.npz")!r})) | {{"count": 20, "damping": 0.9}}
        print(ti.aot.load({str(tmp_path / "wave")!r}).gradients["slope"].run(args)["damping"])
    """
    found = float(output_of(start(source, TI_CXX="no-such-compiler")))
    assert found == pytest.approx(differences(lambda d: exact(START, SPEEDS, d, 20), 0.9))


def test_fields_random_numbers_flags_and_transforms_are_saved_and_saved_again(wide_arch, tmp_path):
    x, weights, loss = ti.field(ti.f64, 8), ti.field(ti.f64, 8), ti.field(ti.f64, ())
    spectrum, flag = Arg(ArgKind.NDARRAY, "z", ti.types.vector(2, ti.f64), ndim=1), array_arg("flag")

    @ti.kernel
    def shake(n: ti.i32, flag: Array):
        for i in x:
            for _ in range(n // 2):
                x[i] = ti.sin(x[i] * weights[i]) + ti.random()
        flag[0] -= 1

    @ti.kernel
    def measure(z: Array):
        for i in z:
            loss[None] += z[i].norm_sqr() * i

    builder = GraphBuilder()
    builder.repeat_while(sequence(builder, (shake, scalar_arg("n"), flag)), flag, 9)
    builder.dispatch(ti.algorithms.rfft, x, spectrum), builder.dispatch(measure, spectrum)
    graph, fields = builder.compile(), {"x": x, "weights": weights, "loss": loss}

    def run(what, fields, shift=0.0):
        program.current().launch_number = 0
        fields["x"].fill(0.3), fields["weights"].from_numpy(np.linspace(0.5, 1, 8) + shift), fields["loss"].fill(0)
        return what.run({"n": 5, "flag": np.array([4], np.int32), "z": np.zeros((5, 2))}), fields["loss"][None]

    expected = differences(lambda shift: run(graph, fields, shift)[1], np.zeros(8))
    gradient = graph.gradient(loss, weights)
    with pytest.raises(ti.TaichiRuntimeError, match="Name that with add_field"):
        ti.aot.Module().add_gradient("slope", gradient)
    first = saved(tmp_path / "first", gradient, fields=fields)
    for module in first, saved(tmp_path / "second", first.slope, fields=first.fields):
        found, value = run(module.slope, module.fields)
        assert found[module.weights].to_numpy() == pytest.approx(expected, abs=1e-6)
        assert value == pytest.approx(run(graph, fields)[1])


def test_arrays_that_are_one_need_an_example_or_a_run(wide_arch, tmp_path):
    @ti.kernel
    def square(u: Array, old: Array, misfit: Array):
        for i, j in u:
            old[i, j] = u[i, j] ** 2
            misfit[None] += u[i, j]

    def run(gradient):
        args = on_device(arguments())
        return gradient.run({"u": args["u"], "old": args["u"], "misfit": args["misfit"]})["u"].to_numpy()

    graph = graph_of(*[(square, U, OLD, MISFIT)] * 2)
    with pytest.raises(ti.TaichiRuntimeError, match="no gradient for a run in which old is u"):
        run(saved(tmp_path / "apart", graph.gradient("misfit", "u")).slope)
    run(has_run := graph.gradient("misfit", "u"))
    shown = saved(tmp_path / "shown", graph.gradient("misfit", "u"), {"u": START.shape, "old": "u", "misfit": ()})
    for loaded in saved(tmp_path / "run", has_run).slope, shown.slope:
        assert run(loaded) == pytest.approx(2 * START + 4 * START**3)
        assert "general code" not in loaded.explain()


def test_what_cannot_be_saved_is_refused(cpu):
    module, gradient = ti.aot.Module(), wave().gradient("misfit", DAMPING.name, memory=100)
    for add, text in [
        (lambda: module.add_graph("slope", gradient), "Use add_gradient"),
        (lambda: module.add_gradient("slope", wave()), re.escape("takes what graph.gradient() gives")),
        (lambda: module.add_gradient("slope", gradient, SHAPES), "lacks count"),
        (lambda: module.add_gradient("slope", gradient, SHAPES | {"count": 3}), "The least that would do is"),
    ]:
        with pytest.raises(ti.TaichiRuntimeError, match=text):
            add()
