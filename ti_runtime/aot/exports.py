"""`ti.aot.export` and `ti.aot.export_as`: a kernel's name and types in a module, written beside the kernel."""

from collections.abc import Callable, Mapping
from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.frontend.kernel import Kernel


class _NoKernelError(TaichiRuntimeError, AssertionError):
    """Taichi asserts here."""


def export_as(name: str, *, template_types: Mapping[str, Any] | None = None) -> Callable[[Kernel], Kernel]:
    """Gives `Module.add_kernel` its `name` and `template_args`. A kernel may be exported several times."""

    def mark(kernel: Kernel) -> Kernel:
        if not isinstance(kernel, Kernel):
            raise _NoKernelError(f"Only Taichi kernels can be exported, not {kernel!r:.60}: put @ti.kernel below")
        kernel._exports += ((name, template_types or {}),)
        return kernel

    return mark


def export(f: Kernel) -> Kernel:
    """Exports a kernel under its own name."""
    return export_as(getattr(f, "name", ""))(f)
