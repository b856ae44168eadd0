"""`ti.lang.impl`: the way that Taichi programs read the settings."""

from ti_runtime.lang import trace
from ti_runtime.runtime import program
from ti_runtime.runtime.config import Config

__all__ = ["current_cfg", "default_cfg", "get_runtime", "inside_kernel"]


def current_cfg() -> Config:
    """The options of the current program, which `ti.cfg` also gives."""
    return trace.settings()


class _Runtime:
    """What programs ask of Taichi's object of this name."""

    default_fp = property(lambda _: current_cfg().default_fp)
    default_ip = property(lambda _: current_cfg().default_ip)
    sync = staticmethod(program.sync)

    def get_num_compiled_functions(self) -> int:
        """How many kernels the program has compiled: one for each set of argument types and templates."""
        return sum(len(getattr(each, "instances", ())) for each in program.current().resources)


def get_runtime() -> _Runtime:
    return _Runtime()


def default_cfg() -> Config:
    return Config()


def inside_kernel() -> bool:
    return trace.active.trace is not None
