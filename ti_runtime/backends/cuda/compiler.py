"""Compiles CUDA C++ with NVRTC. This needs no GPU."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import nvrtc

from ti_runtime.backends.cache import DiskCache
from ti_runtime.backends.cuda import INSTALL_CUDA_12
from ti_runtime.base.errors import TaichiCompilationError, TaichiRuntimeError
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cuda, Dialect
from ti_runtime.compiler.emit.handwritten import HANDWRITTEN

_MOST_THREADS = 8  # Each has a compiler of its own in memory.


def _call(function: Callable[..., Any], *args: Any) -> Any:
    """Calls NVRTC, and returns what it gives besides its status."""
    status, *results = function(*args)
    if status:
        raise TaichiCompilationError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else tuple(results)


def known_capabilities() -> list[int]:
    try:
        return list(_call(nvrtc.nvrtcGetSupportedArchs))
    except RuntimeError as error:  # cuda-bindings looks for the library at the first call.
        raise TaichiRuntimeError(
            f"NVRTC, which the extras cuda12 and cuda13 install, cannot be loaded: {error}"
        ) from None


class CudaCompiler:
    """Makes machine code for `options.compute_capability`; if portable or too new for NVRTC, PTX."""

    def __init__(self, options: Options, disk_cache: DiskCache) -> None:
        self.dialect: Dialect = Cuda(options)
        self._cache = disk_cache
        self.sources_at_once = min(options.threads, _MOST_THREADS)

    def _capability(self) -> int:
        """The newest that NVRTC knows and the device runs."""
        known, wanted = known_capabilities(), self.dialect.options.compute_capability
        if min(known) > wanted:
            major, minor = _call(nvrtc.nvrtcVersion)
            raise TaichiCompilationError(
                f"NVRTC {major}.{minor} compiles for sm_{min(known)} and up, not for "
                f"sm_{wanted}. CUDA 12 supports GPUs from sm_50 on: {INSTALL_CUDA_12}."
            )
        return max(arch for arch in known if arch <= wanted)

    def require_working(self) -> None:
        self._capability()

    def compile(self, source: str) -> bytes:
        options, capability, version = self.dialect.options, self._capability(), _call(nvrtc.nvrtcVersion)
        native = not options.portable and capability == options.compute_capability
        flags = ["--std=c++17", f"--gpu-architecture={'sm' if native else 'compute'}_{capability}", "-w"]
        flags.append("--device-as-default-execution-space")  # for the lambdas that recursion becomes
        flags += ["-DTI_FAST_MATH", "--prec-div=false", "--prec-sqrt=false"] if options.fast_math else []
        # In generated code the IR says which products fuse into a sum.
        flags.append(f"--fmad={'true' if options.fast_math and source.startswith(HANDWRITTEN) else 'false'}")
        if version >= (12, 4):
            flags.append("--minimal")  # leaves out built-in headers that take longer to read than a kernel to compile
        return self._cache.fetch([source, str(version), *flags], lambda: _run(source, flags, native))


def _run(source: str, flags: list[str], native: bool) -> bytes:
    program = _call(nvrtc.nvrtcCreateProgram, source.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status:
            log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0")
            raise TaichiCompilationError(f"NVRTC failed:\n{log.decode(errors='replace')[:4000] or status.name}")
        if native:
            return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return _output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, get_size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
    """Text ends in a zero byte, which the driver needs in PTX."""
    buffer = bytearray(_call(get_size, program))
    _call(get, program, buffer)
    return bytes(buffer)
