"""Compiles CUDA C++ for the host, with the clang of the ziglang wheel."""

import ctypes
import os
import platform
import re
import subprocess
import tempfile
from importlib import resources
from pathlib import Path

HERE = Path(__file__).parent
_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-g0", "-w", "-fno-exceptions", "-fno-rtti", "-fno-strict-aliasing"]
_FLAGS += ["-fno-math-errno", "-fno-sanitize=all"]
_FLAGS += ["-fno-vectorize", "-fno-slp-vectorize"]  # clang 22 crashes on some of these loops for Ice Lake
_FLAGS += ["-U_FORTIFY_SOURCE"]  # it forbids a longjmp to another stack
_FLAGS += ["-march=native" if platform.machine() == "x86_64" else "-mcpu=native"]

_ENTRY = re.compile(r"__global__ void __launch_bounds__\((\d+)[^)]*\) (\w+)\(")
_VECTOR_CAST = re.compile(r"\(((?:const )?ti_vector<[^>]*>)\*\)")
_ASM = re.compile(r'\basm(?: volatile)?\("([^"]*)"([^;]*)\);')


def _as_call(asm):
    """`asm("mov.u32 %0, %%smid;" : "=r"(x));` becomes `ptx::mov_u32_smid(x);`."""
    words = re.findall(r"[a-z]\w*", asm[1])
    operands = re.findall(r'"[=+]?\w"\(([^()]*)\)', asm[2])
    if not words:  # It only hides a value from the optimiser.
        return f'asm("" : "+m"({operands[0]}));'
    return f"ptx::{'_'.join(words)}({', '.join(operands)});"


def _library(text, flags, cache, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory(prefix="ti-emulator-") as folder:
        source, binary = Path(folder, "source.cpp"), Path(folder, "binary.so")
        text = (HERE / "grid.h").read_text() + text

        def build():
            source.write_text(text)
            command = [resources.files("ziglang") / "zig", "cc", *_FLAGS, *flags, source, "-o", binary]
            environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": folder}  # or it keeps every object file for ever
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"The emulator cannot compile this. Does builtins.h lack it?\n{done.stderr}"
            return binary.read_bytes()

        binary.write_bytes(cache.fetch([text, *_FLAGS, *flags], build))
        return ctypes.CDLL(str(binary), mode)


def load_scheduler(cache):
    """Kernels find its symbols when they are loaded."""
    return _library((HERE / "grid.cpp").read_text(), ["-O2"], cache, ctypes.RTLD_GLOBAL)


def load_kernels(source, options, cache):
    """A library with an `emulator::Kernel` named `emulated_NAME` for each entry point."""
    entries = [f"EMULATED_KERNEL({name}, {most_threads})" for most_threads, name in _ENTRY.findall(source)]
    source = _VECTOR_CAST.sub(r"\g<0>(emulated_aligned<\1>)", _ASM.sub(_as_call, source))
    text = "\n".join([(HERE / "builtins.h").read_text(), '#line 1 "kernels.cu"', source, *entries])
    flags = ["-O1", "-fsanitize=alignment", "-fsanitize-trap=alignment"]
    flags += ["-Xclang", "-fsanitize-coverage-type=1", "-Xclang", "-fsanitize-coverage-trace-stores"]  # see grid.cpp
    flags.append(f"-D__CUDA_ARCH__={10 * options.compute_capability}")
    flags += ["-ffp-contract=off", *["-DTI_FAST_MATH"] * options.fast_math]
    return _library(text, flags, cache)
