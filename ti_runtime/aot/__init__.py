"""`ti.aot`: kernels, fields and graphs saved as compiled code, which runs without their source or a compiler."""

import importlib
from typing import TYPE_CHECKING, Any

from ti_runtime.aot.exports import export, export_as

if TYPE_CHECKING:
    from ti_runtime.aot.loader import LoadedModule, load
    from ti_runtime.aot.module import Module

__all__ = ["LoadedModule", "Module", "export", "export_as", "load"]

# Where each is found at its first use. The records of the format would take an eighth of `import ti_runtime`.
_LATE = {"LoadedModule": "loader", "load": "loader", "Module": "module", "module": "module"}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_LATE[name]}")
    return module if name == _LATE[name] else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
