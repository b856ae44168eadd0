"""A function of the user's that is no part of a run, such as `after`. Its file is loaded as a file of kernels is."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ti_flows.job import Job
from ti_flows.messages import suggest
from ti_flows.pins import Pins
from ti_flows.stages import kernels, live

import ti_runtime as ti


@contextmanager
def after_function(job: Job) -> Iterator[tuple[Callable[..., Any], dict[str, str]]]:
    """The function and the text of its files. What is raised in the block becomes an error at the user's line."""
    assert job.after
    where, name = job.where("after"), job.after.function
    loading = replace(job, kernels=job.after.file, files=(), copies={}, pins=Pins(), places={"": where})
    with live.no_session(), kernels.seeded(job.seed), kernels.loaded(loading, ti.cpu) as loaded:
        assert loaded.imports
        loaded.imports.read_late_imports()
        names = vars(loaded.module)
        if not callable(function := names.get(name)):
            own = [key for key, each in names.items() if getattr(each, "__module__", None) == loaded.module.__name__]
            raise where.error(f"{Path(job.after.file).name} has no function '{name}'.{suggest(name, own)}")
        with kernels.users_code(loaded, where):
            yield function, {file: importlib.util.decode_source(data) for file, data in loaded.sources().items()}
