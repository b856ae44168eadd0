"""The archs, and the options of `ti.init`."""

import enum
import os
import platform
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from ti_runtime.backends.devices import MOST_THREADS, usable_cores
from ti_runtime.base import dtypes


class Arch(enum.Enum):
    x64 = enum.auto()
    cuda = enum.auto()
    # These are absent here. Asking for one falls back, with a warning, to the best that is present.
    vulkan = enum.auto()
    metal = enum.auto()
    opengl = enum.auto()
    gles = enum.auto()
    dx11 = enum.auto()
    dx12 = enum.auto()
    amdgpu = enum.auto()
    arm64 = enum.auto()
    cpu = arm64 if platform.machine().lower() in ("aarch64", "arm64") else x64  # the other of the two is absent


def _all(default: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), default)


# Taichi's options that mean nothing here, with their defaults. `ti.cfg` shows them.
INERT: dict[str, Any] = {
    **_all(
        True,
        """allow_nv_shader_extension cache_loop_invariant_global_vars cfg_optimization cpu_block_dim_adaptive
        demote_dense_struct_fors demote_no_access_mesh_fors detect_read_only lower_access make_block_local
        make_cpu_multithreading_loop make_mesh_block_local make_thread_local mesh_localize_to_end_mapping
        optimize_mesh_reordered_mapping print_ir_dbg_info quant_opt_atomic_demotion quant_opt_store_fusion
        real_matrix_scalarize simplify_after_lower_access simplify_before_lower_access use_llvm verbose""",
    ),
    **_all(
        False,
        """experimental_auto_mesh_local flatten_if force_scalarize_matrix gdb_trigger half2_vectorization
        mesh_localize_all_attr_mappings mesh_localize_from_end_mapping move_loop_invariant_outside_if print_accessor_ir
        print_ir print_kernel_amdgcn print_kernel_asm print_kernel_llvm_ir print_kernel_llvm_ir_optimized
        print_preprocessed_ir print_struct_llvm_ir timeline verbose_kernel_launches""",
    ),
    **_all(0, "ad_stack_size gpu_max_reg saturating_grid_dim"),
    **_all(4, "auto_mesh_local_default_occupacy num_compile_threads"),
    "default_cpu_block_dim": 32,
    "default_gpu_block_dim": 128,
    "device_memory_GB": 1.0,
    "device_memory_fraction": 0.0,
    "max_block_dim": 1024,
    "offline_cache_cleaning_factor": 0.25,
    "offline_cache_cleaning_policy": "lru",
    "opt_level": 1,
    "vk_api_version": "",
}


@dataclass
class Config:
    """Each option can also be set by the variable TI_<NAME>; an argument of `ti.init` wins."""

    arch: Arch = Arch.cpu
    default_fp: dtypes.DataType = dtypes.f32
    default_ip: dtypes.DataType = dtypes.i32
    debug: bool = False
    check_out_of_bound: bool = False  # `debug` implies it
    fast_math: bool = True
    advanced_optimization: bool = True
    record_calls: bool = True  # `debug` and `kernel_profiler` turn it off
    random_seed: int = 0
    cpu_max_num_threads: int = 0  # 0: every usable core. TI_NUM_THREADS sets it too
    kernel_profiler: bool = False
    short_circuit_operators: bool = True
    print_full_traceback: bool = False
    unrolling_limit: int = 32  # a static loop of more iterations draws a warning; 0: none does
    cuda_stack_limit: int = 0  # bytes for each thread; recursion may need more than the default
    sparse_memory_GB: float = 0.0  # for the pools of each sparse tree; 0: as `docs/sparse.md` says
    offline_cache: bool = True
    offline_cache_file_path: str = ""
    offline_cache_max_size_of_files: int = 256 << 20
    log_level: str = "info"

    def __post_init__(self) -> None:
        vars(self).update(INERT)

    @property
    def default_up(self) -> dtypes.DataType:
        return dtypes.unsigned(self.default_ip)


DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Config)[1:]} | INERT  # all but the arch
_FLAGS = {"off": 0, "on": 1, "false": 0, "true": 1}
_KINDS = {bool: (Integral, "True or False"), int: (Integral, "an integer"), float: (Real, "a number")}


class _DefaultTypeError(ValueError, AssertionError):
    """Taichi asserts here."""


def _from_text(variable: str, text: str, default: Any) -> Any:
    try:
        if isinstance(default, dtypes.DataType):
            return dtypes.BY_NAME[default.name[0] + {"32": "32", "64": "64"}[text]]
        return bool(int(_FLAGS.get(text.lower(), text))) if isinstance(default, bool) else type(default)(text)
    except (KeyError, ValueError):
        wanted = {dtypes.DataType: "32 or 64", bool: "0 or 1", int: "an integer"}.get(type(default), "a number")
        raise ValueError(f"Invalid {variable}={text}, should be {wanted}") from None


def _checked(name: str, value: Any, default: Any) -> Any:
    if type(default) not in _KINDS:
        return value
    kind, wanted = _KINDS[type(default)]
    if not isinstance(value, kind | np.bool_):
        raise TypeError(f"{name} must be {wanted}, not {value!r}")
    return type(default)(value)


def chosen_options(given: dict[str, Any]) -> dict[str, Any]:
    """The options in `given`, and then those of the environment."""
    chosen = {}
    for name, default in DEFAULTS.items():
        variable = f"TI_{name.upper()}"
        if name == "cpu_max_num_threads" and variable not in os.environ:
            variable = "TI_NUM_THREADS"
        if given.get(name) is not None:
            chosen[name] = _checked(name, given[name], default)
        elif os.environ.get(variable):
            chosen[name] = _from_text(variable, os.environ[variable], default)
    return chosen


def require_default_types(default_fp: Any, default_ip: Any) -> None:
    if default_fp not in (dtypes.f16, dtypes.f32, dtypes.f64):
        raise _DefaultTypeError(f"default_fp must be a float type, not {default_fp!r}")
    if default_ip not in (dtypes.i32, dtypes.i64):
        raise _DefaultTypeError(f"default_ip must be i32 or i64, not {default_ip!r}")


def configure(chosen: dict[str, Any]) -> Config:
    """For the CPU: the arch is chosen elsewhere."""
    config = Config()
    vars(config).update(chosen)
    require_default_types(config.default_fp, config.default_ip)
    if config.cpu_max_num_threads < 0:
        raise ValueError(f"cpu_max_num_threads cannot be negative, but is {config.cpu_max_num_threads}")
    config.cpu_max_num_threads = min(config.cpu_max_num_threads, MOST_THREADS) or usable_cores()
    config.check_out_of_bound |= config.debug
    return config
