"""What the tests of derivatives share."""

import numpy as np

import ti_runtime as ti


def varying(values, element=0):
    """A field of f64 with both companions. Its last `element` axes are those of an element."""
    values = np.asarray(values, float)
    shape, within = values.shape[: values.ndim - element], values.shape[values.ndim - element :]
    kind = [lambda dtype: dtype, ti.types.vector, ti.types.matrix][element](*within, ti.f64)
    field = ti.field(kind, shape, needs_grad=True, needs_dual=True)
    field.from_numpy(values)
    return field


def gradient(loss, by, run, **options):
    with ti.ad.Tape(loss, **options):
        run()
    return by.grad.to_numpy()


def slope(loss, by, run, direction=None):
    with ti.ad.FwdMode(loss, by, seed=direction):
        run()
    return loss.dual[None]


def differences(function, point, step=1e-6):
    """The gradient of a NumPy function, by central differences."""
    point = np.asarray(point, float)
    units = np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([function(point + step * e) - function(point - step * e) for e in units], point.shape) / (
        2 * step
    )


@ti.kernel
def squares(x: ti.template(), loss: ti.template()):
    for i in x:
        loss[None] += x[i] ** 2
