"""The machines that a module is compiled for, and the caps that say so."""

import platform
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ti_runtime.backends.cpu.compiler import HostCompiler
from ti_runtime.backends.protocol import Compiler
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.program import Program, cache_of, options_of

COMPUTE_CAPABILITY = "cuda_compute_capability"
_GLIBC = "glibc_version"
_OLDEST_GPU = 70
_ANY_THREADS = 256  # code for one thread would have no atomics
_PTX_VERSION = re.compile(rb"^\.version (\d+)\.(\d+)$", re.MULTILINE)


class DeviceCapability:
    """Taichi's caps, which are all for SPIR-V. A module accepts them and has no use for them."""

    spirv_version_1_3, spirv_version_1_4, spirv_version_1_5 = (f"spirv_version={1 << 16 | n << 8}" for n in (3, 4, 5))


for _feature in """
    atomic_float atomic_float16 atomic_float16_add atomic_float16_minmax atomic_float64 atomic_float64_add
    atomic_float64_minmax atomic_float_add atomic_float_minmax atomic_int64 float16 float64 int16 int64 int8
    no_integer_wrap_decoration non_semantic_info physical_storage_buffer subgroup_arithmetic subgroup_ballot
    subgroup_basic subgroup_vote variable_ptr
    """.split():  # noqa: SIM905
    setattr(DeviceCapability, f"spirv_has_{_feature}", f"spirv_has_{_feature}")


def name_of(arch: Arch) -> str:
    return "cpu" if arch is Arch.cpu else arch.name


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


def compiler_for(owner: Program, arch: Arch, caps: Sequence[str]) -> Compiler:
    """It takes its other options from the program."""
    options = replace(options_of(owner.config), portable=True, threads=_ANY_THREADS)
    capability = _compute_capability(arch, caps)
    if arch is Arch.cpu:
        return HostCompiler(options, cache_of(owner.config))
    try:
        from ti_runtime.backends.cuda.compiler import CudaCompiler, known_capabilities

        known = known_capabilities()
    except (ImportError, OSError, RuntimeError) as error:
        raise TaichiRuntimeError(
            f"A module for CUDA needs NVRTC, though no GPU: install the extra cuda12 or cuda13 ({error})"
        ) from None
    if capability is None:
        capability = min(each for each in known if each >= _OLDEST_GPU)
    elif capability not in known:
        raise TaichiRuntimeError(f"NVRTC has no compute capability {capability}, only {', '.join(map(str, known))}")
    return CudaCompiler(replace(options, compute_capability=capability), cache_of(owner.config))


def required_caps(compiler: Compiler, images: Iterable[bytes]) -> dict[str, int]:
    if capability := compiler.dialect.options.compute_capability:
        # Code that came from another module may ask for more.
        targets = [int(number) for image in images for number in re.findall(rb"\n\.target sm_(\d+)", image)]
        return {COMPUTE_CAPABILITY: max([capability, *targets])}
    versions = [200 + int(minor) for image in images for minor in re.findall(rb"\0GLIBC_2\.(\d+)", image)]
    return _host() | ({_GLIBC: max(versions)} if versions else {})


def _present_caps(owner: Program) -> dict[str, int]:
    if owner.config.arch is Arch.cuda:
        return {COMPUTE_CAPABILITY: owner.backend.compiler.dialect.options.compute_capability}
    library, version = platform.libc_ver()
    return _host() | ({_GLIBC: 200 + int(version.split(".")[1])} if library == "glibc" else {})


def check(owner: Program, path: Path, arch: str, caps: Mapping[str, int]) -> None:
    if arch != (running := name_of(owner.config.arch)):
        raise TaichiRuntimeError(
            f"The module {path} was compiled for arch {arch}, but the program runs on {running}. "
            f"Run it on {arch}, or build it again for {running}."
        )
    present = _present_caps(owner)
    if missing := [f"{name}={level}" for name, level in caps.items() if present.get(name, 0) < level]:
        has = ", ".join(f"{name}={level}" for name, level in present.items())
        raise TaichiRuntimeError(
            f"The module {path} requires the caps {', '.join(missing)}, but this machine has {has}."
        )


def within_driver(image: bytes, driver_version: int) -> bytes:
    """NVRTC stamps PTX with its own version, which an older driver refuses unread, so this lowers the stamp.

    The driver still refuses any instruction that it does not know. CUDA 12.4 reads PTX 8.4, but 12.6 only 8.5.
    """
    readable = driver_version // 1000 - 4, max(0, driver_version % 1000 // 10 - 1)
    return _PTX_VERSION.sub(lambda old: b".version %d.%d" % min(readable, (int(old[1]), int(old[2]))), image, 1)


def adapted(owner: Program, image: bytes) -> bytes:
    backend: Any = owner.backend
    return within_driver(image, backend.device.driver_version) if owner.config.arch is Arch.cuda else image
