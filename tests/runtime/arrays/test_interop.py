import gc
import warnings

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.graph import Arg, ArgKind

# Keeps a stream busy for some 50 ms before it writes, so that a missing wait shows.
SLOW_FILL = """extern "C" __global__ void slow_fill(float* x, float value) {
  for (long long start = clock64(); clock64() - start < 100000000;) {}
  x[threadIdx.x] = value;
}"""


@ti.kernel
def double(x: ti.types.ndarray()):
    for index in ti.grouped(x):
        x[index] *= 2


@ti.kernel
def total(x: ti.types.ndarray(ti.f32)) -> ti.f32:
    result = 0.0
    for index in ti.grouped(x):
        result += x[index]
    return result


@ti.kernel
def slowly_double(x: ti.types.ndarray(ti.f32, 1), turns: ti.i32):
    for i in x:
        before = x[i]
        state = ti.u32(before + 1)
        for _ in range(turns):
            state = (state ^ (state >> 7)) * ti.u32(747796405)  # one-to-one, so never zero
        x[i] = 2 * before if state != 0 else 0


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OnlyInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_host_arrays_are_changed_in_place(arch):
    start = np.arange(24, dtype=np.float32).reshape(4, 6)
    for array in (start.copy(), np.asfortranarray(start)):
        double(array)
        np.testing.assert_array_equal(array, 2 * start)
    array = start.copy()
    double(OnlyDlpack(array[:, ::2]))
    np.testing.assert_array_equal(array, start * [2, 1, 2, 1, 2, 1])


def test_matrices_in_fortran_order(arch):
    kind = ti.types.ndarray(ti.types.matrix(2, 3, ti.i32), 1)

    @ti.kernel
    def mark(x: kind, y: kind):
        for i in x:
            x[i][0, 2] = y[i][1, 0]

    start = np.arange(24, dtype=np.int32).reshape(4, 2, 3)
    mark(array := np.asfortranarray(start), start)
    start[:, 0, 2] = start[:, 1, 0]
    np.testing.assert_array_equal(array, start)
    with pytest.raises(ti.TaichiRuntimeError, match="cannot overlap"):
        mark(array, array)


def test_read_only_arrays_can_only_be_read(arch):
    frozen, repeated = np.ones(4, np.float32), np.lib.stride_tricks.as_strided(np.ones(1, np.float32), (4,), (0,))
    frozen.flags.writeable = False
    for array in (frozen, OnlyDlpack(repeated)):
        assert total(array) == 4
        with pytest.raises(ti.TaichiRuntimeError, match="read-only"):
            double(array)


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (np.zeros(8)[::2], "Non contiguous numpy arrays"),
        (OnlyDlpack(np.zeros(8)[::-1]), "not negative"),
        (np.zeros(2, np.complex64), "not of complex64"),
        (np.zeros(2, ">f4"), "native byte order"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), "aligned"),
    ],
)
def test_unusable_arrays_are_refused(cpu, array, text):
    with pytest.raises(ValueError, match=f"Argument x of kernel double.*{text}"):
        double(array)


@pytest.mark.parametrize("element", [(), (3,), (3, 3)])
def test_an_export_shares_memory_and_outlives_the_program(arch, element):
    library = np if arch is ti.cpu else pytest.importorskip("cupy")
    array = ti.ndarray([ti.f32, ti.math.vec3, ti.math.mat3][len(element)], (70, 70))
    array.from_numpy(start := np.random.default_rng(0).random((70, 70, *element), np.float32))
    shared = [library.from_dlpack(array), *([] if arch is ti.cpu else [library.asarray(array)])]
    assert hasattr(array, "__cuda_array_interface__") == (arch is ti.cuda)
    shared[0] += 1
    np.testing.assert_array_equal(np.asarray(array), start + 1)
    double(array)
    ti.reset()
    del array
    gc.collect()
    for each in shared:
        np.testing.assert_array_equal(getattr(each, "get", each.copy)(), 2 * (start + 1))


def test_an_export_passed_beside_its_ndarray_is_seen_to_overlap(arch):
    @ti.kernel
    def both(x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in y:
            x[i] = 1
            y[i] = 2
            x[i] += 1

    array = ti.ndarray(ti.i32, 100)
    both(array, (np if arch is ti.cpu else pytest.importorskip("cupy")).from_dlpack(array)[:50])
    assert array.to_numpy().tolist() == [3] * 50 + [0] * 50


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDlpack, OnlyInterface], ids=["cupy", "dlpack", "interface"])
def test_work_on_another_stream_is_ordered_on_both_sides(cuda, wrap):
    cupy = pytest.importorskip("cupy")
    slow_fill, builder = cupy.RawKernel(SLOW_FILL, "slow_fill"), ti.graph.GraphBuilder()
    builder.dispatch(slowly_double, Arg(ArgKind.NDARRAY, "x", ti.f32, 1), Arg(ArgKind.SCALAR, "turns", ti.i32))
    graph = builder.compile()
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(32, cupy.float32)
        for launch in (slowly_double, lambda x, turns: graph.run({"x": x, "turns": turns})):
            for value in (1, 5):  # the first time, compiling hides any race
                slow_fill((1,), (32,), (array, np.float32(value)))
                launch(wrap(array), 3_000_000)
                assert (array + 1).get().tolist() == [2 * value + 1] * 32


def test_a_consumer_on_another_stream_waits_for_our_kernels(cuda):
    cupy, array = pytest.importorskip("cupy"), ti.ndarray(ti.f32, 32)
    array.fill(1)
    with cupy.cuda.Stream(non_blocking=True):
        for turn, share in enumerate([cupy.from_dlpack, cupy.from_dlpack, cupy.asarray], 1):
            slowly_double(array, 3_000_000)
            assert (share(array) + 0).get().tolist() == [2**turn] * 32


@pytest.mark.parametrize("program", ["cuda", "cpu"])
def test_gpu_arrays_with_strides_work_on_either_arch(cuda, program):
    cupy, start = pytest.importorskip("cupy"), np.arange(24, dtype=np.float32).reshape(4, 6)
    ti.init(arch=getattr(ti, program), enable_fallback=False)
    array = cupy.asarray(start)
    double(array.T[::2])
    double(array[:0])
    np.testing.assert_array_equal(array.get(), start * [2, 1, 2, 1, 2, 1])


def test_jax_arrays_are_read_but_never_written(arch, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    array = pytest.importorskip("jax.numpy").arange(5.0)
    assert total(array) == 10
    with pytest.raises(ti.TaichiRuntimeError, match="read-only"):
        double(array)


def test_tensors_are_arguments_and_copies(arch):
    torch = pytest.importorskip("torch")
    start = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        tensor = torch.tensor(start, device=device, requires_grad=True)
        double(tensor)
        field = ti.Matrix.field(2, 3, ti.f64, 4, layout=ti.Layout.SOA)
        field.from_torch(tensor)
        back = field.to_torch(device)
        assert (back.device.type, back.dtype) == (device, torch.float64)
        np.testing.assert_array_equal(back.cpu().numpy(), 2 * start)
        with pytest.raises(ValueError, match="Non contiguous tensors"):
            double(tensor.transpose(0, 1))
        with pytest.raises(ValueError, match="not of bfloat16"):
            double(tensor.to(torch.bfloat16))
    structs = ti.Struct.field({"mass": ti.f32, "at": ti.math.ivec2}, shape=2)
    (freed := torch.tensor(start)).untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage has been freed"):
        double(freed)
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="MaskedTensor has no memory"):
        double(torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])))
    structs.from_torch({"mass": torch.tensor([1.0, 2.0], dtype=torch.bfloat16), "at": torch.tensor([[1, 2], [3, 4]])})
    assert {name: each.tolist() for name, each in structs.to_torch().items()} == {
        "mass": [1, 2],
        "at": [[1, 2], [3, 4]],
    }
    array = ti.ndarray(ti.f32, 3)
    torch.from_dlpack(array)[1] = 7
    assert array[1] == 7


def test_a_tensor_on_a_side_stream_is_ordered_on_both_sides(cuda):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(32, device="cuda")
        for value in (1, 5):
            torch.cuda._sleep(100_000_000)
            slowly_double(tensor.fill_(value), 3_000_000)
            assert (tensor + 1).tolist() == [2 * value + 1] * 32
