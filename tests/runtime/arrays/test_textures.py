import gc
import itertools
import weakref

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime import tooling
from ti_runtime.graph import Arg, ArgKind

F = ti.Format
RNG = np.random.default_rng(7)
USABLE = [fmt for fmt in F if fmt not in (F.unknown, F.depth24stencil8)]


def random_texels(texture):
    shape, dtype = tooling.layout(texture)
    if dtype.kind == "f":
        return RNG.uniform(-1, 1, shape).astype(dtype)
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def values_of(texture):
    """What kernels should see: four channels in float64."""
    stored, name = texture.to_numpy(), texture.fmt.name
    values = stored.reshape(*texture.shape, -1).astype(float)
    if name[-1] not in "uif":
        values /= np.iinfo(stored.dtype).max
    if name.endswith("srgb"):
        colour = values[..., :3]
        values[..., :3] = np.where(colour <= 0.04045, colour / 12.92, ((colour + 0.055) / 1.055) ** 2.4)
    whole = np.tile([0.0, 0, 0, 1], (*texture.shape, 1))
    whole[..., : values.shape[-1]] = values
    return whole


def interpolate(values, points):
    """Multilinear between texel centres, repeating."""
    sides = np.array(values.shape[:-1])
    position = points.astype(float) * sides - 0.5
    low, fraction = np.floor(position).astype(int), position % 1
    return sum(
        np.where(corner, fraction, 1 - fraction).prod(axis=1)[:, None] * values[tuple(((low + corner) % sides).T)]
        for corner in itertools.product((0, 1), repeat=len(sides))
    )


def reader(ndim):
    @ti.kernel
    def read(
        texture: ti.types.texture(num_dimensions=ndim),
        points: ti.types.ndarray(ti.types.vector(ndim, ti.f32), 1),
        sampled: ti.types.ndarray(ti.math.vec4, 1),
        fetched: ti.types.ndarray(ti.math.vec4, ndim),
    ):
        for p in points:
            sampled[p] = texture.sample_lod(points[p], 0.0)
        for index in ti.grouped(fetched):
            fetched[index] = texture.fetch(index - 1, 0)

    return read


@pytest.mark.parametrize("shape", [(7,), (5, 9), (3, 4, 6)])
def test_every_format_is_fetched_and_filtered(arch, shape):
    read, points = reader(len(shape)), RNG.uniform(-1.5, 2.5, (500, len(shape))).astype(np.float32)
    for fmt in USABLE:
        texture = ti.Texture(fmt, shape)
        assert not texture.to_numpy().any(), fmt
        texture.from_numpy(texels := random_texels(texture))
        np.testing.assert_array_equal(texture.to_numpy(), texels, strict=True)
        sampled, fetched = np.zeros((500, 4), np.float32), np.zeros((*(n + 2 for n in shape), 4), np.float32)
        read(texture, points, sampled, fetched)
        values = values_of(texture)
        clamped = np.pad(values, [(1, 1)] * len(shape) + [(0, 0)], mode="edge")
        np.testing.assert_allclose(fetched, clamped, 1e-6, 4e-3 * fmt.name.endswith("srgb"), err_msg=fmt.name)
        if fmt.name[-1] in "ui":
            nearest = values[tuple((np.floor(points * shape).astype(int) % shape).T)]
            np.testing.assert_allclose(sampled, nearest, rtol=1e-6, err_msg=fmt.name)
        else:  # the weights have 8 bits, and the values span 2
            np.testing.assert_allclose(
                sampled, interpolate(values, points), atol=len(shape) * 2 / 256, err_msg=fmt.name
            )


def test_weights_are_rounded_to_eight_bits(arch):
    texture = ti.Texture(F.r32f, 2)
    texture.from_numpy(np.array([0.0, 1.0]))
    fractions = (np.arange(1024) + 0.5) / 1024
    sampled = np.zeros((1024, 4), np.float32)
    reader(1)(texture, ((fractions + 0.5) / 2).astype(np.float32)[:, None], sampled, np.zeros((1, 4), np.float32))
    np.testing.assert_array_equal(sampled[:, 0], np.round(fractions * 256) / 256)


@pytest.mark.parametrize("shape", [(16, 32), (4, 8, 16)])
def test_the_cpu_filters_as_the_gpu_does(cuda, shape):
    texels, points = RNG.random((*shape, 4), np.float32), RNG.random((5000, len(shape)), np.float32)
    results = []
    for arch in (ti.cuda, ti.cpu):
        ti.init(arch=arch, enable_fallback=False)
        (texture := ti.Texture(F.rgba32f, shape)).from_numpy(texels)
        results.append(np.zeros((5000, 4), np.float32))
        reader(len(shape))(texture, points, results[-1], np.zeros((*shape, 4), np.float32))
    np.testing.assert_allclose(*results, atol=1e-6)


@pytest.mark.parametrize(
    ("fmt", "shape"),
    [
        (F.r8, (9,)),
        (F.rg8i, (4, 3, 5)),
        (F.rgba8srgb, (16, 16)),
        (F.rgb16f, (6, 5)),
        (F.rgba16, (2, 3, 4)),
        (F.r32f, (5, 40)),
        (F.rgba32u, (3, 7)),
    ],
)
def test_what_is_loaded_can_be_stored_without_loss(arch, fmt, shape):
    kind = ti.types.rw_texture(len(shape), fmt=fmt, lod=0)

    @ti.kernel
    def mirror(source: kind, target: kind, seen: ti.types.ndarray(ti.types.vector(4, ti.f64))):
        for index in ti.grouped(source):
            seen[index] = source.load(index)
            target.store(ti.Vector(target.shape) - 1 - index, source.load(index))
            target.store(index + ti.Vector(target.shape), ti.Vector([1, 1, 1, 1]))
            target.store(-1 - index, ti.Vector([1, 1, 1, 1]))
            seen[index][0] += source.load(-1 - index)[0]

    source, target, seen = ti.Texture(fmt, shape), ti.Texture(fmt, shape), np.zeros((*shape, 4))
    source.from_numpy(texels := random_texels(source))
    mirror(source, target, seen)
    np.testing.assert_array_equal(target.to_numpy(), np.flip(texels, tuple(range(len(shape)))))
    np.testing.assert_allclose(seen, values_of(source), rtol=1e-5 if fmt.name[-1] not in "uif" else 0)


def test_a_thread_loads_what_it_has_just_stored(arch):
    @ti.kernel
    def count(texture: ti.types.rw_texture(2, fmt=F.r32i)):
        for i, j in texture:
            for _ in range(i + j):
                texture.store([i, j], texture.load([i, j]) + 1)

    count(texture := ti.Texture(F.r32i, (40, 50)))
    np.testing.assert_array_equal(texture.to_numpy(), np.add.outer(np.arange(40), np.arange(50)))


def test_arrays_fields_and_images_fill_a_texture(arch):
    colours = RNG.uniform(-0.2, 1.2, (6, 4, 3)).astype(np.float32)
    field, texture = ti.Vector.field(3, ti.f32, (6, 4), order="ji"), ti.Texture(F.rgba8, (6, 4))
    field.from_numpy(colours)
    texture.from_field(field)
    expected = np.dstack([np.floor(colours.clip(0, 1) * 255 + 0.5), np.full((6, 4), 255)])
    np.testing.assert_array_equal(texture.to_numpy(), expected)

    raw, other = ti.Vector.ndarray(3, ti.u8, (6, 4)), ti.Texture(F.rgba8, (6, 4))
    raw.from_numpy(expected[..., :3])
    other.from_ndarray(raw)
    np.testing.assert_array_equal(other.to_numpy(), expected)

    red = ti.Texture(F.r32f, (6, 4))
    red.from_field(field)
    np.testing.assert_array_equal(red.to_numpy(), colours[..., 0])

    pytest.importorskip("PIL")
    image = texture.to_image()
    assert image.size == (6, 4)
    assert image.getpixel((5, 3)) == tuple(expected[5, 0, :3])
    (again := ti.Texture(F.rgba8, image.size)).from_image(image)
    np.testing.assert_array_equal(again.to_numpy(), expected)


def rolling_graph():
    """Each turn rolls the texture by one texel through an array, and serial code sums a texel that was just stored."""

    @ti.kernel
    def read(texture: ti.types.texture(2), out: ti.types.ndarray(ti.f32, 2)):
        for i, j in out:
            out[i, j] = texture.sample_lod(ti.Vector([(i - 0.5) / out.shape[0], (j + 0.5) / out.shape[1]]), 0).x

    @ti.kernel
    def write(texture: ti.types.rw_texture(2, fmt=F.r32f), out: ti.types.ndarray(ti.f32, 2)):
        for i, j in texture:
            texture.store(ti.Vector([i, j]), ti.Vector([out[i, j], 0, 0, 0]))

    @ti.kernel
    def probe(texture: ti.types.texture(2), total: ti.types.ndarray(ti.f32, 0)):
        total[None] += texture.fetch(ti.Vector([0, 0]), 0).x

    sampled, stored = Arg(ArgKind.TEXTURE, "sampled", ndim=2), Arg(ArgKind.RWTEXTURE, "stored", ndim=2, fmt=F.r32f)
    out, total = Arg(ArgKind.NDARRAY, "out", ti.f32, 2), Arg(ArgKind.NDARRAY, "total", ti.f32, 0)
    builder = ti.graph.GraphBuilder()
    turn = builder.create_sequential()
    for dispatch in ((read, sampled, out), (probe, sampled, total), (write, stored, out), (probe, sampled, total)):
        turn.dispatch(*dispatch)
    builder.repeat(turn, 21)
    return builder.compile(), [read, write]


def test_a_graph_samples_what_it_has_stored(arch):
    (graph, kernels), texture = rolling_graph(), ti.Texture(F.r32f, (8, 16))
    texture.from_numpy(start := np.arange(128.0).reshape(8, 16))
    args = {"sampled": texture, "stored": texture, "out": ti.ndarray(ti.f32, (8, 16)), "total": ti.ndarray(ti.f32, ())}
    graph.run(args)
    download = tooling.start_download(texture)
    graph.run(args)
    np.testing.assert_array_equal(download.result(), np.roll(start, 21, 0))
    np.testing.assert_array_equal(texture.to_numpy(), np.roll(start, 42, 0))
    assert args["total"][None] == sum(start[-k % 8, 0] + start[(-k - 1) % 8, 0] for k in range(42))
    assert tooling.written(graph) == {"stored", "out", "total"}
    assert [tooling.parameters(kernel)[0].kind for kernel in kernels] == ["texture", "rw_texture"]

    for name, value, text in [
        ("stored", ti.Texture(F.rg32f, (8, 16)), "format mismatch for argument stored: expected Format.r32f, got"),
        ("sampled", ti.Texture(F.r32f, 8), r"dimension mismatch for argument sampled: expected 2, got 1 .*dispatch 0"),
        ("sampled", args["out"], "Argument sampled must be a texture"),
        ("out", texture, "cannot be converted into required type ndarray"),
    ]:
        with pytest.raises(ti.TaichiRuntimeTypeError, match=text):
            graph.run(args | {name: value})
    np.testing.assert_array_equal(texture.to_numpy(), np.roll(start, 42, 0))

    memory = weakref.ref(texture._view)
    del texture, args, download, value
    gc.collect()
    assert memory() is None


@pytest.mark.parametrize("texels", [1, 5000])
def test_each_launch_sees_the_stores_before_it_however_tasks_are_fused(arch, texels):
    sampled, stored = ti.types.texture(1), ti.types.rw_texture(1, fmt=F.r32f)

    @ti.kernel
    def pass_on(source: sampled, target: stored):
        if ti.static(texels == 1):
            target.store(0, source.fetch(0, 0) + 1)
        else:
            for i in target:
                target.store(i, source.fetch(texels - 1 - i, 0) + 1)

    builder, args = ti.graph.GraphBuilder(), {}
    turn = builder.create_sequential()
    for source, target in ("ab", "ba"):
        args[source] = args[source.upper()] = ti.Texture(F.r32f, texels)
        turn.dispatch(
            pass_on, Arg(ArgKind.TEXTURE, source, ndim=1), Arg(ArgKind.RWTEXTURE, target.upper(), ndim=1, fmt=F.r32f)
        )
    builder.repeat(turn, 200)
    builder.compile().run(args)
    assert set(args["a"].to_numpy()) == {400}


def test_debug_names_a_texel_out_of_range(cpu):
    ti.init(arch=cpu, debug=True)

    @ti.kernel
    def poke(image: ti.types.rw_texture(1, fmt=F.r32f), k: int):
        image.store(k, 1.0)

    with pytest.raises(ti.TaichiAssertionError, match=r"image: index \[4\] in shape \[4\]"):
        poke(ti.Texture(F.r32f, 4), 4)


def test_misuse_is_refused(cpu):
    for shape in [(), (0, 4), (2, 2, 2, 2), (70000, 2)]:
        with pytest.raises(ti.TaichiRuntimeError, match="not a valid shape"):
            ti.Texture(F.r8, shape)
    for fmt in [F.unknown, F.depth24stencil8, ti.f32]:
        with pytest.raises(ti.TaichiRuntimeError, match="not a texture format"):
            ti.Texture(fmt, 4)
    with pytest.raises(ti.TaichiCompilationError, match="fmt is required"):
        ti.types.rw_texture(2)
    texture = ti.Texture(F.r32f, (2, 3))
    with pytest.raises(ValueError, match=r"\(2, 3\) expected"):
        texture.from_ndarray(ti.ndarray(ti.f32, (3, 2)))

    @ti.kernel
    def flat(image: ti.types.texture(2)):
        image.fetch(0, 0)

    with pytest.raises(ti.TaichiCompilationError, match="dim 2 accessed with coordinates of dim 1"):
        flat(texture)
    with pytest.raises(ti.TaichiCompilationError, match="needs an Arg of the kind TEXTURE"):
        ti.graph.GraphBuilder().dispatch(flat, Arg(ArgKind.RWTEXTURE, "image", ndim=2, fmt=F.r32f))
    ti.init(arch=cpu)
    for use in (texture.to_numpy, lambda: flat(texture)):
        with pytest.raises(ti.TaichiRuntimeError, match="has since ended"):
            use()
