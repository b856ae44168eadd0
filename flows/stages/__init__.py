"""Build, compile and release, run, as plain Python that needs no Prefect.

The stages take and return plain data. What cannot leave a process, which is kernels, graphs and arrays, stays in
that process's `Session`, and a stage makes it again if it finds itself somewhere else.
"""

from ti_flows.stages.functions import after_function
from ti_flows.stages.live import check_graphs, device_is_sound, end_call, end_session, release
from ti_flows.stages.pipeline import (
    FAILURES,
    SAME_FOR_ALL_SEEDS,
    Options,
    build,
    check_inputs_outside,
    check_point,
    compile,
    dry_run,
    files,
    identity,
    ignores_seed,
    run,
    save_module,
    stamped,
    state_layouts,
    whole_params,
)

__all__ = [
    "FAILURES",
    "SAME_FOR_ALL_SEEDS",
    "Options",
    "after_function",
    "build",
    "check_graphs",
    "check_inputs_outside",
    "check_point",
    "compile",
    "device_is_sound",
    "dry_run",
    "end_call",
    "end_session",
    "files",
    "identity",
    "ignores_seed",
    "release",
    "run",
    "save_module",
    "stamped",
    "state_layouts",
    "whole_params",
]
