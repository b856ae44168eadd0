"""`ti.aot`: kernels, fields and graphs saved as compiled code, which runs without their source or a compiler."""

from ti_runtime.aot.exports import export, export_as
from ti_runtime.aot.loader import LoadedModule, load
from ti_runtime.aot.module import Module

__all__ = ["LoadedModule", "Module", "export", "export_as", "load"]
