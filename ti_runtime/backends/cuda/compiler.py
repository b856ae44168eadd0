"""Compiles CUDA C++ with NVRTC, through CuPy. This needs no GPU."""

from cupy_backends.cuda.libs import nvrtc

from ti_runtime.backends.cache import DiskCache
from ti_runtime.codegen.dialects import Cuda, Dialect
from ti_runtime.errors import TaichiCompilationError
from ti_runtime.options import Options


def known_capabilities() -> list[int]:
    return list(nvrtc.getSupportedArchs())


class CudaCompiler:
    """Makes machine code for `options.compute_capability`; if portable, or if NVRTC does not know that GPU, PTX."""

    def __init__(self, options: Options, disk_cache: DiskCache) -> None:
        self.dialect: Dialect = Cuda(options)
        self._cache = disk_cache

    def compile(self, source: str, hastily: bool = False) -> bytes:
        options, version, known = self.dialect.options, nvrtc.getVersion(), known_capabilities()
        usable = [arch for arch in known if arch <= options.compute_capability]
        if not usable:
            raise TaichiCompilationError(
                f"NVRTC {version[0]}.{version[1]} compiles for sm_{min(known)} and up, not for "
                f"sm_{options.compute_capability}. The extra cuda12 supports older GPUs than cuda13."
            )
        native = not options.portable and max(usable) == options.compute_capability
        flags = ["--std=c++17", f"--gpu-architecture={'sm' if native else 'compute'}_{max(usable)}", "-w"]
        flags.append("--device-as-default-execution-space")  # for the lambdas that recursion becomes
        flags += ["-DTI_FAST_MATH", "--prec-div=false", "--prec-sqrt=false"] if options.fast_math else ["--fmad=false"]
        if version >= (12, 4):
            flags.append("--minimal")  # leaves out built-in headers that take longer to read than a kernel to compile
        if hastily and version >= (12, 9):
            flags.append("--Ofast-compile=max")
        return self._cache.fetch([source, str(version), *flags], lambda: _run(source, flags, native))


def _run(source: str, flags: list[str], native: bool) -> bytes:
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, flags)
        return bytes(nvrtc.getCUBIN(program) if native else nvrtc.getPTX(program)) + b"\0"
    except nvrtc.NVRTCError:
        raise TaichiCompilationError(f"NVRTC failed:\n{nvrtc.getProgramLog(program)[:4000]}") from None
    finally:
        nvrtc.destroyProgram(program)
