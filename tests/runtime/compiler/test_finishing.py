"""A long source is compiled in several images at once."""

import numpy as np

import ti_runtime as ti
from ti_runtime.compiler import abi
from ti_runtime.runtime import program
from ti_runtime.runtime.finishing import finish, finish_on_threads
from ti_runtime.runtime.launcher import nothing_known

TERMS, STAGES = 100, 3


def long_graph():
    """Each stage is a long task of its own. A kernel that is compiled by itself stands between them."""

    def stage(k):
        @ti.kernel
        def mix(source: ti.types.ndarray(), target: ti.types.ndarray()):
            for i in target:
                total = 0
                for term in ti.static(range(TERMS)):
                    total += source[(i * (k + 2) + term) % source.shape[0]] ^ term
                target[i] = total % 1000

        return mix

    a, b = (ti.graph.Arg(ti.graph.ArgKind.NDARRAY, name, ti.i32, ndim=1) for name in "ab")
    builder = ti.graph.GraphBuilder()
    turn = builder.create_sequential()
    for k in range(STAGES):
        turn.dispatch(stage(k), a, b)
        turn.dispatch(rotate_warps if ti.cfg.arch == ti.cuda else stage(-1), b, a)
    builder.repeat(turn, 2)
    return builder.compile()


@ti.kernel
def rotate_warps(source: ti.types.ndarray(ti.i32, 1), target: ti.types.ndarray(ti.i32, 1)):
    ti.loop_config(block_dim=32)
    for i in range(4096):
        target[i] = ti.simt.warp.shfl_sync_i32(ti.u32(0xFFFFFFFF), source[i], (i + 1) % 32)


def test_tasks_in_several_images_give_the_right_result(cuda, monkeypatch):
    monkeypatch.setattr(program.current().backend.compiler, "sources_at_once", 4)
    graph, expected = long_graph(), np.arange(4096, dtype=np.int32)
    arrays = {name: ti.ndarray(ti.i32, 4096) for name in "ab"}
    arrays["a"].from_numpy(expected)
    graph.run(arrays)

    points, terms = np.arange(4096)[:, None], np.arange(TERMS)
    for k in [*range(STAGES)] * 2:
        expected = (expected[(points * (k + 2) + terms) % 4096] ^ terms).sum(axis=1) % 1000
        expected = np.roll(expected.reshape(-1, 32), -1, axis=1).ravel()
    np.testing.assert_array_equal(arrays["a"].to_numpy(), expected)
    assert len({launch.image for launch in abi.launches(graph._plan(None).build.steps)}) == STAGES + 1


def test_nvrtc_puts_each_task_into_one_image_and_modules_keep_them_together(cpu, cuda_compiler):
    launcher, cuda_compiler.sources_at_once = long_graph()._latest, 3
    assembly = launcher.assemble(nothing_known(launcher.schedule.params, False), cuda_compiler.dialect)
    build = finish_on_threads(assembly, cuda_compiler)
    assert len(build.images) == 3
    for launch in abi.launches(build.steps):
        holders = [k for k, ptx in enumerate(build.images) if f".entry {launch.task.name}(".encode() in ptx]
        assert holders == [launch.image]
    assert len(finish(assembly, cuda_compiler).images) == 1


def test_a_thread_that_outlives_the_main_one_can_compile(start, output_of):
    process = start("""
        import threading

        from tests.runtime.compiler.test_finishing import long_graph
        from ti_runtime.runtime import program

        def work():
            threading.main_thread().join()
            print(graph.explain() and "compiled")

        ti.init(arch=ti.cpu)
        graph, program.current().backend.compiler.sources_at_once = long_graph(), 3
        threading.Thread(target=work).start()
    """)
    assert "compiled" in output_of(process)
