"""Every launch passes through `Launcher.submit`: with that door shut, nothing reaches the device."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import AMOUNT, Ints, X, add, graph_of, ints, listed
from ti_runtime.runtime.launcher import Launcher


@pytest.fixture
def held_back(monkeypatch):
    """Runs an action while `submit` only queues, and then launches the queue. Gives the names of what was in it."""

    def held_back(action, read):
        queue, before = [], read()
        with monkeypatch.context() as patch:
            patch.setattr(Launcher, "submit", lambda launcher, binding: queue.append((launcher, binding)))
            action()
        assert read() == before
        for launcher, binding in queue:
            launcher.submit(binding)
        return [launcher.name for launcher, _ in queue]

    return held_back


def test_calls_graphs_and_modules_with_and_without_their_shortcuts(arch, held_back, tmp_path):
    graph, module = graph_of((add, X, AMOUNT)), ti.aot.Module()
    module.add_kernel(add)
    module.add_graph("graph", graph)
    module.save(tmp_path)
    loaded, x = ti.aot.load(tmp_path), ints([0])
    ways = [
        ("kernel add", lambda: add(x, 1)),
        ("kernel add", lambda: add(x, amount=1)),
        ("the graph of add", lambda: graph.run({"x": x, "amount": 1})),
        ("kernel add", lambda: loaded.add(x, 1)),
        ("the graph of add", lambda: loaded.graph.run({"x": x, "amount": 1})),
    ]
    for total, (name, action) in enumerate(ways * 2, 1):  # The second time finds a shortcut.
        assert held_back(action, lambda: listed(x)) == [name]
        assert listed(x) == [total]


def test_another_librarys_array_and_a_kernel_with_a_result(arch, monkeypatch):
    @ti.kernel
    def first(x: Ints) -> ti.i32:
        return x[0]

    x, graph, submit = np.array([0], np.int32), graph_of((add, X, AMOUNT)), Launcher.submit
    monkeypatch.setattr(Launcher, "submit", lambda *args: [(-1,)] if submit(*args) else submit(*args))
    add(x, 1)  # The door now launches twice, or replaces a result.
    graph.run({"x": x, "amount": 10})
    assert (x.tolist(), first(x)) == ([22], -1)


def test_hand_written_cuda_and_the_fills_and_copies_that_are_kernels(cuda, held_back):
    @ti.cuda_kernel("__device__ void seven(ti::array<i32, 1> x) { x(0) = 7; }", grid_dim=1, block_dim=1)
    def seven(x: Ints): ...

    x, nine = ints([0]), ints([9])
    ways = [("kernel seven", lambda: seven(x), 7), ("fill", lambda: x.fill(8), 8)]
    for name, action, number in [*ways, ("copy_from", lambda: x.copy_from(nine), 9)] * 2:
        assert held_back(action, lambda: listed(x)) == [name]
        assert listed(x) == [number]

    texture, grey = ti.Texture(ti.Format.r32f, (1,)), ti.ndarray(ti.f32, 1)
    grey.fill(0.5)
    assert held_back(lambda: texture.from_ndarray(grey), lambda: listed(texture)) == ["to_texture"]
    assert listed(texture) == [0.5]
