"""`ti.init`: chooses an arch and starts a program."""

import difflib
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from ti_runtime.backends import cuda
from ti_runtime.dtypes import DataType
from ti_runtime.runtime import program
from ti_runtime.runtime.config import Arch, Config, configure
from ti_runtime.runtime.logs import set_logging_level

# Taichi's options that mean nothing here.
_IGNORED = frozenset(
    """
    ad_stack_size allow_nv_shader_extension auto_mesh_local_default_occupacy cache_loop_invariant_global_vars
    cfg_optimization cpu_block_dim_adaptive default_cpu_block_dim default_gpu_block_dim demote_dense_struct_fors
    demote_no_access_mesh_fors detect_read_only device_memory_GB device_memory_fraction experimental_auto_mesh_local
    flatten_if force_scalarize_matrix gdb_trigger gpu_max_reg half2_vectorization lower_access make_block_local
    make_cpu_multithreading_loop make_mesh_block_local make_thread_local max_block_dim mesh_localize_all_attr_mappings
    mesh_localize_from_end_mapping mesh_localize_to_end_mapping move_loop_invariant_outside_if num_compile_threads
    offline_cache_cleaning_factor offline_cache_cleaning_policy opt_level optimize_mesh_reordered_mapping packed
    print_accessor_ir print_full_traceback print_ir print_ir_dbg_info print_kernel_amdgcn print_kernel_asm
    print_kernel_llvm_ir print_kernel_llvm_ir_optimized print_preprocessed_ir print_struct_llvm_ir
    quant_opt_atomic_demotion quant_opt_store_fusion real_matrix_scalarize saturating_grid_dim short_circuit_operators
    simplify_after_lower_access simplify_before_lower_access timeline use_llvm verbose verbose_kernel_launches
    vk_api_version
    """.split()  # noqa: SIM905
)
TAICHI_VERSION = (1, 7, 4)  # whose language this is


def why_unavailable(arch: Arch) -> str | None:
    if arch is Arch.cuda:
        return cuda.why_unavailable()
    return None if arch is Arch.cpu else "it is not supported, as back ends besides CUDA and the CPU are out of scope"


def _choose(wanted: Sequence[Arch], enable_fallback: bool) -> Arch:
    reasons = []
    for arch in wanted:
        if not isinstance(arch, Arch):
            raise TypeError(f"arch must be ti.cpu, ti.cuda or ti.gpu, not {arch!r}")
        if (reason := why_unavailable(arch)) is None:
            return arch
        reasons.append(f"Arch {arch.name} is not available: {reason}.")
    if not enable_fallback:
        raise RuntimeError(reasons[0])
    best = Arch.cpu if Arch.cuda in wanted or cuda.why_unavailable() else Arch.cuda
    warnings.warn(f"{reasons[0]} Falling back to {'the CPU' if best is Arch.cpu else 'CUDA'}.", stacklevel=3)
    return best


def _require_version(text: str) -> None:
    if not (match := re.match(r"(\d+)\.(\d+)\.(\d+)", text)):
        raise ValueError(f"The require_version should be formatted as major.minor.patch, not {text!r}")
    wanted = tuple(map(int, match.groups()))
    if wanted[0] != TAICHI_VERSION[0] or wanted > TAICHI_VERSION:
        ours = ".".join(map(str, TAICHI_VERSION))
        raise RuntimeError(f"Taichi version mismatch. Required version >= {text}, but this is the language of {ours}.")


def init(
    arch: Arch | Sequence[Arch] | None = None,
    default_fp: DataType | None = None,
    default_ip: DataType | None = None,
    *,
    enable_fallback: bool = True,
    require_version: str | None = None,
    **options: Any,
) -> None:
    """Starts a new program, which ends the arrays and fields of the one before. `Config` lists the options."""
    known = {field.name for field in fields(Config)} | _IGNORED
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, 1)
        raise KeyError(
            f"Unrecognized keyword argument(s) for ti.init: {name}" + (f". Did you mean {close[0]}?" if close else "")
        )
    if require_version is not None:
        _require_version(require_version)
    if named := os.environ.get("TI_ARCH"):
        if named not in Arch.__members__:
            raise ValueError(f"TI_ARCH={named} is not valid: use cpu or cuda")
        # A program that forbids the fallback must not be moved to another arch behind its back.
        arch = Arch[named] if enable_fallback or arch is None else arch
    config = configure(options | {"default_fp": default_fp, "default_ip": default_ip})
    wanted: Sequence[Any] = arch if isinstance(arch, list | tuple) and arch else [arch or Arch.cpu]
    config = replace(config, arch=_choose(wanted, enable_fallback))
    vars(config).update({name: options[name] for name in options.keys() & _IGNORED})  # for `ti.cfg` to show
    if config.log_level:
        set_logging_level(config.log_level)
    program.start(config)
