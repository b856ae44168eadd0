"""Arguments and small kernels for the tests of graphs."""

import numpy as np

import ti_runtime as ti
from ti_runtime import tooling
from ti_runtime.graph import Arg, ArgKind, GraphBuilder

Ints = ti.types.ndarray(ti.i32, ndim=1)


def array_arg(name, dtype=ti.i32, ndim=1):
    return Arg(ArgKind.NDARRAY, name, dtype, ndim=ndim)


def scalar_arg(name, dtype=ti.i32):
    return Arg(ArgKind.SCALAR, name, dtype)


X, Y, FLAG = array_arg("x"), array_arg("y"), array_arg("flag")
AMOUNT, COUNT = scalar_arg("amount"), scalar_arg("count")


@ti.kernel
def add(x: Ints, amount: ti.i32):
    for i in x:
        x[i] += amount


@ti.kernel
def triple(x: Ints):
    for i in x:
        x[i] *= 3


@ti.kernel
def rotate(x: Ints, y: Ints):
    for i in x:
        y[i] = x[(i + 1) % x.shape[0]] + 1


def ints(numbers):
    data = np.array(numbers, np.int32)
    array = ti.ndarray(ti.i32, data.shape)
    array.from_numpy(data)
    return array


def listed(array):
    return array.to_numpy().tolist()


def sequence(builder, *dispatches):
    sequential = builder.create_sequential()
    for dispatch in dispatches:
        sequential.dispatch(*dispatch)
    return sequential


def graph_of(*dispatches):
    builder = GraphBuilder()
    builder.append(sequence(builder, *dispatches))
    return builder.compile()


def digest_of(graph):
    """Its fingerprint, with arguments known by name and fields by their order of use."""
    found = tooling.fingerprint(graph)
    return found.digest(lambda thing: thing.name if isinstance(thing, Arg) else f"field {found.fields.index(thing)}")
