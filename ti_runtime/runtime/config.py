"""The archs, and the options of `ti.init`."""

import enum
import os
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from ti_runtime import dtypes


class Arch(enum.Enum):
    x64 = enum.auto()
    cuda = enum.auto()
    # These are absent here. Asking for one falls back, with a warning, to the best that is present.
    vulkan = enum.auto()
    metal = enum.auto()
    opengl = enum.auto()
    gles = enum.auto()
    dx11 = enum.auto()
    dx12 = enum.auto()
    amdgpu = enum.auto()
    cpu = arm64 = x64


@dataclass
class Config:
    """Each option can also be set by the variable TI_<NAME>; an argument of `ti.init` wins."""

    arch: Arch = Arch.cpu
    default_fp: dtypes.DataType = dtypes.f32
    default_ip: dtypes.DataType = dtypes.i32
    debug: bool = False
    check_out_of_bound: bool = False  # `debug` implies it
    fast_math: bool = True
    advanced_optimization: bool = True
    random_seed: int = 0
    cpu_max_num_threads: int = 0  # 0: every usable core. TI_NUM_THREADS sets it too
    kernel_profiler: bool = False
    unrolling_limit: int = 0  # a static loop of more iterations draws a warning; 0: none does
    cuda_stack_limit: int = 0  # bytes for each thread; recursion may need more than the default
    offline_cache: bool = True
    offline_cache_file_path: str = ""
    offline_cache_max_size_of_files: int = 256 << 20
    log_level: str = ""

    @property
    def default_up(self) -> dtypes.DataType:
        return dtypes.unsigned(self.default_ip)


def _from_text(name: str, text: str, default: Any) -> Any:
    try:
        if isinstance(default, dtypes.DataType):
            return dtypes.BY_NAME[default.name[0] + text]
        if isinstance(default, bool):
            return {"0": False, "1": True, "off": False, "on": True, "false": False, "true": True}[text.lower()]
        return type(default)(text)
    except (KeyError, ValueError):
        wanted = {dtypes.DataType: "32 or 64", bool: "0 or 1"}.get(type(default), "an integer")
        raise ValueError(f"Invalid {name}={text}, should be {wanted}") from None


def configure(given: dict[str, Any]) -> Config:
    """The options in `given`, else those of the environment. The arch is chosen elsewhere."""
    chosen = {}
    for field in fields(Config)[1:]:
        variable = f"TI_{field.name.upper()}"
        if field.name == "cpu_max_num_threads" and variable not in os.environ:
            variable = "TI_NUM_THREADS"
        if given.get(field.name) is not None:
            chosen[field.name] = given[field.name]
        elif os.environ.get(variable):
            chosen[field.name] = _from_text(variable, os.environ[variable], field.default)
    config = Config(**chosen)
    for field in fields(Config):
        if type(field.default) is int and not isinstance(value := getattr(config, field.name), Integral):
            raise TypeError(f"{field.name} must be an integer, not {value!r}")
    if config.default_fp not in (dtypes.f16, dtypes.f32, dtypes.f64):
        raise ValueError(f"default_fp must be a float type, not {config.default_fp!r}")
    if config.default_ip not in (dtypes.i32, dtypes.i64):
        raise ValueError(f"default_ip must be i32 or i64, not {config.default_ip!r}")
    if not 0 <= config.cpu_max_num_threads <= 256:
        raise ValueError(f"cpu_max_num_threads must be from 0 to 256, not {config.cpu_max_num_threads}")
    return replace(config, check_out_of_bound=config.check_out_of_bound or config.debug)
