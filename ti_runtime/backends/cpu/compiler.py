"""Makes shared libraries of C++, with the clang that the `ziglang` package holds or the compiler that TI_CXX names."""

import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ti_runtime.backends.cache import DiskCache, default_folder
from ti_runtime.base.errors import TaichiCompilationError
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cpu, Dialect

_LONGEST_VECTORISED = 6000  # lines
_INEXACT = "sin", "cos", "tan", "asin", "acos", "tanh", "exp", "log", "pow", "atan2"
_X86 = platform.machine().lower() in ("x86_64", "amd64")


@dataclass(frozen=True)
class _Toolchain:
    command: tuple[str, ...]
    identity: str
    libraries: tuple[str, ...] = ("-lm",)
    level_prefix: tuple[str, ...] = ()
    # The instructions that gather and scatter are slower than plain loads on many processors, and never much faster.
    no_gathers: tuple[str, ...] = ()
    hyphen: str = "-"  # as it is written in the name of a processor


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


def _zig() -> _Toolchain:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise TaichiCompilationError(
            "Kernels for the CPU are compiled by the package ziglang, which is not installed. "
            "Run `pip install ziglang`, or name another C++ compiler in TI_CXX."
        )
    zig = str(Path(spec.origin).with_name("zig"))
    # Kernels need nothing of zig's run-time library, which it would take seconds to build on each new machine.
    command = zig, "cc", "-g0", "-fno-sanitize=all", "-fomit-frame-pointer", "-rtlib=none"
    # The level goes past zig to clang. Zig reads -O3 as -O2, and at -O0 it builds a sanitizer's library.
    features = "+prefer-no-gather", "+prefer-no-scatter"
    no_gathers = tuple(word for each in features for word in ("-Xclang", "-target-feature", "-Xclang", each))
    return _Toolchain(command, _stamp(zig), level_prefix=("-O2", "-Xclang"), no_gathers=no_gathers, hyphen="_")


@cache
def _is_clang(command: tuple[str, ...]) -> bool:
    macros = subprocess.run([*command, "-dM", "-E", "-x", "c++", "-"], input=b"", capture_output=True).stdout
    return b"__clang__" in macros


def _named(name: str) -> _Toolchain:
    program, *arguments = shlex.split(name)
    if (path := shutil.which(program)) is None:
        raise TaichiCompilationError(f"TI_CXX names the C++ compiler {name!r}, which is not installed.")
    command = path, *arguments
    if not _is_clang(command):  # the vectorisers of g++ 11 to 15 get some sums, conditional loads and shuffles wrong
        command += ("-fno-tree-loop-vectorize", "-fno-tree-slp-vectorize")
    # Kernels need nothing of the C++ library, and linking to it takes longer than compiling one.
    libraries = ("-nodefaultlibs", "-lm", "-lpthread", "-lc", "-lgcc") if sys.platform == "linux" else ("-lm",)
    return _Toolchain(command, _stamp(path), libraries)


def _toolchain() -> _Toolchain:
    name = os.environ.get("TI_CXX", "").strip()
    return _zig() if name in ("", "ziglang") else _named(name)


@cache
def _processor() -> str:
    """What `-march=native` stands for: machines that share a home folder share the cache."""
    try:
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        return platform.processor() + platform.node()
    return "\n".join(line for line in first.splitlines() if line.startswith(("model", "flags", "Features", "CPU ")))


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
        flags.append("-fno-finite-loops")  # or a loop that never ends may be left out, and the run seem to succeed
        if sys.platform == "linux":
            flags.append("-fstack-clash-protection")  # so that a large frame cannot leap over the end of the stack
        if not options.portable:
            flags += ["-march=native", "-mprefer-vector-width=512"] if _X86 else ["-mcpu=native"]
        elif _X86:  # Unless it is told a processor, zig compiles for this one.
            processor = f"x86-64-v{options.x86_level}".removesuffix("-v1").replace("-", _toolchain().hyphen)
            flags += [f"-march={processor}", "-mprefer-vector-width=512"]
            flags += ["-DTI_FMA_AT_RUN_TIME"] * (options.fast_math and options.x86_level < 3)
        else:
            flags.append("-mcpu=generic")
        flags += _toolchain().no_gathers if _X86 else ()
        # The IR says how each operation rounds, so the compiler may fuse, reorder and work out nothing.
        flags += ["-ffp-contract=off", "-fno-trapping-math"]
        flags += [f"-fno-builtin-{name}{suffix}" for name in _INEXACT for suffix in ("", "f")]
        return flags + ["-DTI_FAST_MATH"] * options.fast_math

    def compile(self, source: str, hastily: bool = False) -> bytes:
        toolchain = _toolchain()
        level = *toolchain.level_prefix, "-O0" if hastily else _level(source)
        command = [*toolchain.command, *level, *self._flags(), "kernels.cpp", "-o", "kernels.so", *toolchain.libraries]
        key = [source, toolchain.identity, _processor(), platform.platform(), *command]
        return self._cache.fetch(key, lambda: _run(command, source))


def _level(source: str) -> str:
    """The vectoriser's time grows with the square of a function's length."""
    return "-O3" if all(function.count("\n") < _LONGEST_VECTORISED for function in source.split("\n}\n")) else "-O1"


def _zig_caches(scratch: str) -> dict[str, str]:
    """Zig would keep every object file for ever. Only its stubs of the C library are worth keeping, if they can be."""
    lasting = default_folder() / "zig"
    with suppress(OSError):
        lasting.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        lasting.mkdir(exist_ok=True)
    shared = str(lasting) if os.access(lasting, os.W_OK) else scratch
    return {"ZIG_LOCAL_CACHE_DIR": scratch, "ZIG_GLOBAL_CACHE_DIR": shared}


def _run(command: list[str], source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="ti-runtime-") as folder:
        Path(folder, "kernels.cpp").write_text(source)
        settings = os.environ | _zig_caches(folder)
        done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise TaichiCompilationError(f"The C++ compiler failed: {shlex.join(command)}\n{done.stderr[:4000]}")
        return Path(folder, "kernels.so").read_bytes()
