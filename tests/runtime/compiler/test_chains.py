"""Chains of stencils that take many turns in one pass over memory, and those that must not."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.compiler.stages import dialect_of, schedule_of, stages, tasks
from tests.runtime.graph.helpers import sequence
from ti_runtime.compiler import abi
from ti_runtime.compiler.cpu import wavefronts
from ti_runtime.compiler.cuda.streams import shapes, strips
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

Grid = ti.types.ndarray(ndim=2)
Cube = ti.types.ndarray(ndim=3)
LARGE = (4096, 4096)
PLENTY = 1 << 32


@pytest.fixture
def eager(arch, monkeypatch):
    """Small grids are tiled as large ones are."""
    monkeypatch.setattr(wavefronts, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(wavefronts, "_SHORTEST_ROW", 0)
    monkeypatch.setattr(wavefronts, "_CACHE", 48 << 10)
    monkeypatch.setattr(shapes, "_LAUNCH", 30)
    monkeypatch.setattr(strips, "_FEWEST_IN_INTERIOR", 1e-9)
    ti.init(arch=arch, cpu_max_num_threads=2)


@ti.kernel
def magnetic(hx: Grid, hy: Grid, e: Grid):
    for i, j in ti.ndrange(e.shape[0], (1, e.shape[1])):
        hx[i, j] -= 0.5 * (e[i, j] - e[i, j - 1])
    for i, j in ti.ndrange((1, e.shape[0]), e.shape[1]):
        hy[i, j] += 0.5 * (e[i, j] - e[i - 1, j])


@ti.kernel
def electric(e: Grid, hx: Grid, hy: Grid):
    for i, j in e:
        e[i, j] += 0.5 * (hy[i + 1, j] - hy[i, j]) - 0.5 * (hx[i, j + 1] - hx[i, j])
    for j in range(e.shape[1]):
        e[0, j] = e[e.shape[0] - 2, j]
    for i in range(e.shape[0]):
        e[i, e.shape[1] - 1] = e[i, e.shape[1] - 2]


@ti.kernel
def absorb_and_note(e: Grid, profile: ti.types.ndarray(ndim=1), crests: Grid):
    for i, j in ti.ndrange(e.shape[0], 3):
        e[i, j] *= profile[(j - 1) % 5]
    for i, j in e:
        if e[i, j] > 0.75:
            crests[i, j] = 1


def test_a_staggered_chain_in_place_with_edge_loops_ends_as_numpy_says(eager, scene, noise):
    n, m = 64, 300
    e, hx, hy, crests = noise(n, m), *(np.zeros(shape, np.float32) for shape in [(n, m + 1), (n + 1, m), (n, m)])
    arrays = {"e": e, "hx": hx, "hy": hy, "crests": crests, "profile": noise(5)}
    steps = [(magnetic, "hx hy e"), (electric, "e hx hy"), (absorb_and_note, "e profile crests")]
    counted = scene(steps, None, **{name: array.copy() for name, array in arrays.items()})
    for _ in range(17):
        hx[:, 1:-1] -= 0.5 * np.diff(e, axis=1)
        hy[1:-1] += 0.5 * np.diff(e, axis=0)
        e += 0.5 * np.diff(hy, axis=0) - 0.5 * np.diff(hx, axis=1)
        e[0] = e[-2]
        e[:, -1] = e[:, -2]
        e[:, :3] *= arrays["profile"][[4, 0, 1]]
        crests[e > 0.75] = 1
    whole, in_pieces = counted.run(17), counted.run(0, 1, 13, 3)
    assert "turns at once" in counted.graph.explain()
    for name, expected in arrays.items():
        np.testing.assert_allclose(whole[name], expected, atol=2e-5)
        np.testing.assert_array_equal(in_pieces[name], whole[name])


@ti.kernel
def wave(now: Cube, other: Cube):
    for i, j, k in now:
        a, b, c = now.shape
        around = now[(i - 1) % a, j, k] + now[(i + 1) % a, j, k] + now[i, (j - 1) % b, k] + now[i, (j + 1) % b, k]
        around += now[i, j, (k - 1) % c] + now[i, j, (k + 1) % c]
        other[i, j, k] = 1.4 * now[i, j, k] - other[i, j, k] + 0.1 * around


def test_a_periodic_wave_in_three_dimensions_ends_as_numpy_says(eager, scene, noise):
    a, b = noise(30, 36, 40), noise(30, 36, 40)
    fixed = scene([(wave, "a b"), (wave, "b a")], 7, a=a, b=b)
    for _ in range(14):
        a, b = 1.4 * a - b + 0.1 * sum(np.roll(a, step, axis) for axis in range(3) for step in (1, -1)), a
    found = fixed.run()
    assert "at once" in fixed.graph.explain()
    np.testing.assert_allclose(found["a"], a, atol=2e-5)
    np.testing.assert_allclose(found["b"], b, atol=2e-5)


@ti.kernel
def laplacian(u: Grid, out: Grid):
    for i, j in ti.ndrange((1, u.shape[0] - 1), (1, u.shape[1] - 1)):
        out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]


def test_a_producer_joins_the_stencil_that_reads_it_where_nothing_repeats(eager, scene, noise):
    u, middle, out = noise(150, 256), noise(150, 256) + 1, noise(150, 256) + 2
    once = scene([(laplacian, "u middle"), (laplacian, "middle out")], u=u, middle=middle.copy(), out=out.copy())
    for source, target in (u, middle), (middle, out):
        across = source[:-2, 1:-1] + source[2:, 1:-1] + source[1:-1, :-2] + source[1:-1, 2:]
        target[1:-1, 1:-1] = across - 4 * source[1:-1, 1:-1]
    found = once.run()
    assert "all these loops at once" in once.graph.explain() and "shadow" not in once.graph.explain()
    np.testing.assert_allclose(found["middle"], middle, atol=1e-5)
    np.testing.assert_allclose(found["out"], out, atol=1e-5)


def built(machine, calls, count=20, **options):
    layouts = dict.fromkeys(" ".join(names for _, names in calls).split(), LARGE)
    dialect = dialect_of(machine, **{"spare_memory": PLENTY} | options)
    return compile_schedule(*schedule_of(calls, layouts, count), dialect, False).build


YEE = [(magnetic, "hx hy e"), (laplacian, "hx e")]


@pytest.mark.parametrize("count", [1001, None])
def test_shadows_stay_within_the_spare_memory_and_explain_shows_them(cpu, count):
    array = 4 * LARGE[0] * LARGE[1]
    for spare in (array, 3 * array):
        build = built("cuda", YEE, count, spare_memory=spare)
        assert build.tmp_size <= spare
        notes = "\n".join(build.notes)
        assert ("no memory to spare for a shadow" if spare == array else "into a shadow of") in notes


def test_passes_to_the_shadows_and_back_are_one_function(cpu, cuda_compiler):
    build = built("cuda", YEE, None)
    there, back = abi.launches(build.steps[:1])
    assert there.task.name == back.task.name and there.frame_offset != back.frame_offset
    assert b"shfl.sync" in cuda_compiler.compile(build.source)


def test_a_temporary_is_stored_only_by_the_last_pass(cpu):
    pair = [(laplacian, "u other"), (laplacian, "other u")]
    streamed = stages("cuda", pair, {"u": LARGE, "other": LARGE}, 40, spare_memory=PLENTY)["streams"]
    stored = [
        {
            s.place.storage.name
            for s in walk.statements(task.functions[0].main)
            if isinstance(s, ir.Store) and s.place.indices
        }
        for task in tasks(streamed)
    ]
    assert stored[-1] == {"u", "other"} and all(each <= {"u", "shadow of u"} for each in stored[:-1])


@ti.kernel
def racing(u: Grid, other: Grid):
    for i, j in ti.ndrange((1, u.shape[0]), u.shape[1]):
        u[i, j] = u[i - 1, j] + other[i, j]


@ti.kernel
def diagonal_chessboard(u: Grid, other: Grid):
    for i, j in ti.ndrange((1, u.shape[0]), (1, u.shape[1])):
        if (i + j) % 2 == 0:
            u[i, j] = u[i - 1, j - 1] + other[i, j]


@ti.kernel
def stripes(u: Grid, other: Grid):
    for i, j in ti.ndrange(u.shape[0], (1, u.shape[1])):
        if i % 2 == 0:
            u[i, j] = u[i, j - 1] + other[i, j]


@ti.kernel
def transposed(u: Grid, other: Grid):
    for i, j in u:
        u[i, j] = other[j, i]


@ti.kernel
def advected(u: Grid, other: Grid):
    for i, j in u:
        u[i, j] = other[int(u[i, j]), j]


@ti.kernel
def scattering(u: Grid, other: Grid):
    for i, j in u:
        u[(i + 1) % u.shape[0], j] = other[i, j]


@ti.kernel
def disputed_corner(u: Grid, other: Grid):
    for k in range(u.shape[0]):
        u[0, k] = other[1, k]
        u[k, 0] = other[k, 1]


@ti.kernel
def summing(u: Grid, other: Grid):
    for i, j in u:
        u[0, 0] += other[i, j]


@pytest.mark.parametrize("machine", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (racing, "reads elements of `u` that it also writes"),
        (diagonal_chessboard, "reads elements of `u` that it also writes"),
        (stripes, "reads elements of `u` that it also writes"),
        (transposed, "reads `other` far from where it writes"),
        (advected, "reads `other` far from where it writes"),
        (scattering, "scatters into `u`"),
        (disputed_corner, "writes an element of `u` twice"),
        (summing, "has a reduction"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_what_is_no_chain_keeps_its_tasks_and_explain_says_why(cpu, machine, kernel, reason):
    notes = "\n".join(built(machine, [(laplacian, "u other"), (kernel, "u other")]).notes)
    assert "at once" not in notes and f"{kernel.name} {reason}" in notes


def test_fields_that_are_interleaved_or_start_below_zero_are_tiled_too(eager, noise):
    n, m = 130, 136
    u, v, ghosted = ti.field(ti.f32), ti.field(ti.f32), ti.field(ti.f32, (n + 2, m + 2), offset=(-1, -1))
    ti.root.dense(ti.ij, (n, m)).place(u, v)
    time = ti.field(ti.f32, ())

    @ti.kernel
    def step():
        for i, j in u:
            ghosted[i, j] = u[i, j]
        for j in range(m):
            ghosted[-1, j], ghosted[n, j] = ghosted[n - 1, j], ghosted[0, j]
        time[None] += 0.25
        for i, j in u:
            u[i, j] = 0.3 * (ghosted[i - 1, j] + ghosted[i + 1, j] + ghosted[i, j + 1]) + time[None] * v[i, j]

    expected, forcing = noise(n, m), noise(n, m)[::-1] - 0.5
    u.from_numpy(expected), v.from_numpy(forcing.copy())
    builder = ti.graph.GraphBuilder()
    builder.repeat(sequence(builder, (step,)), 9)
    (graph := builder.compile()).run({})
    for turn in range(1, 10):
        right = np.pad(expected[:, 1:], ((0, 0), (0, 1)))
        expected = 0.3 * (np.roll(expected, 1, 0) + np.roll(expected, -1, 0) + right) + 0.25 * turn * forcing
    assert "turns at once" in graph.explain() and time[None] == 2.25
    np.testing.assert_allclose(u.to_numpy(), expected, atol=1e-5)
    np.testing.assert_array_equal(v.to_numpy(), forcing)
