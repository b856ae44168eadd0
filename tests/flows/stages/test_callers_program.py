"""A job runs in a program of its own, and its caller's lives on."""

import _thread
import gc
import logging
import signal
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import ti_flows
from ti_flows import store
from ti_flows.stepping import stop, supervisor

import ti_runtime as ti
from tests.flows.helpers import assert_counter, eventually
from tests.flows.stepping.model import needs_gpu
from ti_runtime import tooling
from ti_runtime.lang import impl

ARCHS = ["cpu", pytest.param("cuda", marks=needs_gpu)]
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def no_program_before_or_after():
    ti.reset()
    yield
    ti.reset()


@pytest.fixture
def shared(monkeypatch):
    """A module that both the caller and the job's kernels import."""
    monkeypatch.setitem(sys.modules, "shared", module := types.ModuleType("shared"))
    return module


@ti.kernel
def draw(x: ti.types.ndarray()):
    for i in x:
        x[i] = ti.random()


@ti.kernel
def add(x: ti.types.ndarray(), amount: ti.f32):
    for i in x:
        x[i] += amount


@ti.kernel
def advance(x: ti.types.ndarray(), add: ti.u32):
    for i in x:
        x[i] = x[i] * 1664525 + add


def job_of(folder, source, step, **more):
    folder.write("k.py", f"import ti_runtime as ti\nimport shared\n{source}")
    arrays = {"x": {"dtype": "f32", "shape": [4]}}
    return {"kernels": "k.py", "arch": "cpu", "arrays": arrays, "step": [step], "steps": 3, "save": {}, **more}


@pytest.mark.parametrize("job_arch", ARCHS)
@pytest.mark.parametrize("arch", ARCHS)
def test_the_callers_arrays_graphs_options_and_random_stream_outlive_a_job(arch, job_arch):
    def draws(between):
        ti.init(getattr(ti, arch), ti.f64, enable_fallback=False, random_seed=11, log_level="error")
        x, field, builder = ti.ndarray(ti.f32, 8), ti.field(float, 3), ti.graph.GraphBuilder()
        builder.dispatch(draw, ti.graph.Arg(ti.graph.ArgKind.NDARRAY, "x", ti.f32, ndim=1))
        graph, late = builder.compile(), ti.field(ti.i32)
        field.fill(0.1)
        graph.run({"x": x})
        graph.run({"x": x})
        first = x.to_numpy()
        between()
        np.testing.assert_array_equal(x.to_numpy(), first)
        assert (ti.cfg.arch, ti.cfg.default_fp, ti.cfg.random_seed) == (getattr(ti, arch), ti.f64, 11)
        assert logging.getLogger("ti_runtime").level == logging.ERROR
        ti.root.dense(ti.i, 2).place(late)
        late[1] = 5
        assert (field.to_numpy().tolist(), late.to_numpy().tolist()) == ([0.1] * 3, [0, 5])
        graph.run({"x": x})
        second = x.to_numpy()
        draw(x)
        return first, second, x.to_numpy()

    def jobs():
        ti_flows.check("counter.yaml", {"arch": job_arch})
        ti_flows.run("counter.yaml", {"arch": job_arch}, local=True)
        with pytest.raises(ti_flows.JobError):
            ti_flows.check("counter.yaml", {"arch": job_arch, "step": ["absent(x)"]})

    np.testing.assert_array_equal(draws(jobs), draws(lambda: None))
    assert_counter("out", 10)


@pytest.mark.parametrize("arch", ARCHS)
def test_a_kernel_that_both_use_has_code_for_each_and_the_callers_is_kept(folder, shared, arch):
    @ti.kernel
    def draw_nothing():
        ti.random()

    ti.init(getattr(ti, arch), enable_fallback=False)
    shared.add, shared.draw_nothing, mine = add, draw_nothing, ti.ndarray(ti.f32, 4)
    for _ in range(2):  # The second call leaves a shortcut, which the job's call would fit.
        add(mine, 1)
        draw_nothing()
    state = tooling.random_state()
    source = "from shared import add\nshared.draw_nothing()\nshared.state = ti.tooling.random_state()"
    result = ti_flows.run(job_of(folder, source, "add(x, 2)", arch=arch), local=True)
    assert ti_flows.open(result.output).x[-1].values.tolist() == [6] * 4
    assert (tooling.random_state(), shared.state) == (state, state // 2)
    add(mine, 1)
    assert mine.to_numpy().tolist() == [3] * 4
    assert impl.get_runtime().get_num_compiled_functions() == 2


@pytest.mark.parametrize(
    "source",
    ["shared.add(shared.array, 1)", "@ti.kernel\ndef k():\n    shared.field[0] = 1\nk()", "shared.node.dense(ti.i, 2)"],
)
def test_a_jobs_kernels_are_refused_the_callers_arrays(folder, shared, source):
    ti.init(ti.cpu)
    shared.add, shared.array, shared.field = add, ti.ndarray(ti.f32, 4), ti.field(ti.f32, 4)
    shared.node = ti.root.dense(ti.i, 2)
    with pytest.raises(ti_flows.JobError, match="belongs to another program"):
        ti_flows.check(job_of(folder, source, "shared.add(x, 1)"))
    assert not shared.array.to_numpy().any() and not shared.field.to_numpy().any()


def test_the_root_of_a_job_has_none_of_the_callers_fields(folder, shared):
    ti.init(ti.cpu)
    shared.add, mine = add, ti.field(ti.f32)
    ti.root.dense(ti.i, 2).place(mine)
    source = "assert not ti.root._get_children()\nti.root.lazy_grad()"
    ti_flows.check(job_of(folder, source, "shared.add(x, 1)"))
    with pytest.raises(ti.TaichiRuntimeError, match="not placed"):
        mine.grad.to_numpy()


@pytest.mark.parametrize("ending", ["", "raise KeyboardInterrupt", "ti.reset(); raise SystemExit"])
def test_a_jobs_memory_is_freed_however_it_ends(folder, shared, ending):
    shared.add, shared.ref = add, weakref.ref
    source = f"shared.field = ti.field(ti.f32, 4)\nshared.memory = shared.ref(shared.field._view.base.base)\n{ending}"
    job = job_of(folder, source, "shared.add(x, 1)")
    if ending:
        with pytest.raises(KeyboardInterrupt if "Keyboard" in ending else ti_flows.JobError):
            ti_flows.run(job, local=True)
    else:
        ti_flows.run(job, local=True)
    gc.collect()
    assert shared.memory() is None
    assert (tooling.current_program() is None) == bool(ending)  # A job that loads leaves an empty one.


def test_a_step_that_outlasts_a_second_interrupt_stores_nothing(folder, shared, monkeypatch):
    def hang():
        shared.thread = threading.current_thread()
        while not returned.wait(0.05) and len(interrupts) < 2:
            interrupts.append(_thread.interrupt_main())
            eventually(lambda: asked or returned.is_set(), "the interrupt")
        returned.wait()

    returned, interrupts, asked = threading.Event(), [], []
    monkeypatch.setattr(stop, "REPEATED_INTERRUPT_SECONDS", 0)
    monkeypatch.setattr(supervisor, "name_of", lambda _: asked.append(1) or "Ctrl-C")
    ti.init(ti.cpu)
    shared.hang, shared.draw = hang, draw
    source = "import numpy as np\nu = np.zeros(4, 'f4')\ndef step():\n    shared.hang()\n    shared.draw(u)"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    try:
        with pytest.raises(KeyboardInterrupt):
            ti_flows.run(job_of(folder, source, "step()", arrays={}, save=False, output="left"), local=True)
    finally:
        returned.set()
        signal.signal(signal.SIGINT, before)
    shared.thread.join()
    assert [each.step for each in store.read_head("left").checkpoints if each.step] == []


@pytest.mark.xdist_group("prefect")
def test_the_caller_can_work_between_the_tasks(server):
    from prefect import flow
    from ti_flows import tasks

    @flow
    def own():
        built = tasks.build("counter.yaml", {"kernels": [advance], "arrays.x.from": np.full(2048, 7)})
        add(mine, 1)
        compiled = tasks.compile(built)
        add(mine, 1)
        return tasks.run(compiled)

    ti.init(ti.cpu)
    mine = ti.ndarray(ti.f32, 4)
    assert own().ok
    assert mine.to_numpy().tolist() == [2] * 4
    assert_counter("out", 10)
