"""The names of `ti`. They are gathered here because, as in Taichi, `ti.lang` offers them too."""

from ti_runtime import algorithms, aot, experimental, graph, math, profiler, simt, types
from ti_runtime.aot.capability import DeviceCapability
from ti_runtime.arrays.activity import (
    activate,
    append,
    deactivate,
    deactivate_all_snodes,
    is_active,
    length,
    no_activate,
)
from ti_runtime.arrays.addresses import get_addr, rescale_index
from ti_runtime.arrays.argpack import ArgPack
from ti_runtime.arrays.bitpacked import BitpackedFields
from ti_runtime.arrays.declare import Layout, field
from ti_runtime.arrays.field import Field, MatrixField, ScalarField
from ti_runtime.arrays.ndarray import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray, ndarray
from ti_runtime.arrays.snode import FieldsBuilder, SNode, axes, root
from ti_runtime.arrays.struct_field import StructField
from ti_runtime.arrays.texture import Texture
from ti_runtime.arrays.triplets import sparse_matrix_builder
from ti_runtime.base.absent import (
    Mesh,
    MeshInstance,
    mesh_local,
    mesh_patch_idx,
)
from ti_runtime.base.colours import hex_to_rgb, rgb_to_hex
from ti_runtime.base.errors import (
    TaichiAssertionError,
    TaichiCompilationError,
    TaichiIndexError,
    TaichiNameError,
    TaichiRuntimeError,
    TaichiRuntimeTypeError,
    TaichiSyntaxError,
    TaichiTypeError,
)
from ti_runtime.frontend.cuda_kernel import cuda_kernel
from ti_runtime.frontend.func import func, pyfunc
from ti_runtime.frontend.init import init
from ti_runtime.frontend.kernel import data_oriented, kernel
from ti_runtime.frontend.real_func import real_func
from ti_runtime.lang.misc import extension
from ti_runtime.library.decompositions import eig, polar_decompose, solve, svd, sym_eig
from ti_runtime.library.seeding import seed
from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.formats import Format
from ti_runtime.runtime.logs import CRITICAL, DEBUG, ERROR, INFO, TRACE, WARN, is_logging_effective, set_logging_level
from ti_runtime.runtime.program import reset, sync
from ti_runtime.types import (
    f16,
    f32,
    f64,
    float16,
    float32,
    float64,
    i8,
    i16,
    i32,
    i64,
    int8,
    int16,
    int32,
    int64,
    template,
    u1,
    u8,
    u16,
    u32,
    u64,
    uint1,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ti_runtime.values.conversion import Reference as ref
from ti_runtime.values.floats import frexp
from ti_runtime.values.loops import Grouped as grouped
from ti_runtime.values.loops import Ndrange as ndrange
from ti_runtime.values.loops import global_thread_idx, loop_config
from ti_runtime.values.matrix import Matrix, Vector
from ti_runtime.values.ops import (
    abs,
    acos,
    asin,
    atan2,
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_mul,
    atomic_or,
    atomic_sub,
    atomic_xor,
    bit_cast,
    bit_shr,
    cast,
    ceil,
    cos,
    exp,
    floor,
    log,
    max,
    min,
    one,
    pow,
    randn,
    random,
    raw_div,
    raw_mod,
    round,
    rsqrt,
    select,
    sin,
    sqrt,
    tan,
    tanh,
    zero,
)
from ti_runtime.values.static import (
    assume_in_range,
    block_local,
    cache_read_only,
    static,
    static_assert,
    static_print,
    stop_grad,
)
from ti_runtime.values.struct import Struct, dataclass

cpu, x64, x86_64, arm64 = Arch.cpu, Arch.x64, Arch.x64, Arch.arm64
cuda = Arch.cuda
gpu = [cuda]
vulkan, metal, opengl, gles = Arch.vulkan, Arch.metal, Arch.opengl, Arch.gles
dx11, dx12, amdgpu = Arch.dx11, Arch.dx12, Arch.amdgpu

i, j, k, l = axes(0), axes(1), axes(2), axes(3)  # noqa: E741
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

__all__ = [
    "CRITICAL", "DEBUG", "ERROR", "INFO", "TRACE", "WARN", "ArgPack", "BitpackedFields", "DeviceCapability", "Field",
    "FieldsBuilder", "Format", "Layout", "Matrix", "MatrixField", "MatrixNdarray", "Mesh", "MeshInstance", "Ndarray",
    "SNode", "ScalarField", "ScalarNdarray", "Struct", "StructField", "TaichiAssertionError", "TaichiCompilationError",
    "TaichiIndexError", "TaichiNameError", "TaichiRuntimeError", "TaichiRuntimeTypeError", "TaichiSyntaxError",
    "TaichiTypeError", "Texture", "Vector", "VectorNdarray", "abs", "acos", "activate", "algorithms", "amdgpu",
    "aot", "append", "arm64", "asin", "assume_in_range", "atan2", "atomic_add", "atomic_and", "atomic_cas",
    "atomic_max", "atomic_min", "atomic_mul", "atomic_or", "atomic_sub", "atomic_xor", "axes", "bit_cast", "bit_shr",
    "block_local", "cache_read_only", "cast", "ceil", "cos", "cpu", "cuda", "cuda_kernel", "data_oriented", "dataclass",
    "deactivate", "deactivate_all_snodes", "dx11", "dx12", "eig", "exp", "experimental", "extension", "f16", "f32",
    "f64", "field", "float16", "float32", "float64", "floor", "frexp", "func", "get_addr", "gles", "global_thread_idx",
    "gpu", "graph", "grouped", "hex_to_rgb", "i", "i8", "i16", "i32", "i64", "ij", "ijk", "ijkl", "ijl", "ik", "ikl",
    "il", "init", "int8", "int16", "int32", "int64", "is_active", "is_logging_effective", "j", "jk", "jkl", "jl", "k",
    "kernel", "kl", "l", "length", "log", "loop_config", "math", "max", "mesh_local", "mesh_patch_idx", "metal", "min",
    "ndarray", "ndrange", "no_activate", "one", "opengl", "polar_decompose", "pow", "profiler", "pyfunc", "randn",
    "random", "raw_div", "raw_mod", "real_func", "ref", "rescale_index", "reset", "rgb_to_hex", "root", "round",
    "rsqrt", "seed", "select", "set_logging_level", "simt", "sin", "solve", "sparse_matrix_builder", "sqrt", "static",
    "static_assert", "static_print", "stop_grad", "svd", "sym_eig", "sync", "tan", "tanh", "template", "types", "u1",
    "u8", "u16", "u32", "u64", "uint1", "uint8", "uint16", "uint32", "uint64", "vulkan", "x64", "x86_64", "zero",
]  # fmt: skip
