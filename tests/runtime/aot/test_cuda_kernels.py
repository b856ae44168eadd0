"""Hand-written CUDA C++ as a kernel."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import digest_of
from ti_runtime import tooling

Arg, ArgKind = ti.graph.Arg, ti.graph.ArgKind
Line, Wide = ti.types.ndarray(ti.f32, 1), ti.types.matrix(3, 3, ti.f64)
X, TOTAL = Arg(ArgKind.NDARRAY, "x", ti.f32, 1), Arg(ArgKind.NDARRAY, "total", ti.f32, 0)

SUM = """
__device__ void add_up(ti::array<const float, 1> x, ti::array<float, 0> total) {
  float own = 0;  // of this thread
  for (i64 i : ti::grid_stride(x.size())) own += x(i);
  for (int distance = 16; distance; distance /= 2) own += __shfl_down_sync(~0u, own, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(&total(), own);
}
"""


def adder(source=SUM, **options):
    @ti.cuda_kernel(source, **{"readonly": ["x"], "block_dim": 64} | options)
    def add_up(x: Line, total: ti.types.ndarray(ti.f32, 0)): ...

    return add_up


@ti.cuda_kernel("""
template <class T> __device__ void mix(i8 a, ti::array<T, 2> m, ti::matrix<double, 3, 3> b, ti::vector<short, 2> c) {
  for (i64 n : ti::grid_stride(m.size()))
    for (int k = 0; k < 9; k++) m(n / m.shape[1], n % m.shape[1], k) += a * b(k / 3, k % 3) + c[1];
}""")
def mix(a: ti.i8, m: ti.types.ndarray(ndim=2), b: Wide, c: ti.types.vector(2, ti.i16)): ...


@ti.kernel
def increment(x: Line):
    for i in x:
        x[i] += 1


def builder_of(add_up):
    builder = ti.graph.GraphBuilder()
    body = builder.create_sequential()
    body.dispatch(increment, X)
    body.dispatch(add_up, X, TOTAL)
    builder.repeat(body, 3)
    return builder


def module_for_cuda():
    module = ti.aot.Module(ti.cuda)
    module.add_graph("sums", builder_of(adder()))
    module.add_kernel(mix, {"m": ti.types.ndarray(Wide, 2)})
    return module


@pytest.mark.parametrize("saved", [False, True])
def test_it_runs_alone_and_in_a_graph(cuda, tmp_path, saved):
    graph, kernel = builder_of(adder()).compile(), mix
    if saved:
        ti.init(ti.cpu)
        module_for_cuda().save(tmp_path)
        ti.init(ti.cuda)
        loaded = ti.aot.load(tmp_path)
        graph, kernel = loaded.sums, loaded.mix
    x, total = ti.ndarray(ti.f32, 100_003), ti.ndarray(ti.f32, ())
    graph.run({"x": x, "total": total})
    with pytest.raises(ti.TaichiRuntimeTypeError, match="dispatch 1, kernel add_up"):
        graph.run({"x": x, "total": x})
    assert total[None] == (1 + 2 + 3) * 100_003
    b = np.arange(9.0).reshape(3, 3)
    for shape in ((2, 3), (70, 65)):  # the larger is stored component by component
        m, before = ti.ndarray(Wide, shape), np.random.default_rng(0).random((*shape, 3, 3))
        m.from_numpy(before)
        kernel(-2, m, b, [0, 5])
        assert m.to_numpy() == pytest.approx(before - 2 * b + 5)
    host = np.zeros((), np.float32)
    adder()(np.arange(10, dtype=np.float32), host)
    assert host == 45


@ti.cuda_kernel("""
__device__ void resample(ti::vector<float, 2> at, ti::texture<2> flat, ti::rw_texture<3, ti::format::rg16i> solid,
                         ti::rw_texture<1, ti::format::rgba8> line) {
  for (i64 k : ti::grid_stride(solid.shape[2])) {
    const int sampled = flat.sample(at[0], at[1])[0], fetched = flat.fetch(flat.shape[0] - 1, k)[0];
    solid.store({solid.load(0, 1, k)[1] - sampled, fetched}, 1, 0, k);
    line.store({1, 0, 0.2f * k, 1}, k);
  }
}""")
def resample(
    at: ti.math.vec2,
    flat: ti.types.texture(2),
    solid: ti.types.rw_texture(3, fmt=ti.Format.rg16i),
    line: ti.types.rw_texture(1, fmt=ti.Format.rgba8),
): ...


def test_it_samples_fetches_loads_and_stores_textures(cuda):
    formats = ti.Format.r32f, ti.Format.rg16i, ti.Format.rgba8
    flat, solid, line = map(ti.Texture, formats, [(2, 4), (2, 3, 4), (4,)])
    flat.from_numpy(10.0 * np.arange(8).reshape(2, 4))
    solid.from_numpy(expected := np.arange(48).reshape(2, 3, 4, 2))
    resample([0.5, 0.375], flat, solid, line)  # halfway between 10 and 50
    expected[1, 0] = np.column_stack([expected[0, 1, :, 1] - 30, [40, 50, 60, 70]])
    assert np.array_equal(solid.to_numpy(), expected)
    assert line.to_numpy().tolist() == [[255, 0, 51 * k, 255] for k in range(4)]


def test_its_textures_compile_to_the_hardwares_instructions(cpu, cuda_compiler, tmp_path):
    module = ti.aot.Module(ti.cuda)
    module.add_kernel(resample)
    module.save(tmp_path)
    (code,) = (path.read_text() for path in tmp_path.glob("*.ptx"))
    assert all(instruction in code for instruction in ("tex.2d", "suld.b.3d.b32", "sust.b.3d.b32", "sust.b.2d.b32"))


def test_the_cpu_refuses_it_but_can_save_it_for_cuda(cpu, cuda_compiler, tmp_path):
    x, total = ti.ndarray(ti.f32, 4), ti.ndarray(ti.f32, ())
    for attempt in (
        lambda: adder()(x, total),
        builder_of(adder()).compile,
        lambda: ti.aot.Module().add_kernel(adder()),
    ):
        with pytest.raises(ti.TaichiCompilationError, match=r"add_up is hand-written CUDA C\+\+"):
            attempt()
    module_for_cuda().save(tmp_path)
    assert sum("shfl.sync.down" in path.read_text() for path in tmp_path.glob("*.ptx")) == 1


def test_its_arguments_are_checked_and_its_meaning_is_known(cpu):
    builder = ti.graph.GraphBuilder()
    with pytest.raises(ti.TaichiCompilationError, match=r"total of kernel add_up .*ndim=0"):
        builder.dispatch(adder(), X, X)
    builder.dispatch(adder(), X, TOTAL)
    assert tooling.written(builder) == {"total"}
    sources = SUM, SUM.replace("// of this thread", "\n/* a note */"), SUM.replace("own += x", "own -= x")
    first, commented, changed = (digest_of(builder_of(adder(source))) for source in sources)
    assert first == commented != changed


def test_the_compiler_checks_the_source_against_the_signature(cpu, cuda_compiler):
    for source, cause in {
        SUM.replace("own += x(i)", "own += y(i)"): r'add_up\(4\): error: identifier "y" is undefined',
        SUM.replace("const float, 1", "float, 1"): "made from its Python signature",
        SUM.replace("x(i)", "x(i, 0, 0)"): "wrong number of indices",
    }.items():
        with pytest.raises(ti.TaichiCompilationError, match=cause):
            ti.aot.Module(ti.cuda).add_kernel(adder(source))


def test_a_bad_declaration_is_refused():
    def returns() -> ti.f32: ...

    def templated(x: ti.template()): ...

    for cause, attempt in {
        "block_dim must be an integer from 1 to 1024": lambda: adder(block_dim=2048),
        "readonly names 'y'": lambda: adder(readonly=["y"]),
        "takes the CUDA source as a string": lambda: ti.cuda_kernel(returns),
        "cannot return a value": lambda: ti.cuda_kernel(SUM)(returns),
        "must be a number, vector, matrix, ndarray or texture": lambda: ti.cuda_kernel(SUM)(templated),
    }.items():
        with pytest.raises(ti.TaichiSyntaxError, match=cause):
            attempt()
