"""`ti.profiler`: time by kernel. It needs `ti.init(kernel_profiler=True)`."""

import warnings

from ti_runtime.runtime import program
from ti_runtime.runtime.profiler import KernelTime, Profile
from ti_runtime.runtime.view import View

__all__ = [
    "clear_kernel_profiler_info",
    "clear_scoped_profiler_info",
    "get_kernel_profiler_total_time",
    "print_kernel_profiler_info",
    "print_memory_profiler_info",
    "print_scoped_profiler_info",
    "query_kernel_profiler_info",
    "set_kernel_profiler_toolkit",
]


def _profile() -> Profile:
    if (profile := program.current().profile) is None:
        warnings.warn("The profiler is off: start the program with ti.init(kernel_profiler=True)", stacklevel=3)
    return profile or Profile()


def print_kernel_profiler_info(mode: str = "count") -> None:
    """Prints a row for each kernel, the slowest first. Taichi's `mode` is accepted; both modes print this table."""
    if mode not in ("count", "trace"):
        raise ValueError(f"Arg `mode` must be of type 'str', and has the value 'count' or 'trace'. Got {mode!r}.")
    print(_profile().table())


def query_kernel_profiler_info(name: str) -> KernelTime:
    """The `counter`, and `min`, `max` and `avg` in milliseconds, of the tasks that hold code of the named kernel."""
    return _profile().of(name)


def get_kernel_profiler_total_time() -> float:
    """In seconds."""
    return _profile().total / 1e3


def clear_kernel_profiler_info() -> None:
    _profile().rows.clear()


def set_kernel_profiler_toolkit(toolkit_name: str = "default") -> bool:
    """Whether the toolkit was changed. It never is, as there is only one."""
    if toolkit_name != "default":
        warnings.warn(f"There is no profiler toolkit {toolkit_name!r}: kernels are timed as before", stacklevel=2)
    return False


def print_memory_profiler_info() -> None:
    """Prints the bytes that the program's ndarrays and fields take, the largest first."""
    with (owner := program.current()).lock:
        views = [each for each in owner.resources if isinstance(each, View) and each.handle is None]
    buffers = {id(view.base): view for view in sorted(views, key=lambda view: view.size)}  # fields may share one
    for view in sorted(buffers.values(), key=lambda view: -view.base.size):
        print(f"{view.base.size:>15,}  {view.name or 'ndarray'} {view.dtype} {view.shape + view.element_shape}")
    print(f"{sum(view.base.size for view in buffers.values()):>15,}  bytes in all")


def print_scoped_profiler_info() -> None:
    """Taichi times the parts of its own compiler with this. Here it only says that there is no such profile."""
    print("There is no scoped profile: see ti.profiler.print_kernel_profiler_info().")


def clear_scoped_profiler_info() -> None:
    """Accepted, and without effect."""
