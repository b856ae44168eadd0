"""Finds a C++ compiler and makes shared libraries with it."""

import ctypes
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ti_runtime.backends.cache import DiskCache
from ti_runtime.backends.cpu import gcc_review
from ti_runtime.base.errors import TaichiCompilationError
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cpu, Dialect

_LONGEST_VECTORISED = 6000  # lines
_X86 = platform.machine().lower() in ("x86_64", "amd64")


@dataclass(frozen=True)
class _Toolchain:
    command: tuple[str, ...]
    identity: str
    libraries: tuple[str, ...] = ("-lm",)
    is_zig: bool = False


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


def _zig() -> _Toolchain | None:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        return None
    command = sys.executable, "-m", "ziglang", "cc", "-g0", "-fno-sanitize=all"
    return _Toolchain(command, _stamp(spec.origin), is_zig=True)


def _system(command: list[str]) -> _Toolchain | None:
    if (path := shutil.which(command[0])) is None:
        return None
    # Kernels need nothing of the C++ library, and linking to it takes longer than compiling one.
    libraries = ("-nodefaultlibs", "-lm", "-lpthread", "-lc", "-lgcc") if sys.platform == "linux" else ("-lm",)
    return _Toolchain((path, *command[1:]), _stamp(path), libraries)


def _toolchain() -> _Toolchain:
    if chosen := os.environ.get("TI_CXX", "").strip():
        found = _zig() if chosen == "ziglang" else _system(shlex.split(chosen))
        if found is None:
            raise TaichiCompilationError(f"TI_CXX names the C++ compiler {chosen!r}, which is not installed.")
        return found
    if found := _system(["g++"]) or _system(["clang++"]) or _system(["c++"]) or _zig():
        return found
    raise TaichiCompilationError(
        "Kernels for the CPU need a C++ compiler, and none was found. "
        "Install g++ or clang++, or run `pip install ziglang`, or name one in TI_CXX."
    )


@cache
def _processor() -> str:
    """What `-march=native` stands for: machines that share a home folder share the cache."""
    try:
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        return platform.processor() + platform.node()
    return "\n".join(line for line in first.splitlines() if line.startswith(("model", "flags", "Features", "CPU ")))


@cache
def _has_vector_libm() -> bool:
    try:
        return _X86 and hasattr(ctypes.CDLL("libmvec.so.1"), "_ZGVbN4v_tanhf")
    except OSError:
        return False


def processor_name() -> str:
    names = [line.split(":", 1)[1].strip() for line in _processor().splitlines() if line.startswith("model name")]
    return names[0] if names else platform.machine()


class HostCompiler:
    def __init__(self, options: Options, disk_cache: DiskCache) -> None:
        self.dialect: Dialect = Cpu(options)
        self._cache = disk_cache

    def _flags(self) -> list[str]:
        options = self.dialect.options
        flags = ["-std=c++17", "-fPIC", "-shared", "-s", "-w", "-fno-exceptions", "-fno-rtti"]
        flags += ["-fno-strict-aliasing", "-fno-math-errno"]
        if sys.platform == "linux":
            flags.append("-fstack-clash-protection")  # so that a large frame cannot leap over the end of the stack
        if not options.portable:
            flags += ["-march=native", "-mprefer-vector-width=512"] if _X86 else ["-mcpu=native"]
        # Never -ffast-math: it assumes away NaN and infinity, and linking with it flushes the process's denormals.
        fast = ["-ffp-contract=fast", "-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"]
        return flags + (fast if options.fast_math else ["-ffp-contract=off"])

    def compile(self, source: str, hastily: bool = False) -> bytes:
        toolchain = _toolchain()
        command = [*toolchain.command, "-O0" if hastily else _level(source), *self._flags()]
        libraries, options = toolchain.libraries, self.dialect.options
        if options.fast_math and not options.portable and "-nodefaultlibs" in libraries and _has_vector_libm():
            command, libraries = [*command, "-DTI_VECTOR_LIBM"], ("-lmvec", *libraries)
        key = [source, toolchain.identity, _processor(), platform.platform(), *command, *libraries]
        return self._cache.fetch(key, lambda: _build(toolchain, command, libraries, source))


def _level(source: str) -> str:
    """The vectoriser's time grows with the square of a function's length."""
    return "-O3" if all(function.count("\n") < _LONGEST_VECTORISED for function in source.split("\n}\n")) else "-O1"


def _build(toolchain: _Toolchain, command: list[str], libraries: tuple[str, ...], source: str) -> bytes:
    if "-O3" in command and not toolchain.is_zig and (gcc := gcc_review.identify(tuple(command))):
        return gcc_review.reviewed(gcc, lambda flags, text: _run(command + flags, libraries, text), source)
    return _run(command, libraries, source)[0]


def _run(command: list[str], libraries: tuple[str, ...], source: str) -> tuple[bytes, dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="ti-runtime-") as folder:
        Path(folder, "kernels.cpp").write_text(source)
        full = [*command, "kernels.cpp", "-o", "kernels.so", *libraries]
        english = os.environ | {"LC_ALL": "C"}
        done = subprocess.run(full, cwd=folder, env=english, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise TaichiCompilationError(f"The C++ compiler failed: {shlex.join(full)}\n{done.stderr[:4000]}")
        reports = {path.name: path.read_text(errors="replace") for path in Path(folder).glob("*.txt")}
        return Path(folder, "kernels.so").read_bytes(), reports
