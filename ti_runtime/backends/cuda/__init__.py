"""NVIDIA GPUs. The modules of this package alone import CuPy and cuda-bindings; importing this one loads neither."""

import ctypes
import importlib.util
import uuid

from ti_runtime.base.errors import TaichiRuntimeError

# CuPy's two builds are different packages with the same files, so pip does not replace one with the other.
INSTALL_CUDA_12 = "run `pip uninstall cupy-cuda13x`, then install the extra cuda12"
_OLDEST_GPU_OF_CUDA_13 = (7, 5)
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def why_unavailable() -> str | None:
    """None if kernels can run on a GPU here. This makes no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    count, version = ctypes.c_int(), ctypes.c_int()
    if (status := driver.cuInit(0)) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return f"the NVIDIA driver finds no usable GPU (CUDA status {status})"
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    supported = f"the NVIDIA driver supports only CUDA {major}.{minor}"
    if major < 12:
        return f"{supported}: update it to one for CUDA 12 or later"
    if not all(map(importlib.util.find_spec, ("cupy", "cuda"))) or not importlib.util.find_spec("cuda.bindings"):
        is_old = major == 12 or any(_capability(driver, gpu) < _OLDEST_GPU_OF_CUDA_13 for gpu in range(count.value))
        return f"there is a GPU, but CuPy or cuda-bindings is missing: install the extra cuda{12 if is_old else 13}"
    from cuda import bindings

    if (installed := int(bindings.__version__.partition(".")[0])) > major:
        return f"{supported}, but the installed packages are for CUDA {installed}: {INSTALL_CUDA_12}"
    return None


def missing_library(purpose: str, library: str, error: Exception) -> TaichiRuntimeError:
    return TaichiRuntimeError(
        f"{purpose} on a GPU needs {library}, which the extras cuda12 and cuda13 install. It did not load: {error}"
    )


def ordinal_of_uuid(name: str) -> int:
    """Of the GPU that nvidia-smi calls `GPU-...`. This makes no context."""
    driver = ctypes.CDLL("libcuda.so.1")
    count, device, found = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        if not driver.cuDeviceGetUuid(found, device) and name == f"GPU-{uuid.UUID(bytes=found.raw)}":
            return ordinal
    raise TaichiRuntimeError(f"CUDA does not show {name}. Name the GPUs that it can use in CUDA_VISIBLE_DEVICES.")


def _capability(driver: ctypes.CDLL, ordinal: int) -> tuple[int, ...]:
    device, parts = ctypes.c_int(), (ctypes.c_int(), ctypes.c_int())
    driver.cuDeviceGet(ctypes.byref(device), ordinal)
    for part, attribute in zip(parts, _CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(part), attribute, device)
    return tuple(part.value for part in parts)
