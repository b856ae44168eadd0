"""NVIDIA GPUs. The modules of this package alone import CuPy and cuda-bindings; this one imports neither."""

import ctypes
import importlib.util


def why_unavailable() -> str | None:
    """None if kernels can run on a GPU here."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    count, version = ctypes.c_int(), ctypes.c_int()
    if (status := driver.cuInit(0)) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return f"the NVIDIA driver finds no usable GPU (CUDA status {status})"
    if not all(map(importlib.util.find_spec, ("cupy", "cuda"))) or not importlib.util.find_spec("cuda.bindings"):
        driver.cuDriverGetVersion(ctypes.byref(version))
        extra = f"cuda{min(version.value // 1000, 13)}"
        return f"there is a GPU, but CuPy or cuda-bindings is missing: install the extra {extra}"
    return None
