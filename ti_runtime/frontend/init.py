"""`ti.init`: starts a program."""

from collections.abc import Sequence
from typing import Any

from ti_runtime.arrays.factory import DenseArrays
from ti_runtime.base.dtypes import DataType
from ti_runtime.runtime import program
from ti_runtime.runtime.config import Arch, Config
from ti_runtime.runtime.logs import forget_logging_level, set_logging_level
from ti_runtime.runtime.recording.recorder import Recorder
from ti_runtime.runtime.startup import choose_config


def init(
    arch: Arch | Sequence[Arch] | None = None,
    default_fp: DataType | None = None,
    default_ip: DataType | None = None,
    _test_mode: bool = False,
    enable_fallback: bool = True,
    require_version: str | None = None,
    **options: Any,
) -> Config | None:
    """Starts a new program, which ends the arrays and fields of the one before. `Config` lists the options.

    As in Taichi, `_test_mode` starts nothing, and returns the options that would hold.
    """
    options |= {"default_fp": default_fp, "default_ip": default_ip}
    config, names_log_level = choose_config(arch, enable_fallback, require_version, options)
    if _test_mode:
        return config
    forget_logging_level()
    if names_log_level:
        set_logging_level(config.log_level)
    program.start(config, DenseArrays(), Recorder)
    return None
