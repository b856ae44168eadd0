"""`ti.lang.impl`: the way that Taichi programs read the settings."""

from ti_runtime.lang import trace
from ti_runtime.runtime.config import Config

__all__ = ["current_cfg", "default_cfg", "get_runtime", "inside_kernel"]


def current_cfg() -> Config:
    """The options of the current program, which `ti.cfg` also gives."""
    return trace.settings()


get_runtime = current_cfg  # programs ask it for `default_fp` and `default_ip`


def default_cfg() -> Config:
    return Config()


def inside_kernel() -> bool:
    return trace.active.trace is not None
