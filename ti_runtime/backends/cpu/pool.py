"""Native code in this process: shared libraries, and the driver that runs their tasks on a pool of threads."""

import ctypes
import tempfile
from collections.abc import Callable
from importlib import resources

from ti_runtime.backends.cache import default_folder
from ti_runtime.base.errors import TaichiRuntimeError

_SOURCES = resources.files("ti_runtime.backends.cpu")
DRIVER_SOURCE = (_SOURCES / "threads.h").read_text() + (_SOURCES / "driver.cpp").read_text()
MEMBERS_SOURCE = (_SOURCES / "members.cpp").read_text()

Driver = Callable[..., int]  # `ti_run` of driver.cpp

# A process has one driver, whatever programs come and go: it owns the handler of segmentation faults, and its threads
# never stop running its code.
_driver: Driver | None = None


def load_library(image: bytes) -> ctypes.CDLL:
    failures = []
    for folder in (None, default_folder()):  # the temporary folder may be mounted without the right to execute
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.NamedTemporaryFile(prefix="ti-runtime-", suffix=".so", dir=folder) as file:
                file.write(image)
                file.flush()
                return ctypes.CDLL(file.name)
        except OSError as error:
            failures.append(str(error))
    raise TaichiRuntimeError(f"Cannot load compiled kernels: {'; '.join(failures)}")


def process_driver(make_image: Callable[[], bytes]) -> Driver:
    """`make_image` is called only if the process has no driver yet."""
    global _driver
    if _driver is None:
        _driver = load_library(make_image()).ti_run
    return _driver
