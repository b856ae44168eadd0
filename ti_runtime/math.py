"""`ti.math`: the vector types and the functions of shading languages. They work in Python as well as in kernels."""

from math import e, inf, nan, pi
from typing import Any

from ti_runtime.base import dtypes
from ti_runtime.values import ops
from ti_runtime.values.arithmetic import at_least
from ti_runtime.values.expr import UNSIGNED, Expr, dtype_of
from ti_runtime.values.floats import isinf, isnan
from ti_runtime.values.matrix import Matrix, Vector, broadcast
from ti_runtime.values.matrix_type import MatrixType, matrix, vector
from ti_runtime.values.ops import (
    acos,
    asin,
    atan2,
    ceil,
    cos,
    exp,
    floor,
    log,
    max,
    min,
    pow,
    round,
    sin,
    sqrt,
    tan,
    tanh,
)

__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz", "cmul", "cos", "cpow",
    "cross", "csqrt", "degrees", "determinant", "distance", "dot", "e", "exp", "eye", "floor", "fract", "inf",
    "inverse", "isinf", "isnan", "ivec2", "ivec3", "ivec4", "length", "log", "log2", "mat2", "mat3", "mat4", "max",
    "min", "mix", "mod", "nan", "normalize", "pi", "popcnt", "pow", "radians", "reflect", "refract", "rot_by_axis",
    "rot_yaw_pitch_roll", "rotation2d", "rotation3d", "round", "scale", "sign", "sin", "smoothstep", "sqrt", "step",
    "tan", "tanh", "translate", "uvec2", "uvec3", "uvec4", "vdir", "vec2", "vec3", "vec4",
]  # fmt: skip

vec2, vec3, vec4 = (vector(n, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (vector(n, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (MatrixType((n,), UNSIGNED) for n in (2, 3, 4))
mat2, mat3, mat4 = (matrix(n, n, float) for n in (2, 3, 4))


def _times(x: Any, factor: float) -> Any:
    """A literal would round the factor to the default type, even beside an f64."""

    def scaled(each: Any) -> Any:
        wide = isinstance(each, Expr) and dtype_of(each) is dtypes.f64
        return each * (ops.cast(factor, dtypes.f64) if wide else factor)

    return broadcast(scaled, x)


def _pair(x: Any, y: Any) -> Any:
    """A `vec2`, or a wider vector if the numbers are wider."""
    return Vector([at_least(float, x), at_least(float, y)])


def mix(x: Any, y: Any, a: Any) -> Any:
    return x * (1.0 - a) + y * a


def clamp(x: Any, xmin: Any, xmax: Any) -> Any:
    return min(xmax, max(xmin, x))


def step(edge: Any, x: Any) -> Any:
    """0.0 where x < edge, else 1.0."""
    return ops.cast(x >= edge, float)


def smoothstep(edge0: Any, edge1: Any, x: Any) -> Any:
    t = clamp((x - edge0) / (edge1 - edge0), 0.0, 1.0)
    return t * t * (3.0 - 2.0 * t)


def sign(x: Any) -> Any:
    """-1.0, 0.0 or 1.0."""
    return ops.cast(x > 0, float) - ops.cast(x < 0, float)


def fract(x: Any) -> Any:
    return x - floor(x)


def mod(x: Any, y: Any) -> Any:
    return x - y * floor(x / y)


def log2(x: Any) -> Any:
    return _times(log(x), 1.4426950408889634)


def degrees(x: Any) -> Any:
    return _times(x, 180 / pi)


def radians(x: Any) -> Any:
    return _times(x, pi / 180)


def popcnt(x: Any) -> Any:
    """How many bits are set."""
    return ops.apply("popcnt", x)


def clz(x: Any) -> Any:
    """How many zeros stand before the highest bit that is set."""
    return ops.apply("clz", x)


def dot(x: Any, y: Any) -> Any:
    return x.dot(y)


def cross(x: Any, y: Any) -> Any:
    return x.cross(y)


def length(x: Any) -> Any:
    return x.norm()


def distance(x: Any, y: Any) -> Any:
    return (x - y).norm()


def normalize(v: Any) -> Any:
    return v.normalized()


def reflect(x: Any, n: Any) -> Any:
    return x - 2.0 * x.dot(n) * n


def refract(x: Any, n: Any, eta: Any) -> Any:
    """Zero where the reflection is total."""
    along = x.dot(n)
    k = 1.0 - eta * eta * (1.0 - along * along)
    return ops.select(k >= 0, eta * x - (eta * along + sqrt(max(k, 0.0))) * n, 0.0)


def determinant(m: Any) -> Any:
    return m.determinant()


def inverse(mat: Any) -> Any:
    return mat.inverse()


def eye(n: int) -> Any:
    return Matrix.identity(float, n)


def vdir(ang: Any) -> Any:
    """The unit vector at this angle to the x axis."""
    return _pair(cos(ang), sin(ang))


def rotation2d(ang: Any) -> Any:
    c, s = vdir(ang)
    return Matrix([[c, -s], [s, c]])


def _homogeneous(linear: Any, shift: tuple[Any, Any, Any] = (0, 0, 0)) -> Any:
    rows = [[*row, last] for row, last in zip(linear, shift, strict=True)]
    return Matrix([*rows, [0.0, 0.0, 0.0, 1.0]])


def translate(dx: Any, dy: Any, dz: Any) -> Any:
    return _homogeneous(eye(3), (dx, dy, dz))


def scale(sx: Any, sy: Any, sz: Any) -> Any:
    return _homogeneous([[sx, 0, 0], [0, sy, 0], [0, 0, sz]])


def rot_by_axis(axis: Any, ang: Any) -> Any:
    """A 4x4 matrix that turns row vectors, as in `v @ m`, about the axis."""
    (c, s), unit = vdir(ang), normalize(axis)
    x, y, z = s * unit
    return _homogeneous(Matrix([[c, z, -y], [-z, c, x], [y, -x, c]]) + (1 - c) * unit.outer_product(unit))


def rot_yaw_pitch_roll(yaw: Any, pitch: Any, roll: Any) -> Any:
    """A 4x4 matrix that turns row vectors by `roll` about z, then `pitch` about x, then `yaw` about y."""
    (cy, sy), (cx, sx), (cz, sz) = vdir(yaw), vdir(pitch), vdir(roll)
    about_z = Matrix([[cz, sz, 0], [-sz, cz, 0], [0, 0, 1]])
    about_x = Matrix([[1, 0, 0], [0, cx, sx], [0, -sx, cx]])
    about_y = Matrix([[cy, 0, -sy], [0, 1, 0], [sy, 0, cy]])
    return _homogeneous(about_z @ about_x @ about_y)


def rotation3d(ang_x: Any, ang_y: Any, ang_z: Any) -> Any:
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)


# A complex number is a vector of its real and its imaginary part.


def cmul(z1: Any, z2: Any) -> Any:
    return _pair(z1[0] * z2[0] - z1[1] * z2[1], z1[0] * z2[1] + z1[1] * z2[0])


def cconj(z: Any) -> Any:
    return _pair(z[0], -z[1])


def cinv(z: Any) -> Any:
    return cconj(z) / z.norm_sqr()


def cdiv(z1: Any, z2: Any) -> Any:
    return cmul(z1, cconj(z2)) / z2.norm_sqr()


def cexp(z: Any) -> Any:
    return exp(z[0]) * vdir(z[1])


def clog(z: Any) -> Any:
    return Vector([0.5 * log(z.norm_sqr()), atan2(z[1], z[0])])


def cpow(z: Any, n: Any) -> Any:
    """`n` is real. Zero to any power is zero."""
    square = z.norm_sqr()
    modulus = pow(ops.select(square > 0, square, 1.0), 0.5 * n)
    return ops.select(square > 0, modulus * vdir(n * atan2(z[1], z[0])), 0.0)


def csqrt(z: Any) -> Any:
    """The root whose real part is not negative."""
    return cpow(z, 0.5)


def __dir__() -> list[str]:
    return __all__
