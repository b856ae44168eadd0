"""The layout of arguments and results. The expected offsets are those of a C struct, which ctypes gives."""

import ctypes
import random
import struct

import numpy as np

import ti_runtime as ti
from ti_runtime.base import dtypes
from ti_runtime.compiler import abi
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.plan import Binding


def c_layout(members):
    """The offset of each member, and the end of the last."""
    fields = [(f"m{k}", member) for k, member in enumerate(members)]
    structure = type("Packed", (ctypes.Structure,), {"_fields_": fields})
    offsets = [getattr(structure, name).offset for name, _ in fields]
    return offsets, offsets[-1] + ctypes.sizeof(members[-1]) if members else 0


def word(dtype):
    return getattr(ctypes, f"c_uint{8 * dtype.numpy.itemsize}")


def test_each_entry_is_aligned_to_its_own_size():
    rng = random.Random(0)
    for _ in range(300):
        kinds = [(rng.choice(dtypes.ALL), rng.choice([None, None, (), (3,), (2, 2)])) for _ in range(rng.randrange(8))]
        params = [
            ir.Value("arg", dtype) if shape is None else ir.Buffer("x", ir.Kind.NDARRAY, dtype, 2, shape)
            for dtype, shape in kinds
        ]
        results = [ir.Buffer("result", ir.Kind.RESULT, dtype, 0, shape or ()) for dtype, shape in kinds]
        context = abi.KernelContextAttributes.lay_out(params, results)

        offsets, end = c_layout([word(dtype) if shape is None else ctypes.c_uint64 for dtype, shape in kinds])
        assert [arg.offset_in_mem for arg in context.args] == offsets
        assert context.args_bytes == end + -end % 4
        described = [(a.index, a.dtype, a.element_shape if a.is_array else None) for a in context.args]
        assert described == [(k, *kind) for k, kind in enumerate(kinds)]
        for arg in context.args:
            assert not arg.is_array or 0 <= arg.shape_offset - context.args_bytes < context.extra_args_bytes

        members = [word(dtype) * int(np.prod(shape or ())) for dtype, shape in kinds]
        assert ([ret.offset_in_mem for ret in context.rets], context.rets_bytes) == c_layout(members)
        assert [ret.stride for ret in context.rets] == [ctypes.sizeof(member) for member in members]


def test_launches_use_that_layout(arch, monkeypatch):
    @ti.kernel
    def mixed(a: ti.i8, x: ti.types.ndarray(ti.i32, ndim=2), b: ti.i16, c: ti.f64, d: ti.u8) -> ti.f64:
        return a + x.shape[1] + b + c + d

    bindings, fill = [], Binding.__init__
    monkeypatch.setattr(Binding, "__init__", lambda self, *args: bindings.append(self) or fill(self, *args))
    x = ti.ndarray(ti.i32, (3, 5))
    assert mixed(-1, x, 300, 0.5, 200) == 504.5
    (binding,) = bindings
    assert struct.unpack_from("@bPhdBqq", binding.args) == (-1, x._view.pointer, 300, 0.5, 200, 3, 5)
    assert binding.plan.build.frames[0].context.args_bytes == 36


def test_a_task_describes_itself():
    kinds = abi.BufferType
    buffers = [abi.BufferInfo(kinds.Root, 2), *map(abi.BufferInfo, [kinds.GlobalTmps, kinds.Args, kinds.Rets])]
    binds = tuple(abi.BufferBind(buffer, 8 * k) for k, buffer in enumerate(buffers))
    assert abi.TaskAttributes("step", "range_for", ("step",), 4, 128, binds).debug_string() == (
        "<TaskAttributes name=step advisory_total_num_threads=512 task_type=range_for "
        "buffers=[ Root: 2 GlobalTmps Args Rets ]>"
    )
    assert binds[1].debug_string() == "<type=GlobalTmps binding=8>"
