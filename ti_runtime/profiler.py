"""`ti.profiler`: time by kernel. It needs `ti.init(kernel_profiler=True)`."""

from ti_runtime.errors import TaichiRuntimeError
from ti_runtime.runtime import program
from ti_runtime.runtime.profiler import KernelTime, Profile

__all__ = [
    "clear_kernel_profiler_info",
    "get_kernel_profiler_total_time",
    "print_kernel_profiler_info",
    "query_kernel_profiler_info",
]


def _profile() -> Profile:
    if (profile := program.current().profile) is None:
        raise TaichiRuntimeError("The profiler is off: start the program with ti.init(kernel_profiler=True)")
    return profile


def print_kernel_profiler_info(mode: str = "count") -> None:
    """Prints a row for each kernel, the slowest first. Taichi's `mode` is accepted; every mode prints this table."""
    print(_profile().table())


def query_kernel_profiler_info(name: str) -> KernelTime:
    """The `counter`, and `min`, `max` and `avg` in milliseconds, of the tasks that hold code of the named kernel."""
    return _profile().of(name)


def get_kernel_profiler_total_time() -> float:
    """In seconds."""
    return _profile().total / 1e3


def clear_kernel_profiler_info() -> None:
    _profile().rows.clear()
