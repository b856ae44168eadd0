import numpy as np
import pytest

import ti_runtime as ti

Motion = ti.types.struct(at=ti.math.vec2, steps=ti.u8)


@ti.dataclass
class Particle:
    mass: ti.f64
    motion: Motion

    @ti.func
    def moment(self):
        return self.mass * self.motion.at.x


def placed():
    field = Particle.field()
    ti.root.dense(ti.i, 4).place(field)
    return field


@pytest.mark.parametrize(
    "declare",
    [lambda: Particle.field(shape=4), lambda: ti.field(Particle, 4, layout=ti.Layout.SOA), placed],
    ids=["free", "soa", "interleaved"],
)
def test_members_are_reached_from_both_scopes(arch, declare):
    particles = declare()

    @ti.kernel
    def run() -> ti.f64:
        total = ti.f64(0.0)
        particles[0] = particles[3]
        for i in particles:
            particles[i].motion.steps += 1
            particles.motion.at[i].y = i
            total += particles[i].moment()
        return total

    particles.fill(1)
    particles[1] = Particle(mass=2, motion=Motion([3, 0], 5))
    particles[2].motion.at = [4, 4]
    particles[3] = {"mass": 0.5, "motion": {"at": [8, 8], "steps": 9}}
    live = particles[1]
    assert run() == 4 + 6 + 4 + 4
    assert (live.motion.steps, live.motion.at.y) == (6, 1)
    arrays = particles.to_numpy()
    assert arrays["mass"].tolist() == [0.5, 2, 1, 0.5]
    assert arrays["motion"]["at"].tolist() == [[8, 0], [3, 1], [4, 2], [8, 3]]

    loaded, copied = declare(), declare()
    loaded.from_numpy(arrays)
    copied.copy_from(loaded)
    np.testing.assert_equal(copied.to_numpy(), arrays)
    assert (particles.shape, particles.keys) == ((4,), ["mass", "motion"])
    assert particles.get_member_field("mass") is particles.mass


def test_a_refused_store_changes_no_member(cpu):
    field = ti.Struct.field({"a": ti.f32, "b": ti.u8}, shape=2, offset=-1)
    for store, text in [
        (lambda: field.__setitem__(-1, {"a": 1, "b": 256}), "out of range for u8"),
        (lambda: field.__setitem__(0, {"a": 1}), "with the members"),
        (lambda: field.fill(-1), "out of range for u8"),
        (lambda: field.from_numpy({"a": np.ones(2), "b": np.ones(3)}), "does not match"),
    ]:
        with pytest.raises((TypeError, ValueError), match=text):
            store()
    assert not field.a.to_numpy().any()
