"""The one session of this process. Whatever touches the kernels or arrays of a job does so in a `with` from here."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ti_flows.job import Job
from ti_flows.stages import kernels
from ti_flows.stages.session import Session

import ti_runtime as ti
from ti_runtime import tooling

# The runtime has one program in a process, so threads take turns and the last session is the only live one.
_turn = threading.RLock()
_live: list[Session] = []


@contextmanager
def _taking_turn() -> Iterator[None]:
    """The caller's program is set aside meanwhile, and the job's is the current one."""
    with _turn, tooling.JOBS.visiting():
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):  # The step loop may be left running, and must find nothing to use.
                end_session()
            raise


def end_session() -> None:
    """Free all that the last job has on its device. A thread that is at work keeps its own, and frees it in turn."""
    if _turn.acquire(blocking=False):
        try:
            _live.clear()
            tooling.JOBS.end()
        finally:
            _turn.release()


def end_call() -> None:
    """Ends the session. A caller who had no program is left with an empty one like the job's."""
    options = None
    if _live and _turn.acquire(blocking=False):
        try:
            with tooling.JOBS.visiting():
                options = tooling.current_options() if tooling.current_program() and not tooling.JOBS.host else None
        finally:
            _turn.release()
    end_session()
    if options:
        # A device that the job has spoilt must not hide the job's own error.
        with suppress(RuntimeError), _turn, tooling.fixed_arch_and_seed(options["arch"], options["random_seed"]):
            ti.init(**options)


def serving(job: Job, *, here: bool = True) -> Session:
    """The session that serves the job, which is loaded unless the last one does. It is within someone's turn."""
    if not (_live and _live[0].serves(job)):
        last = [
            (each.inputs, each.seed, each.facts)
            for each in _live
            if each.reading == job.reading and each.inputs.serve(job)
        ]
        _live.clear()
        _live.append(Session(job, kernels.choose_arch(job, here), last[0][0] if last else None))
        for _, seed, facts in last:
            _live[0].compare_with(seed, facts)
    return _live[0]


@contextmanager
def session(job: Job, *, here: bool = True) -> Iterator[Session]:
    with _taking_turn():
        yield serving(job, here=here)


@contextmanager
def no_session() -> Iterator[None]:
    """A turn in which to make a `Session` that is not kept."""
    with _taking_turn():
        _live.clear()
        yield


def check_graphs(point: Job) -> None:
    """Load the kernels for a point, unless its graphs are those that are loaded already."""
    with _taking_turn():
        if not (_live and _live[0].has_graphs_for(point)):
            with session(point, here=False):
                pass


def release() -> None:
    """Give back the memory of the arrays, for other processes to use."""
    with _taking_turn():
        for each in _live:
            each.arrays, each.allocated = {}, {}


def device_is_sound() -> bool:
    """Some CUDA errors spoil every later call in the process."""
    try:
        with _taking_turn():
            ti.sync()
    except ti.TaichiRuntimeError:
        return False
    return True
