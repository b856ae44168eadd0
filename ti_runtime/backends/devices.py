"""The one place that knows which back ends there are. Each is named by its arch: "cpu" or "cuda".

Whatever loads CuPy or NVRTC is imported only when it is asked for.
"""

import ctypes
from dataclasses import dataclass, replace

from ti_runtime.backends.cache import DiskCache
from ti_runtime.backends.cpu.backend import MOST_THREADS, CpuBackend, usable_cores
from ti_runtime.backends.cpu.compiler import HostCompiler
from ti_runtime.backends.cpu.library import HostLibrary
from ti_runtime.backends.cpu.limits import usable_memory
from ti_runtime.backends.cpu.pool import DRIVER_SOURCE, load_library
from ti_runtime.backends.cuda import ordinal_of_uuid
from ti_runtime.backends.cuda import why_unavailable as why_no_cuda
from ti_runtime.backends.protocol import ArrayLibrary, Backend, Compiler, GpuExchange
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.options import Options

__all__ = [
    "MOST_THREADS",
    "Target",
    "gpu_exchange",
    "host_arrays",
    "host_library",
    "portable_target",
    "start",
    "usable_cores",
    "usable_memory",
    "use_gpu",
    "why_no_cuda",
]

_OLDEST_GPU = 70


def start(arch: str, options: Options, disk_cache: DiskCache, stack_bytes: int) -> Backend:
    if arch == "cpu":
        return CpuBackend(options, disk_cache)
    from ti_runtime.backends.cuda.backend import CudaBackend

    return CudaBackend(options, disk_cache, stack_bytes)


def host_library(source: str, disk_cache: DiskCache) -> ctypes.CDLL:
    """Compiles C++ that is no kernel, and loads it into this process."""
    return load_library(HostCompiler(Options(), disk_cache).compile(source))


def use_gpu(gpu: int | str) -> None:
    """The programs that this thread starts use the GPU with this ordinal or UUID. No other GPU gets a context."""
    from ti_runtime.backends.cuda.device import make_current

    make_current(gpu if isinstance(gpu, int) else ordinal_of_uuid(gpu))


def gpu_exchange() -> GpuExchange:
    """It belongs to no back end, as a program on the CPU may be given an array that is on a GPU."""
    try:
        from ti_runtime.backends.cuda import exchange
    except ImportError as error:
        raise ValueError(f"An array on a GPU needs CuPy: {error}") from None
    return exchange


@dataclass(frozen=True)
class Target:
    """How to compile for other machines."""

    compiler: Compiler
    driver_source: str | None = None  # of native code that must travel with the kernels; see `Backend.offer_driver`


def portable_target(
    arch: str, options: Options, disk_cache: DiskCache, compute_capability: int | None, threads: int = MOST_THREADS
) -> Target:
    """The device need not be present. Without a `compute_capability`, CUDA code is for the oldest GPU that serves."""
    options = replace(options, portable=True, threads=threads)  # the most; code for one thread has no atomics
    if arch == "cpu":
        return Target(HostCompiler(options, disk_cache), DRIVER_SOURCE)
    try:
        from ti_runtime.backends.cuda.compiler import CudaCompiler, known_capabilities

        known = known_capabilities()
    except (ImportError, OSError, RuntimeError) as error:
        raise TaichiRuntimeError(
            f"A module for CUDA needs NVRTC, though no GPU: install the extra cuda12 or cuda13 ({error})"
        ) from None
    if compute_capability is None:
        compute_capability = min(each for each in known if each >= _OLDEST_GPU)
    elif compute_capability not in known:
        raise TaichiRuntimeError(
            f"NVRTC has no compute capability {compute_capability}, only {', '.join(map(str, known))}"
        )
    return Target(CudaCompiler(replace(options, compute_capability=compute_capability), disk_cache))


def host_arrays() -> ArrayLibrary:
    """For what the host works out, whichever back end has started."""
    return HostLibrary(threads=1)
