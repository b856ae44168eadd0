"""Taichi's longer import paths, and the names of `ti` that are loaded at their first use."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ROOT = "ti_runtime"
LATE = {
    "GUI": "ui.gui",
    "ad": "ad",
    "linalg": "linalg",
    "sparse": "sparse",
    "tools": "tools",
    "ui": "ui",
}  # and the module that each is, or is in

# Each path with its names. They are those of the namespace that it is in, or else of `ti` or of `ti.math`.
_PATHS = {
    "_funcs": "eig polar_decompose randn solve svd sym_eig",
    "_logging": "CRITICAL DEBUG ERROR INFO TRACE WARN is_logging_effective set_logging_level",
    "_snode": "FieldsBuilder",
    "_snode.fields_builder": "FieldsBuilder",
    "algorithms._algorithms": "PrefixSumExecutor parallel_sort",
    "aot._export": "export export_as",
    "graph._graph": "Arg ArgKind Graph GraphBuilder Sequential",
    "lang._ndarray": "Ndarray ScalarNdarray",
    "lang._ndrange": "ndrange",
    "lang._texture": "Texture",
    "lang.enums": "DeviceCapability",
    "lang.field": "BitpackedFields",
    "lang.impl": "axes deactivate_all_snodes field grouped ndarray one reset root static static_assert static_print "
    "stop_grad zero",
    "lang.kernel_impl": "data_oriented func kernel pyfunc real_func",
    "lang.matrix": "MatrixNdarray VectorNdarray",
    "lang.mesh": "Mesh MeshInstance",
    "lang.misc": "assume_in_range block_local cache_read_only cpu cuda global_thread_idx gpu i ij ijk ijkl init j k l "
    "loop_config no_activate reset",
    "lang.ops": "clz frexp popcnt",
    "lang.runtime_ops": "sync",
    "lang.snode": "activate append deactivate get_addr is_active length rescale_index",
    "linalg.matrixfree_cg": "LinearOperator MatrixFreeBICGSTAB MatrixFreeCG",
    "linalg.sparse_cg": "SparseCG",
    "linalg.sparse_matrix": "SparseMatrix SparseMatrixBuilder",
    "linalg.sparse_solver": "SparseSolver",
    "math._complex": "cconj cdiv cexp cinv clog cmul cpow csqrt",
    "math.mathimpl": "*",
    "profiler.kernel_profiler": "clear_kernel_profiler_info get_kernel_profiler_total_time print_kernel_profiler_info "
    "query_kernel_profiler_info set_kernel_profiler_toolkit",
    "profiler.memory_profiler": "print_memory_profiler_info",
    "profiler.scoped_profiler": "clear_scoped_profiler_info print_scoped_profiler_info",
    "tools.image": "imread imresize imshow imwrite",
    "tools.np2ply": "PLYWriter",
    "tools.video": "VideoManager",
    "tools.vtk": "write_vtk",
}
# Taichi has modules at these paths. Here each is an attribute, which may be absent: then only its use is an error.
_ATTRIBUTES = {"simt": "simt"} | {
    f"lang.{path}": path for path in ("simt", "simt.block", "simt.grid", "simt.subgroup", "simt.warp")
}


def load(name: str) -> Any:
    module = importlib.import_module(f"{_ROOT}.{LATE[name]}")
    return module if LATE[name] == name else getattr(module, name)


def _offer(path: str, names: str) -> None:
    path, root = f"{_ROOT}.{path}", sys.modules[_ROOT]
    above, _, last = path.rpartition(".")
    parent = sys.modules[above]
    words = parent.__all__ if names == "*" else names.split()
    if (module := sys.modules.get(path)) is None:
        module = sys.modules[path] = ModuleType(path)
        vars(module).update(__spec__=ModuleSpec(path, None), __all__=words)
        setattr(parent, last, module)
    homes = [vars(root), vars(root.math)] if parent is root.lang else [vars(parent), vars(root)]
    vars(module).update({word: (homes[0] if word in homes[0] else homes[1])[word] for word in words})


def offer_within(namespace: str) -> None:
    """A namespace that is loaded late calls this itself."""
    for path, names in _PATHS.items():
        if f"{_ROOT}.{path}".startswith(f"{namespace}."):
            _offer(path, names)


def offer_all() -> None:
    """The paths of all that `import ti_runtime` loads."""
    for path, names in _PATHS.items():
        if path.partition(".")[0] not in LATE:
            _offer(path, names)
    for path, attributes in _ATTRIBUTES.items():
        found: Any = sys.modules[_ROOT]
        for attribute in attributes.split("."):
            found = getattr(found, attribute, None)
        if found is not None:
            sys.modules.setdefault(f"{_ROOT}.{path}", found)
