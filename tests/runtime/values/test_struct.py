"""Structs, dataclasses and argument packs."""

import copy

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.math import vec2


@ti.dataclass
class Body:
    position: vec2
    mass: float
    hits: ti.u8

    @ti.func
    def push(self, by):
        self.position += by / self.mass
        self.hits += 1

    @ti.pyfunc
    def moment(self):
        return self.position * self.mass

    def label(self):
        return f"{self.mass} kg"


Pair = ti.types.struct(first=Body, second=Body, tag=ti.i64)


def test_structs_go_in_and_out_of_kernels_and_methods_change_them(arch):
    @ti.kernel
    def collide(given: Pair, by: vec2) -> Pair:
        pair = given
        given.first.mass += 1
        pair.first.push(by)
        spare = pair.first
        spare.mass = 100
        pair.second = Body(pair.first.moment(), mass=given.first.mass) if by.x > 0 else spare
        return pair

    result = collide(Pair(Body([1, 2], 2), tag=2**40), vec2(2, 4))
    first, second = {"position": [2, 4], "mass": 2, "hits": 1}, {"position": [4, 8], "mass": 3, "hits": 0}
    assert result.to_dict() == {"first": first, "second": second, "tag": 2**40}
    assert isinstance(result, Pair) and result.second.label() == "3.0 kg"
    assert result.first.moment().to_list() == [4, 8]


def test_a_method_changes_the_element_of_a_field(arch):
    bodies = Body.field(shape=100)

    @ti.kernel
    def run():
        for i in bodies:
            bodies[i] = Body(mass=i + 1)
            bodies[i].push(vec2(i + 1, 0))

    run()
    np.testing.assert_allclose(bodies.position.to_numpy(), [[1, 0]] * 100, rtol=1e-6)
    assert bodies[7].hits == 1


def test_anonymous_structs_nest_copy_and_index_their_vectors(arch):
    @ti.func
    def bumped(s):
        s.inner.n += 1
        return s

    @ti.kernel
    def run(i: int) -> ti.types.vector(4, float):
        s = ti.Struct(v=[1.0, 2.0], inner={"n": 5})
        t = bumped(s)
        t.v[i] = 9
        s = ti.Struct({"inner": s.inner, "v": s.v * 2})
        return [s.v.y, s["inner"].n, t.v.y, t.inner.n]

    assert run(1).to_list() == [4, 5, 9, 6]


def test_a_struct_as_a_template_is_told_apart_by_its_members(arch):
    @ti.kernel
    def read(s: ti.template()) -> int:
        return s.a

    assert (read(ti.Struct(a=1, b=2)), read(ti.Struct(b=1, a=2))) == (1, 2)


def test_structs_in_python():
    body = Body(vec2(1, 2), hits=3.7)
    assert (body.mass, body.hits, body.keys, len(body)) == (0, 3, ["position", "mass", "hits"], 3)
    twin = copy.deepcopy(body)
    body.position = [5, 6]
    body.position.x = 7
    assert (body.position.to_list(), twin.position.to_list(), twin.label()) == ([7, 6], [1, 2], "0.0 kg")
    assert ti.Struct(body.to_dict(include_methods=True, include_ndim=True)).label() == "0.0 kg"
    assert not isinstance(body, Pair) and Pair(1).first.position.to_list() == [1, 1]
    assert ti.Struct(keys=1, items=2).keys == 1


def test_misuse_of_structs_names_its_cause():
    with pytest.warns(UserWarning, match="ignores them.*number 4.*weight"):
        assert Body(1, 2, 3, 4, weight=5).mass == 2
    assert not isinstance(ti.types.struct(a=ti.i64)(1), ti.types.struct(a=ti.i32))
    with pytest.raises(AttributeError, match="no member 'weight'"):
        Body().weight = 1
    with pytest.raises(ti.TaichiTypeError, match="Member mismatch"):
        Pair().first = {"mass": 1}
    with pytest.raises(ti.TaichiTypeError, match="Invalid data type"):
        ti.types.struct(name=str)
    with pytest.raises(ti.TaichiSyntaxError, match="Default value in @dataclass"):

        @ti.dataclass
        class Defaulted:
            mass: float = 1.0


def test_a_pack_carries_every_kind_of_argument_and_may_change_between_calls(arch):
    Inner = ti.types.argpack(shift=vec2, body=Body)
    Pack = ti.types.argpack(scale=float, out=ti.types.ndarray(ndim=1), inner=Inner)

    @ti.func
    def value(pack: Pack, i):
        return pack.scale * i + pack.inner.shift.y + pack.inner.body.mass

    @ti.kernel
    def run(pack: Pack):
        for i in pack.out:
            pack.out[i] = value(pack, i)

    pack = Pack(2, ti.ndarray(float, 3), inner=Inner([0, 10], Body(mass=100)))
    run(pack)
    assert pack.out.to_numpy().tolist() == [110, 112, 114]
    pack.scale, pack.out, pack.inner.shift = 1, np.zeros(2, np.float32), vec2(0)
    run(pack)
    assert pack.out.tolist() == [100, 101]
    pack.out = ti.ndarray(float, (2, 2))
    with pytest.raises((ti.TaichiRuntimeTypeError, ValueError), match="member out"):
        run(pack)
    with pytest.raises(ti.TaichiRuntimeTypeError, match="argument pack"):
        run(pack.inner)
    assert isinstance(pack, Pack) and not isinstance(pack.inner, Pack)
    with pytest.raises(ti.TaichiRuntimeTypeError, match=r"Argument 0 .* for scale"):
        pack.scale = "large"
    with pytest.raises(ti.TaichiRuntimeTypeError, match=r"Argument 2 .* for inner"):
        Pack(2, pack.out)
