"""Makes shared libraries of C++, with the clang that the `ziglang` package holds or the compiler that TI_CXX names."""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ti_runtime.backends.cache import DiskCache, default_folder
from ti_runtime.backends.cpu.limits import allowed_cores
from ti_runtime.base.errors import TaichiCompilationError
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cpu, Dialect

_LONGEST_VECTORISED = 6000  # lines
_LINES_FOR_A_CORE = 100  # of tasks; fewer are compiled in the time that it takes to read the prelude
_INEXACT = "sin", "cos", "tan", "asin", "acos", "tanh", "exp", "log", "pow", "atan2"
_X86 = platform.machine().lower() in ("x86_64", "amd64")


@dataclass(frozen=True)
class _Toolchain:
    command: tuple[str, ...]
    identity: str
    libraries: tuple[str, ...] = ("-lm",)
    level_prefix: tuple[str, ...] = ()
    hyphen: str = "-"  # as it is written in the name of a processor
    linker: tuple[str, ...] = ()  # if the command does not link


_tried_out: set[_Toolchain] = set()


def _stamp(path: str) -> str:
    status = os.stat(path)
    return f"{os.path.realpath(path)} {status.st_size} {status.st_mtime_ns}"


@cache
def _c_libraries() -> tuple[str, ...]:
    """The files of those that this process has loaded."""
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    return tuple(sorted(set(re.findall(r" (/.*/lib[cm](?:-[\d.]+)?\.so[\d.]*)$", maps, re.MULTILINE))))


def _zig(needs_headers: bool) -> _Toolchain:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise TaichiCompilationError(
            "Kernels for the CPU are compiled by the package ziglang, which is not installed. "
            "Run `pip install ziglang`, or name another C++ compiler in TI_CXX."
        )
    zig = str(Path(spec.origin).with_name("zig"))
    if not needs_headers and _X86 and sys.platform == "linux" and len(_c_libraries()) == 2:
        # `zig cc` takes as long to look for a C library as its clang takes to compile a small kernel.
        # The instructions that gather and scatter are slower than plain loads on many processors.
        clang = zig, "clang", "--no-default-config", "-nostdinc", "-mno-gather", "-mno-scatter"
        linker = zig, "ld.lld", "-shared", "-s", "-znow", "--eh-frame-hdr", "--as-needed"
        return _Toolchain(clang, _stamp(zig), _c_libraries(), linker=linker)
    # Kernels need nothing of zig's run-time library, which it would take seconds to build on each new machine.
    command = zig, "cc", "-g0", "-fno-sanitize=all", "-fomit-frame-pointer", "-rtlib=none"
    # The level goes past zig to clang. Zig reads -O3 as -O2.
    return _Toolchain(command, _stamp(zig), level_prefix=("-O2", "-Xclang"), hyphen="_")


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


def _toolchain(needs_headers: bool) -> _Toolchain:
    name = os.environ.get("TI_CXX", "").strip()
    return _zig(needs_headers) if name in ("", "ziglang") else _named(name)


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
    sources_at_once = 1  # It divides a source among processes itself, and links their objects.

    def __init__(self, options: Options, disk_cache: DiskCache) -> None:
        self.dialect: Dialect = Cpu(options)
        self._cache = disk_cache

    def _flags(self, toolchain: _Toolchain) -> list[str]:
        options = self.dialect.options
        flags = ["-std=c++17", "-fPIC", "-w", "-fno-exceptions", "-fno-rtti"]
        flags += ["-fno-strict-aliasing", "-fno-math-errno"]
        flags.append("-fno-finite-loops")  # or a loop that never ends may be left out, and the run seem to succeed
        if sys.platform == "linux":
            flags.append("-fstack-clash-protection")  # so that a large frame cannot leap over the end of the stack
        if not options.portable:
            flags += ["-march=native", "-mprefer-vector-width=512"] if _X86 else ["-mcpu=native"]
        elif _X86:  # Unless it is told a processor, zig compiles for this one.
            processor = f"x86-64-v{options.x86_level}".removesuffix("-v1").replace("-", toolchain.hyphen)
            flags += [f"-march={processor}", "-mprefer-vector-width=512"]
            flags += ["-DTI_FMA_AT_RUN_TIME"] * (options.fast_math and options.x86_level < 3)
        else:
            flags.append("-mcpu=generic")
        # The IR says how each operation rounds, so the compiler may fuse, reorder and work out nothing.
        flags += ["-ffp-contract=off", "-fno-trapping-math"]
        flags += [f"-fno-builtin-{name}{suffix}" for name in _INEXACT for suffix in ("", "f")]
        return flags + ["-DTI_FAST_MATH"] * options.fast_math

    def require_working(self) -> None:
        if (toolchain := _toolchain(needs_headers=False)) not in _tried_out:
            self.compile("")
            _tried_out.add(toolchain)

    def compile(self, source: str) -> bytes:
        toolchain = _toolchain(needs_headers="#include" in source)
        command = [*toolchain.command, *toolchain.level_prefix, _level(source), *self._flags(toolchain)]
        key = [source, toolchain.identity, _processor(), platform.platform(), *command, *toolchain.libraries]
        return self._cache.fetch(key, lambda: _build(toolchain, command, source))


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


def _shares(source: str) -> list[str]:
    """The source once for each process that is to compile it, with some of the entry points. The rest is never used."""
    pieces = re.split(r"^(TI_ENTRY\(\w+\))$", source, flags=re.MULTILINE)
    lines = {k: pieces[k - 1].rpartition("struct alignas(8)")[2].count("\n") for k in range(1, len(pieces), 2)}
    count = max(1, min(len(lines), sum(lines.values()) // _LINES_FOR_A_CORE, allowed_cores() // 2))
    owners = {k: rank % count for rank, k in enumerate(sorted(lines, key=lines.__getitem__, reverse=True))}
    return ["".join(piece for k, piece in enumerate(pieces) if owners.get(k, share) == share) for share in range(count)]


def _run(folder: str, *commands: list[str]) -> None:
    """All at once."""
    settings, pipe = os.environ | _zig_caches(folder), subprocess.PIPE
    with ExitStack() as stack:
        started = []
        for command in commands:
            started.append(
                stack.enter_context(subprocess.Popen(command, cwd=folder, env=settings, stdout=pipe, stderr=pipe))
            )
            stack.callback(started[-1].kill)
        for command, process in zip(commands, started, strict=True):
            errors = process.communicate()[1].decode(errors="replace")
            if process.returncode:
                raise TaichiCompilationError(f"The C++ compiler failed: {shlex.join(command)}\n{errors[:4000]}")


def _build(toolchain: _Toolchain, command: list[str], source: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="ti-runtime-") as folder:
        shares = _shares(source) if toolchain.linker else [source]
        inputs = [f"kernels{k or ''}.cpp" for k in range(len(shares))]
        for name, share in zip(inputs, shares, strict=True):
            Path(folder, name).write_text(share)
        if toolchain.linker:
            _run(folder, *([*command, "-c", name, "-o", f"{name}.o"] for name in inputs))
            inputs = [f"{name}.o" for name in inputs]
        linker = toolchain.linker or (*command, "-shared", "-s")
        _run(folder, [*linker, *inputs, "-o", "kernels.so", *toolchain.libraries])
        return Path(folder, "kernels.so").read_bytes()
