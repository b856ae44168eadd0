"""A module runs its optimised code where the arrays and the machine fit it, and its general code elsewhere."""

import json
import platform

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.conftest import HAS_GPU
from tests.runtime.graph.helpers import COUNT, array_arg, graph_of, sequence
from ti_runtime import tooling
from ti_runtime.aot import target
from ti_runtime.backends import devices
from ti_runtime.compiler import abi
from ti_runtime.compiler.cpu import wavefronts
from ti_runtime.compiler.cuda.streams import shapes
from ti_runtime.runtime import program

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are those of x86-64")
Grid, Line, Number = (ti.types.ndarray(ti.f32, ndim) for ndim in (2, 1, 0))
U, V, TOTAL = array_arg("u", ti.f32, 2), array_arg("v", ti.f32, 2), array_arg("total", ti.f32, 0)
SHAPE = 60, 70
OPTIMISED, GENERAL = "The module has optimised code 1 for these arrays", "The module's general code runs"


@ti.kernel
def blur(u: Grid, v: Grid):
    for i, j in ti.ndrange((1, u.shape[0] - 1), (1, u.shape[1] - 1)):
        v[i, j] = 0.3 * u[i - 1, j] + 0.1 * u[i + 1, j] + 0.4 * u[i, j - 1] + u[i, j + 1] / 5


@ti.kernel
def shake(u: Grid, v: Grid):
    for i, j in u:
        u[i, j] = ti.sin(v[i, j]) + ti.random()


@ti.kernel
def weigh(u: Grid, total: Number):
    for i, j in u:
        total[None] += u[i, j] ** 2


def arrays(shape=SHAPE):
    made = {"u": ti.ndarray(ti.f32, shape), "v": ti.ndarray(ti.f32, shape), "total": ti.ndarray(ti.f32, ())}
    made["u"].from_numpy(np.random.default_rng(0).random(shape, np.float32))
    return made


def pair(shape=SHAPE):
    return {name: array for name, array in arrays(shape).items() if name != "total"}


def bits(args):
    return {
        name: np.array(each.to_numpy() if hasattr(each, "to_numpy") else each).tobytes() for name, each in args.items()
    }


def after(graph, args, **numbers):
    tooling.set_random_state(0)
    graph.run(args | numbers)
    return bits(args)


def step_of(blur=blur, shake=shake, weigh=weigh):
    return graph_of((blur, U, V), (shake, U, V), (weigh, U, TOTAL))


def repeated(graph, count):
    builder = ti.graph.GraphBuilder()
    builder.repeat(graph, count)
    return builder.compile()


def loaded(module, folder):
    module.save(folder)
    return ti.aot.load(folder)


@pytest.fixture
def steps(arch, tmp_path):
    module = ti.aot.Module()
    for kernel in (blur, shake, weigh):
        module.add_kernel(kernel)
    module.add_graph("step", step_of(), examples={"u": SHAPE, "v": SHAPE, "total": ()})
    return loaded(module, tmp_path / "steps")


def test_a_graph_is_optimised_for_its_examples_and_general_for_other_arrays(steps, monkeypatch):
    def aliased():
        return (args := arrays()) | {"v": args["u"]}

    def transposed():
        return arrays() | {"v": np.zeros(SHAPE, np.float32, order="F")}

    def other():
        return arrays((60, 71))

    source = step_of()
    expected = {make: after(source, make()) for make in (arrays, transposed, other)}
    from_source = source.explain(arrays())
    monkeypatch.setenv("TI_CXX", "no-such-compiler")
    assert {make: after(steps.step, make()) for make in expected} == expected
    said = steps.step.explain(arrays())
    assert OPTIMISED in said and GENERAL not in said
    assert "blur: a loop over 58 x 68" in said and said.endswith("\n  ".join(from_source.splitlines()))
    for make, reason in {
        other: "u has the shape (60, 71), and the optimised code is for (60, 70).",
        transposed: "v has other strides",
        aliased: "v overlaps the other arrays otherwise",
    }.items():
        said = steps.step.explain(make())
        assert f"{GENERAL} blur, shake, weigh: {reason}" in said and OPTIMISED not in said


def test_optimised_code_serves_graphs_that_are_built_later_and_is_saved_again(steps, tmp_path):
    def mixed(step, blur):
        builder = ti.graph.GraphBuilder()
        builder.dispatch(blur, V, U)
        builder.repeat(step, COUNT)
        builder.dispatch(shake, V, U)
        return builder.compile()

    expected, again = after(mixed(step_of(), blur), arrays(), count=3), ti.aot.Module()
    again.add_kernel(steps.weigh)  # so that the kernels have other positions
    again.add_graph("step", steps.step)
    for step in (steps.step, step_of(steps.blur, steps.shake, steps.weigh), loaded(again, tmp_path / "again").step):
        graph = mixed(step, steps.blur)
        assert after(graph, arrays(), count=3) == expected
        assert "repeat count times:\n  optimised code 1" in graph.explain()
        assert f"{GENERAL} blur: it has no optimised code for this order of kernels." in graph.explain()
    swapped = graph_of((steps.blur, U, V), (steps.shake, V, U), (steps.weigh, U, TOTAL))
    assert OPTIMISED not in swapped.explain(arrays())


def test_a_graph_is_optimised_for_the_arrays_that_it_has_run_on(arch, tmp_path):
    source, module = repeated(graph_of((blur, U, V), (blur, V, U)), 4), ti.aot.Module()
    once = after(source, pair())
    module.add_graph("blur", source)
    graph = loaded(module, tmp_path).blur
    assert after(graph, pair()) == once and OPTIMISED in graph.explain()
    assert after(thrice := repeated(graph, 3), pair()) == after(repeated(source, 3), pair())
    assert thrice.explain().startswith("repeat 3 times:\n  optimised code 1")
    fewer = repeated(graph_of(*((each.kernel, *each.arguments) for each in graph.dispatches)), 6)
    assert OPTIMISED not in fewer.explain(pair())


def test_a_graph_of_fields_needs_no_example_and_counts_its_capped_loops(arch, tmp_path):
    unused, a, b = (ti.field(ti.i32, 50) for _ in range(3))

    @ti.kernel
    def grow(x: ti.template(), y: ti.template()):
        for i in x:
            y[i] = x[i] + i

    builder, module = ti.graph.GraphBuilder(), ti.aot.Module()
    builder.append(both := sequence(builder, (grow, b, a), (grow, a, b)))
    for name, field in {"unused": unused, "a": a, "b": b}.items():
        module.add_field(name, field)
    module.add_graph("both", builder)
    builder.repeat_while(both, array_arg("flag", ti.i32, 0), 2)
    module.add_graph("capped", builder, {"flag": ()})
    saved = loaded(module, tmp_path)
    saved.both.run({})
    saved.capped.run({"flag": np.ones((), np.int32)})
    assert saved.b.to_numpy().tolist() == [8 * i for i in range(50)] and not b.to_numpy().any()
    assert saved.both.explain().count("grow: a loop over 50") == 1 and OPTIMISED in saved.capped.explain()
    assert saved.capped.capped_loops() == {"flag": 1}
    wider = ti.graph.GraphBuilder()  # The flag's low four bytes are zero.
    wider.append(saved.both)
    wider.repeat_while(saved.both, array_arg("flag", ti.i64, 0), 2)
    wider.compile().run({"flag": np.array(1 << 32)})
    assert saved.b[1] == 8 + 6


def test_a_graph_is_saved_as_it_was_compiled_though_a_template_has_changed(cpu, tmp_path):
    @ti.kernel
    def put(x: Line, values: ti.template()):
        x[0] = values[0]

    graph, module, x = graph_of((put, array_arg("x", ti.f32), values := [3])), ti.aot.Module(), np.zeros(1, np.float32)
    values[0] = 4
    module.add_graph("put", graph)
    loaded(module, tmp_path).put.run({"x": x})
    assert x[0] == 3


def test_a_kernel_is_optimised_for_its_examples(arch, tmp_path):
    @ti.kernel
    def dot(x: Line, scale: ti.f32, y: Line) -> ti.f32:
        result = 0.0
        for i in x:
            result += scale * x[i] * y[i]
        return result

    def loop_of(*args):
        assert kernel(*args) == 2 * len(args[0].to_numpy())
        (instance,) = kernel._compiled.instances.values()
        return instance.launcher.latest.build.notes[0]

    module, x, y, short = ti.aot.Module(), *(ti.ndarray(ti.f32, n) for n in (100, 100, 7))
    for array in (x, y, short):
        array.fill(1)
    module.add_kernel(dot, {"x": x, "y": y})
    module.add_kernel(dot, {"x": "y", "y": 7})
    kernel = loaded(module, tmp_path).dot
    assert "a loop over 100" in loop_of(y, 2, x) and "a loop over 7" in loop_of(short, 2, short)
    assert "a run-time range" in loop_of(x, 2, x)


def test_general_code_sums_straight_into_an_array_as_source_does(arch, tmp_path):
    @ti.kernel
    def project(matrix: Grid, x: Line, y: Line, rows: Line, total: Number):
        for i in rows:
            for j in x:
                rows[i] += matrix[i, j] * x[j]
        for j in range(x.shape[0]):
            total[None] += x[j] * x[j]
            y[j] = 0.5 * x[j]

    def results(kernel, in_place):
        values = np.random.default_rng(1).random((41, 3000), np.float32)
        matrix, x, rows, total = values[1:], values[0], np.zeros(40, np.float32), np.zeros((), np.float32)
        exact = matrix.astype(float) @ x, x.astype(float) @ x
        kernel(matrix, x, x if in_place else np.zeros_like(x), rows, total)
        assert rows == pytest.approx(exact[0], rel=1e-5) and total == pytest.approx(exact[1], rel=1e-5)
        return rows.tobytes(), total.tobytes()

    module = ti.aot.Module()
    module.add_kernel(project)
    saved = loaded(module, tmp_path).project
    assert [results(saved, in_place) for in_place in (False, True)] == [results(project, False)] * 2
    # Where the sum is one of the numbers that the loop reads, it must stay in memory.
    line, other = np.ones(3, np.float32), np.ones(3, np.float32)
    saved(np.ones((1, 3), np.float32), line, other, line[2:], np.zeros((), np.float32))
    assert line.tolist() == [1, 1, 1 + 1 + 1 + 3]


@on_x86
def test_code_is_chosen_by_the_processor_and_each_gives_the_same_bits(cpu, tmp_path, monkeypatch):
    module, expected = ti.aot.Module(), after(source := step_of(), arrays())
    module.add_graph("step", source)
    module.save(tmp_path)
    assert "x86_64_level" not in (tmp_path / "metadata.json").read_text()
    for level in range(2, target._x86_level() + 1):
        monkeypatch.setattr(target, "_x86_level", lambda level=level: level)
        assert after(graph := ti.aot.load(tmp_path).step, arrays()) == expected
        said = f"{OPTIMISED}, with x86_64_level={level}" if level > 2 else "needs x86_64_level=3, which this machine"
        assert said in graph.explain()


@on_x86
def test_code_has_only_the_instructions_of_its_level(cpu):
    general = target.target_for(program.current(), cpu, ()).compiler
    compilers = {
        machine.caps["x86_64_level"]: machine.compilers[0]
        for machine in target.machines_for(program.current(), cpu, general)
    }
    for level, compiler in (compilers | {1: general}).items():
        found = "1 + defined(__SSE3__) + defined(__AVX2__) + defined(__AVX512F__) + defined(__AES__)"
        assert compiler.compile(f"#if {found} != {level}\n#error\n#endif\n")


def test_code_for_one_thread_is_not_run_by_several_nor_code_whose_scratch_does_not_fit(cpu, tmp_path, monkeypatch):
    @ti.kernel
    def count(bins: ti.types.ndarray(ti.i32, 1)):
        for i in range(4_000_000):
            bins[i % bins.shape[0]] += 1

    def counted(threads, free=1 << 40):
        ti.init(arch=cpu, cpu_max_num_threads=threads)
        monkeypatch.setattr(program.current().backend, "free_memory", lambda: free)
        graph, bins = ti.aot.load(tmp_path).count, ti.ndarray(ti.i32, 8)
        graph.run({"bins": bins})
        assert bins.to_numpy().tolist() == [500_000] * 8
        return graph

    ti.init(arch=cpu, cpu_max_num_threads=1)
    module = ti.aot.Module()
    module.add_graph("count", graph_of((count, array_arg("bins"))), {"bins": 8})
    module.save(tmp_path)
    copies = [counted(threads)._plan(None).build.tmp_size for threads in (1, 3)]
    assert copies[0] == 0 < copies[1]
    assert "bytes of scratch memory, and too little is free" in counted(3, free=copies[1]).explain()


@pytest.fixture
def gpu(request, monkeypatch):
    """A real one, or else the emulator, for which a module's code is then compiled."""
    if HAS_GPU:
        request.addfinalizer(ti.reset)
        ti.init(arch=ti.cuda, enable_fallback=False)
    else:
        request.getfixturevalue("emulator")
        monkeypatch.setattr(devices, "portable_target", lambda *_: devices.Target(program.current().backend.compiler))


@ti.kernel
def swing(u: Grid, v: Grid):
    for i, j in ti.ndrange((1, u.shape[0]), u.shape[1]):
        v[i, j] += 0.5 * (u[i, j] - u[i - 1, j])
    for i, j in ti.ndrange(u.shape[0] - 1, u.shape[1]):
        u[i, j] += 0.5 * (v[i + 1, j] - v[i, j])


def swings(graph):
    """The bits after some turns, and what `explain` says."""
    return after(graph, pair((130, 132)), count=23), graph.explain()


def test_a_chain_is_tiled_for_as_many_threads_as_load_it(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(wavefronts, "_FEWEST_BYTES", 20_000)
    ti.init(arch=cpu, cpu_max_num_threads=1)
    expected, _ = swings(source := repeated(graph_of((swing, U, V)), COUNT))
    module = ti.aot.Module()
    module.add_graph("swings", source)
    module.save(tmp_path)
    for threads in (1, 3, 17):
        ti.init(arch=cpu, cpu_max_num_threads=threads)
        found, said = swings(ti.aot.load(tmp_path).swings)
        assert found == expected and OPTIMISED in said and ("turns at once" in said) == (threads < 17)


def test_a_chain_has_shadows_only_where_they_fit(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(shapes, "_LAUNCH", 30)
    expected, _ = swings(source := repeated(graph_of((swing, U, V)), COUNT))
    module = ti.aot.Module()
    module.add_graph("swings", source)
    module.save(tmp_path)
    for free, has_shadows in ((1 << 30, True), (100_000, False)):
        monkeypatch.setattr(program.current().backend, "free_memory", lambda free=free: free)
        found, said = swings(ti.aot.load(tmp_path).swings)
        assert found == expected and OPTIMISED in said and ("into a shadow of" in said) == has_shadows


def test_a_gpus_tiled_and_guarded_loops_run_from_a_module(gpu, tmp_path):
    @ti.kernel
    def tick(left: ti.types.ndarray(ti.i32, 0)):
        left[None] -= 1

    def args():
        (left := ti.ndarray(ti.i32, ())).fill(21)
        return pair((300, 200)) | {"left": left}

    builder, module, flag = ti.graph.GraphBuilder(), ti.aot.Module(), array_arg("left", ti.i32, 0)
    builder.repeat(sequence(builder, (blur, U, V), (blur, V, U)), COUNT)
    tooling.repeat_long_while(builder, sequence(builder, (blur, U, V), (shake, U, V), (tick, flag)), flag, COUNT)
    expected = after(source := builder.compile(), args(), count=25)
    module.add_graph("both", source)
    graph = loaded(module, tmp_path).both
    assert after(graph, args(), count=25) == expected
    loops = [step for step in graph._plan(None).build.steps if isinstance(step, abi.Loop)]
    assert any(loop.divisor for loop in loops) and loops[-1].is_guarded


def test_cuda_code_is_also_optimised_for_newer_gpus_and_demands_none(cpu, cuda_compiler, tmp_path):
    module = ti.aot.Module(ti.cuda)
    module.add_graph("step", step_of(), [{"u": (1 << 17, 1 << 17), "v": (1 << 17, 1 << 17), "total": ()}])
    module.save(tmp_path)
    oldest = json.loads((tmp_path / "metadata.json").read_text())["aot_data"]["required_caps"][
        "cuda_compute_capability"
    ]
    choices = json.loads((tmp_path / "plans.json").read_text())["plans"][-1]["choices"]
    assert oldest < 90 and [choice["caps"] for choice in choices] == [{"cuda_compute_capability": 90}, {}]
    for choice, capability in zip(choices, (90, oldest), strict=True):
        assert f".target sm_{capability}" in (tmp_path / choice["build"]["images"][0]).read_text()


def test_an_example_that_does_not_fit_is_refused_and_adds_nothing(cpu, tmp_path):
    @ti.kernel
    def untyped(x: ti.types.ndarray()):
        pass

    module, builder, whole = ti.aot.Module(), ti.graph.GraphBuilder(), {"u": SHAPE, "v": SHAPE}
    builder.dispatch(blur, U, V)
    for cause, example in {
        "example for graph g lacks v": {"u": SHAPE},
        r"Graph g\(u, v\) has no argument 'w'": whole | {"w": SHAPE},
        "is a dict from the names of its arguments, not a int": SHAPE,
        "ndim=2.*Argument v of graph g": whole | {"v": (3,)},
        "f32.*i8.*Argument v of graph g": whole | {"v": ti.ndarray(ti.i8, SHAPE)},
        r"cannot have the shape \(-1, 2\)": whole | {"v": (-1, 2)},
        "neither an array nor a shape": whole | {"v": (1.5, 2)},
        "'v', which names no argument with an array or a shape": whole | {"v": "v"},
    }.items():
        with pytest.raises(ti.TaichiRuntimeError, match=cause):
            module.add_graph("g", builder, example)
    with pytest.raises(ti.TaichiRuntimeError, match="example for kernel blur lacks v"):
        module.add_kernel(blur, {"u": SHAPE})
    with pytest.raises(ti.TaichiRuntimeError, match="must be an array and not a shape"):
        module.add_kernel(untyped, {"x": SHAPE})
    saved = loaded(module, tmp_path)
    assert not (saved.graphs or saved.kernels)
