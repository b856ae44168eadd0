"""A loaded module does what its source does."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import digest_of
from ti_runtime import tooling

Arg, ArgKind = ti.graph.Arg, ti.graph.ArgKind
Line, Flag = ti.types.ndarray(ti.f32, 1), ti.types.ndarray(ti.i32, 0)
Summary = ti.types.struct(total=ti.f64, count=ti.i16, ends=ti.types.vector(2, ti.f32))
U, V, A = Arg(ArgKind.NDARRAY, "u", ti.f32, 1), Arg(ArgKind.NDARRAY, "v", ti.f32, 1), Arg(ArgKind.SCALAR, "a", ti.f32)


@ti.kernel
def axpy(y: Line, x: Line, a: ti.f32):
    for i in y:
        y[i] += a * x[i]


@ti.kernel
def summarise(x: Line, before: Summary) -> tuple[Summary, ti.i64]:
    total = before.total
    for i in x:
        total += x[i]
    return Summary(total, before.count + 1, [x[0], x[x.shape[0] - 1]]), ti.i64(1) << 40


@ti.kernel
def scale(x: ti.types.ndarray(), by: ti.template()):
    for I in ti.grouped(x):  # noqa: E741
        x[I] *= by


@ti.kernel
def shake(x: Line):
    for i in x:
        x[i] += ti.random()


@ti.kernel
def is_small(x: Line, flag: Flag) -> ti.f32:
    flag[None] = x[0] < 100
    return x[0]


def array(values, dtype=ti.f32):
    made = ti.ndarray(dtype, len(values))
    made.from_numpy(np.asarray(values))
    return made


def reloaded(module, folder, arch, **options):
    module.archive(folder / "module.tcm")
    ti.init(arch=arch, enable_fallback=False, **options)
    return ti.aot.load(folder / "module.tcm")


def test_kernels_take_any_shape_and_alias_and_give_results(arch, tmp_path):
    module = ti.aot.Module(arch)
    module.add_kernel(axpy)
    module.add_kernel(summarise, name="sum")
    loaded = reloaded(module, tmp_path, arch)
    for n in (1, 7, 300_001):
        values = np.arange(n) % 10
        x, y = array(values), array(np.ones(n))
        loaded.axpy(y, x, 2.0)
        loaded.axpy(x, a=0.5, x=x)
        assert np.array_equal(y.to_numpy(), 1 + 2 * values)
        summary, large = loaded.sum(x, Summary(0.25, 3))
        assert (summary.total, summary.count, large) == (0.25 + 1.5 * values.sum(), 4, 1 << 40)
        assert summary.ends.to_list() == [0, 1.5 * values[-1]]
    host = np.ones(6, np.float32)
    loaded.axpy(host, np.arange(6, dtype=np.float32), 2.0)
    assert host.tolist() == [1, 3, 5, 7, 9, 11]
    with pytest.raises(ti.TaichiRuntimeTypeError, match=r"f32.*i32.*Argument x of kernel axpy"):
        loaded.axpy(host, array(range(6), ti.i32), 2.0)
    with pytest.raises(AttributeError, match="no kernel, graph or field named summarise"):
        loaded.summarise  # noqa: B018
    ti.init(arch=arch)
    with pytest.raises(ti.TaichiRuntimeError, match="has since ended"):
        loaded.axpy(host, host, 2.0)


def test_templates_are_chosen_by_value_and_array_type(arch, tmp_path):
    wide = ti.types.matrix(3, 3, ti.f64)
    module = ti.aot.Module()
    with module.add_kernel_template(scale) as template:
        template.instantiate(x=ti.ndarray(ti.i32, 1), by=3)
        template.instantiate(x=ti.types.ndarray(wide, 2), by=0.5)
    module.add_kernel(scale, {"x": ti.ndarray(ti.f32, 1), "by": -1}, name="negate")
    loaded = reloaded(module, tmp_path, arch)
    integers, floats, matrices = array([1, 2], ti.i32), array([1, 2]), ti.ndarray(wide, (70, 65))
    values = np.random.default_rng(0).random((70, 65, 3, 3))
    matrices.from_numpy(values)
    loaded.scale(integers, np.int64(3))
    loaded.scale(matrices, 0.5)
    loaded.negate(floats)
    with pytest.raises(ti.TaichiRuntimeTypeError, match=r"compiled for: x=ndarray\(i32, ndim=1\), by=3; x="):
        loaded.scale(integers, 4)
    assert (integers.to_numpy().tolist(), floats.to_numpy().tolist()) == ([3, 6], [-1, -2])
    assert np.array_equal(matrices.to_numpy(), values / 2)


def looping_graph(axpy=axpy):
    builder, flag = ti.graph.GraphBuilder(), Arg(ArgKind.NDARRAY, "flag", ti.i32, 0)
    noise, growth = builder.create_sequential(), builder.create_sequential()
    noise.dispatch(shake, V)
    noise.dispatch(axpy, U, V, A)
    growth.dispatch(scale, U, 2)
    growth.dispatch(is_small, U, flag)
    for _ in range(4):
        builder.append(noise)
    builder.repeat(noise, Arg(ArgKind.SCALAR, "n", ti.i32))
    builder.repeat_while(growth, flag, 50)
    return builder.compile()


def run(graph):
    args = {"u": array(np.ones(9)), "v": array(np.zeros(9)), "a": 0.5, "n": 3, "flag": ti.ndarray(ti.i32, ())}
    args["flag"].fill(1)
    graph.run(args)
    return args


def test_a_graph_keeps_its_results_random_numbers_checks_and_identity(arch, tmp_path):
    def facts(graph):
        names = [dispatch.kernel_name for dispatch in graph.dispatches]
        return dict(graph.args), names, digest_of(graph), tooling.written(graph)

    ti.init(arch=arch, random_seed=5)
    graph, module = looping_graph(), ti.aot.Module()
    args = run(graph)
    expected, known = args["u"].to_numpy(), facts(graph)
    assert 100 <= expected[0] < 200
    with pytest.raises(ti.TaichiRuntimeTypeError) as from_source:
        graph.run(args | {"flag": ti.ndarray(ti.i32, 1)})
    module.add_graph("axpy", graph)
    module.add_kernel(axpy)
    loaded = reloaded(module, tmp_path, arch, random_seed=5)
    graph = loaded.graphs["axpy"]
    args = run(graph)
    with pytest.raises(ti.TaichiRuntimeTypeError) as from_module:
        graph.run(args | {"flag": ti.ndarray(ti.i32, 1)})
    assert str(from_module.value) == str(from_source.value)
    assert facts(graph) == known
    assert args["u"].to_numpy() == pytest.approx(expected, rel=1e-6)
    with pytest.raises(AttributeError, match=r"write \.kernels\['axpy'\] or \.graphs\['axpy'\]"):
        loaded.axpy  # noqa: B018

    tooling.set_random_state(0)
    mixed, again = looping_graph(loaded.kernels["axpy"]), ti.aot.Module()
    assert run(mixed)["u"].to_numpy() == pytest.approx(expected, rel=1e-6)
    again.add_graph("mixed", mixed)
    assert run(reloaded(again, tmp_path, arch, random_seed=5).mixed)["u"].to_numpy() == pytest.approx(
        expected, rel=1e-6
    )


def test_textures_and_argument_packs(arch, tmp_path):
    Pack = ti.types.argpack(out=ti.types.ndarray(), gain=ti.f32)

    @ti.kernel
    def paint(image: ti.types.rw_texture(1, fmt=ti.Format.r32f)):
        for i in image:
            image.store(i, [i * i])

    @ti.kernel
    def midpoints(pack: Pack, image: ti.types.texture(1)):
        for i in pack.out:
            pack.out[i] = pack.gain * image.sample_lod((i + 1) / 4, 0).x

    module, builder = ti.aot.Module(), ti.graph.GraphBuilder()
    builder.dispatch(paint, Arg(ArgKind.RWTEXTURE, "image", ndim=1, fmt=ti.Format.r32f))
    module.add_graph("paint", builder.compile())
    module.add_kernel(midpoints, {"pack": Pack(array([0]), 1)})
    loaded = reloaded(module, tmp_path, arch)
    image, out = ti.Texture(ti.Format.r32f, (4,)), array([0, 0, 0])
    loaded.paint.run({"image": image})
    loaded.midpoints(Pack(out, 2), image)
    assert out.to_numpy().tolist() == [0 + 1, 1 + 4, 4 + 9]
    with pytest.raises(ti.TaichiRuntimeError, match="r16f"):
        loaded.paint.run({"image": ti.Texture(ti.Format.r16f, (4,))})
    with pytest.raises(ti.TaichiRuntimeTypeError, match=r"compiled for: pack=\(ndarray\(f32, ndim=1\)\)"):
        loaded.midpoints(Pack(array([0], ti.i32), 2), image)


def test_prints_and_assertions_survive(arch, tmp_path, capsys):
    @ti.kernel
    def announce(n: ti.i32):
        print("n is", n)
        assert n > 0, "n must be positive"

    ti.init(arch=arch, debug=True)
    module = ti.aot.Module()
    module.add_kernel(announce)
    loaded = reloaded(module, tmp_path, arch)
    loaded.announce(3)
    assert capsys.readouterr().out == "n is 3\n"
    with pytest.raises(ti.TaichiAssertionError, match="n must be positive"):
        loaded.announce(0)


@pytest.mark.parametrize("keep_values", [False, True])
def test_fields_keep_their_layouts_and_start_at_zero_unless_kept(arch, tmp_path, keep_values):
    @ti.data_oriented
    class Model:
        def __init__(self):
            self.mass, self.speed = ti.field(ti.i16), ti.Vector.field(2, ti.f64)
            ti.root.dense(ti.i, 5).place(self.mass, self.speed)
            self.bodies = ti.Struct.field({"p": Summary, "q": ti.f32}, shape=5, offset=-2)
            self.hidden = ti.field(ti.i32, ())

        @ti.kernel
        def advance(self) -> ti.i32:
            for i in self.mass:
                self.speed[i] += self.mass[i]
                self.bodies[i - 2].p.total += i
            self.hidden[None] += 1
            return self.hidden[None]

    model, module = Model(), ti.aot.Module(keep_values=keep_values)
    for name in ("mass", "speed", "bodies"):
        module.add_field(name, getattr(model, name))
    module.add_kernel(model.advance)
    with module.add_kernel_template(fill := ti.kernel(_fill), name="fill") as template:
        template.instantiate(field=model.mass)
        with pytest.raises(ti.TaichiRuntimeError, match="fields that add_field has named"):
            template.instantiate(field=model.hidden)
    fill(model.mass, 1)
    model.advance()
    loaded = reloaded(module, tmp_path, arch)
    loaded.fill(loaded.mass, 10)
    assert loaded.advance() == 1 + keep_values
    assert loaded.mass.to_numpy().tolist() == [10] * 5
    assert loaded.speed.to_numpy().tolist() == [[10 + keep_values] * 2] * 5
    assert [loaded.bodies[i - 2].p.total for i in range(5)] == [i * (1 + keep_values) for i in range(5)]
    assert ti.aot.load(tmp_path / "module.tcm").mass[0] == keep_values  # each load has fields of its own


def _fill(field: ti.template(), value: ti.i16):
    for I in ti.grouped(field):  # noqa: E741
        field[I] = value


def test_a_component_of_a_field_is_still_part_of_it(cpu, tmp_path):
    whole, module = ti.Vector.field(2, ti.i32, 1), ti.aot.Module()
    module.add_field("whole", whole)
    module.add_field("part", whole.get_scalar_field(1))
    loaded = reloaded(module, tmp_path, cpu)

    @ti.kernel
    def through_both() -> ti.i32:
        loaded.part[0] = 2
        loaded.whole[0].y *= 3
        return loaded.part[0]

    assert through_both() == 6


def test_extents_from_2_to_the_31_take_code_made_for_them(cpu, tmp_path):
    @ti.kernel
    def mark_last(x: ti.types.ndarray(ti.u8, 1)):
        x[x.shape[0] - 1] += ti.u8(1)

    module, builder = ti.aot.Module(), ti.graph.GraphBuilder()
    builder.dispatch(mark_last, Arg(ArgKind.NDARRAY, "x", ti.u8, 1))
    graph, long, short = builder.compile(), np.zeros(2**31 + 5, np.uint8), np.zeros(3, np.uint8)  # hardly touched
    graph.run({"x": long})
    module.add_graph("graph", graph)
    module.add_kernel(mark_last, name="narrow")
    module.add_kernel(mark_last)
    module.add_kernel(mark_last, {"x": long})
    loaded = reloaded(module, tmp_path, cpu)
    for x in (long, short):
        loaded.mark_last(x)
        loaded.graph.run({"x": x})
    with pytest.raises(ti.TaichiRuntimeTypeError, match="with such an array as its example"):
        loaded.narrow(long)
    assert (long[-1], short[-1]) == (3, 2)


def test_an_exported_kernel_is_added_under_each_of_its_names(cpu, tmp_path):
    @ti.aot.export_as("twice", template_types={"x": Line, "by": 2})
    @ti.aot.export_as("thrice", template_types={"x": ti.types.ndarray(ti.i32, 1), "by": 3})
    @ti.kernel
    def times(x: ti.types.ndarray(), by: ti.template()):
        x[0] *= by

    module = ti.aot.Module(caps=[ti.DeviceCapability.spirv_version_1_3, ti.DeviceCapability.spirv_has_int8])
    module.add_kernel(times)
    loaded, floats, integers = reloaded(module, tmp_path, cpu), array([5]), array([5], ti.i32)
    loaded.twice(floats)
    loaded.thrice(integers)
    assert (sorted(loaded.kernels), floats[0], integers[0]) == (["thrice", "twice"], 10, 15)
    with pytest.raises(AssertionError, match="Only Taichi kernels can be exported"):
        ti.aot.export(print)


def test_a_table_that_would_be_lost_draws_a_warning(cpu, tmp_path):
    table = ti.field(ti.i32, 4)
    table.fill(7)

    @ti.kernel
    def look_up(i: ti.i32) -> ti.i32:
        return table[i]

    module = ti.aot.Module()
    module.add_kernel(look_up)
    with pytest.warns(UserWarning, match="all zeros once loaded.*keep_values=True"):
        module.save(tmp_path)


def test_what_cannot_be_added_is_refused(cpu, tmp_path):
    module = ti.aot.Module(ti.cpu, caps=["spirv_has_int8"])
    module.add_kernel(axpy)
    module.add_kernel(axpy)
    for cause, attempt in {
        "Only a @ti.kernel": lambda: module.add_kernel(print),
        "needs an example of it": lambda: module.add_kernel(scale, {"by": 2}),
        "needs a value for it": lambda: module.add_kernel(scale, {"x": array([1])}),
        "no parameter 'z'": lambda: module.add_kernel(axpy, {"z": 1}),
        "f32.*i8": lambda: module.add_kernel(axpy, {"x": array([1], ti.i8)}),
        "another kernel named axpy": lambda: module.add_kernel(shake, name="axpy"),
        "takes a field, not a ScalarNdarray": lambda: module.add_field("x", array([1])),
        "takes a compiled graph": lambda: module.add_graph("g", axpy),
        "must end with .tcm": lambda: module.archive(tmp_path / "module.zip"),
        "'warp_size=64' is not a cap": lambda: ti.aot.Module(caps=["warp_size=64"]),
    }.items():
        with pytest.raises(ti.TaichiRuntimeError, match=cause):
            attempt()
    module.save(tmp_path)
    assert list(ti.aot.load(tmp_path).kernels) == ["axpy"]
