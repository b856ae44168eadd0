"""The machines that a module is compiled for, and the caps that say so."""

import platform
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ti_runtime.backends import devices
from ti_runtime.backends.protocol import Compiler
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.program import Program, cache_of, name_of, options_of

COMPUTE_CAPABILITY = "cuda_compute_capability"
X86_LEVEL = "x86_64_level"
_GLIBC = "glibc_version"
_X86_FEATURES = {  # what each level adds, as /proc/cpuinfo names it
    2: "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    3: "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    4: "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_OPTIMISED_LEVELS = 4, 3
_THREAD_COUNTS = 4, 16, 64  # scatters and tiles are laid out for a number of threads, and are slower with far fewer
_EARLY_STARTS = 90  # the compute capability from which tasks start early, and generated code is any different


def _host() -> dict[str, int]:
    return {f"cpu_{platform.machine().lower()}": 1, f"os_{sys.platform}": 1}


def _compute_capability(arch: Arch, caps: Sequence[str]) -> int | None:
    chosen = None
    for cap in caps:
        if arch is Arch.cuda and (match := re.fullmatch(rf"{COMPUTE_CAPABILITY}=(\d+)", str(cap))):
            chosen = int(match[1])
        elif not str(cap).startswith("spirv_"):  # Taichi's caps mean nothing here
            known = f"The only one is '{COMPUTE_CAPABILITY}=N', for CUDA."
            raise TaichiRuntimeError(
                f"{cap!r} is not a cap of a module for {name_of(arch)}: unexpected device capability name. {known}"
            )
    return chosen


def target_for(owner: Program, arch: Arch, caps: Sequence[str]) -> devices.Target:
    """It takes its other options from the program."""
    config = owner.config
    return devices.portable_target(name_of(arch), options_of(config), cache_of(config), _compute_capability(arch, caps))


@dataclass(frozen=True)
class Machine:
    """A kind of machine that optimised code is compiled for. It has these caps, besides those of the module."""

    caps: dict[str, int]
    compilers: Sequence[Compiler]  # for more and more threads


def machines_for(owner: Program, arch: Arch, general: Compiler) -> list[Machine]:
    """The best first. `general` compiles the module's general code."""
    options, disk_cache = general.dialect.options, cache_of(owner.config)
    if arch is Arch.cuda:
        if options.compute_capability >= _EARLY_STARTS:
            return [Machine({}, [general])]
        newer = devices.portable_target(name_of(arch), options, disk_cache, _EARLY_STARTS)
        return [Machine({COMPUTE_CAPABILITY: _EARLY_STARTS}, [newer.compiler]), Machine({}, [general])]
    counts = sorted({owner.config.cpu_max_num_threads, *_THREAD_COUNTS, options.threads})

    def compilers(level: int) -> list[Compiler]:
        leveled = replace(options, x86_level=level)
        return [devices.portable_target(name_of(arch), leveled, disk_cache, None, count).compiler for count in counts]

    if "cpu_x86_64" not in _host():
        return [Machine({}, compilers(options.x86_level))]
    return [Machine({X86_LEVEL: level}, compilers(level)) for level in _OPTIMISED_LEVELS]


def required_caps(compiler: Compiler, images: Iterable[bytes]) -> dict[str, int]:
    if capability := compiler.dialect.options.compute_capability:
        # Code that came from another module may ask for more.
        targets = [int(number) for image in images for number in re.findall(rb"\n\.target sm_(\d+)", image)]
        return {COMPUTE_CAPABILITY: max([capability, *targets])}
    versions = [200 + int(minor) for image in images for minor in re.findall(rb"\0GLIBC_2\.(\d+)", image)]
    return _host() | ({_GLIBC: max(versions)} if versions else {})


@cache
def _x86_level() -> int:
    """Linux lists only the features that it supports too. Elsewhere none are assumed."""
    info = Path("/proc/cpuinfo")
    listed = re.search(r"^flags\s*:(.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    present = set(listed[1].split() if listed else ())
    lacking = (level for level, features in _X86_FEATURES.items() if not present.issuperset(features.split()))
    return min(lacking, default=max(_X86_FEATURES) + 1) - 1


def present_caps(owner: Program) -> dict[str, int]:
    if owner.config.arch is Arch.cuda:
        return {COMPUTE_CAPABILITY: owner.backend.compiler.dialect.options.compute_capability}
    library, version = platform.libc_ver()
    caps = _host() | ({_GLIBC: 200 + int(version.split(".")[1])} if library == "glibc" else {})
    return caps | ({X86_LEVEL: _x86_level()} if "cpu_x86_64" in caps else {})


def missing_caps(caps: Mapping[str, int], present: Mapping[str, int]) -> list[str]:
    return [f"{name}={level}" for name, level in caps.items() if present.get(name, 0) < level]


def check(owner: Program, path: Path, arch: str, caps: Mapping[str, int]) -> None:
    if arch != (running := name_of(owner.config.arch)):
        raise TaichiRuntimeError(
            f"The module {path} was compiled for arch {arch}, but the program runs on {running}. "
            f"Run it on {arch}, or build it again for {running}."
        )
    present = present_caps(owner)
    if missing := missing_caps(caps, present):
        has = ", ".join(f"{name}={level}" for name, level in present.items())
        raise TaichiRuntimeError(
            f"The module {path} requires the caps {', '.join(missing)}, but this machine has {has}."
        )
