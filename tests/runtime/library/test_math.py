"""`ti.math`."""

import numpy as np

import ti_runtime.math as tm
from tests.runtime.calling import assert_all_close, in_kernel


def test_shading_functions(arch):
    def body(x, n):
        steps = tm.step(0.25, x), tm.smoothstep(0, 1, x), tm.clamp(x, 0, 1), tm.mix(x, 10, 0.25), tm.sign(x - 0.25)
        scaled = tm.fract(x), tm.mod(x, -2), tm.log2(abs(x)), tm.degrees(x), tm.radians(x)
        geometry = tm.length(x), tm.distance(x, n), tm.dot(x, n), tm.cross(x, n), tm.normalize(x), tm.reflect(x, n)
        return *steps, *scaled, *geometry

    x, n = np.array([-1.75, 0.25, 3.0]), np.array([0.0, 1.0, 0.0])
    expected = [[0, 1, 1], [0, 5 / 32, 1], [0, 0.25, 1], 0.75 * x + 2.5, [-1, 0, 1]]
    expected += [x % 1, x % -2, np.log2(abs(x)), np.degrees(x), np.radians(x)]
    norm = np.linalg.norm
    expected += [norm(x), norm(x - n), 0.25, np.cross(x, n), x / norm(x), x * [1, -1, 1]]
    assert_all_close(in_kernel(body, x, n), expected, 1e-13)


def test_refraction_follows_snell(arch):
    def body(ray, normal):
        return tm.refract(ray, normal, 0.5), tm.refract(ray, normal, 2.0)

    assert_all_close(in_kernel(body, [0.6, -0.8], [0.0, 1.0]), [[0.3, -np.sqrt(0.91)], [0, 0]])


def test_complex_numbers(arch):
    def body(z, w):
        roots = tm.csqrt(z), tm.csqrt(z * 0), tm.cpow(z, 2.5), tm.cpow(z * 0, 2)
        return tm.cmul(z, w), tm.cdiv(z, w), tm.cconj(z), tm.cinv(z), tm.cexp(z), tm.clog(z), *roots

    z, w = -1 - 2j, 0.5 + 3j
    expected = [z * w, z / w, z.conjugate(), 1 / z, np.exp(z), np.log(z), np.sqrt(z), 0j, z**2.5, 0j]
    assert_all_close(in_kernel(body, [-1.0, -2.0], [0.5, 3.0]), [[each.real, each.imag] for each in expected])


def test_transforms_move_points(arch):
    def body(quarter):
        x = tm.vec4(1, 0, 0, 1)
        moved = tm.translate(1, 2, quarter) @ x, tm.scale(2, 3, 4) @ tm.vec4(1), tm.eye(2), tm.vdir(quarter)
        turned = tm.rotation2d(quarter) @ x.xy, x @ tm.rot_by_axis(tm.vec3(2), quarter * 4 / 3)
        euler = x @ tm.rot_yaw_pitch_roll(quarter, 0, 0), x @ tm.rotation3d(quarter, quarter, 0)
        return *moved, *turned, *euler, tm.inverse(tm.rotation2d(quarter)), tm.determinant(tm.scale(2, 3, 4))

    moved = [[2, 2, np.pi / 2, 1], [2, 3, 4, 1], np.eye(2), [0, 1]]
    turned = [[0, 1], [0, 1, 0, 1], [0, 0, -1, 1], [0, 0, 1, 1]]
    assert_all_close(in_kernel(body, np.pi / 2), [*moved, *turned, [[0, 1], [-1, 0]], 24])


def test_it_works_in_python_too():
    assert tm.mix(tm.vec2(0, 2), tm.vec2(4, 6), 0.5).to_list() == [2, 4]
    assert (tm.clamp(7, 0, 5), tm.popcnt(7), tm.isnan(tm.nan), tm.degrees(tm.pi)) == (5, 3, True, 180)
