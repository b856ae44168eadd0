"""What a run says when it fails."""

import math
import traceback
from pathlib import Path

from ti_flows.stepping.driver import Reached
from ti_flows.stepping.plan import NotFinite, Plan, RunFailed
from ti_flows.stepping.simulation import Clock
from ti_flows.store.errors import StoreError, StoreUnavailable
from ti_flows.store.format.head import Head

import ti_runtime as ti

_NOT_FINITE_AT_START = (
    "No step has run, so it comes from the starting values: look for missing values in an input, "
    "or a division by zero in `init`."
)
_NOT_FINITE_LATER = (
    "The steps are probably unstable: try a smaller time step or rate, or look for a division by zero "
    "or a root or logarithm of a negative number."
)
_OWN_FOLDERS = Path(__file__).parents[1], Path(ti.__file__).parent


def check_clock(clock: Clock | None, first: Reached, at: Reached, *, is_end: bool) -> None:
    if clock is None or at.time is None or first.time is None:
        return
    if not math.isfinite(at.time):
        raise RunFailed(f"the clock `{clock.name}` is {at.time}")
    has_never_advanced = is_end and first.step == 0 and at.step >= clock.period and at.time <= first.time
    if at.is_stalled or has_never_advanced:
        now = f"{at.time:.12g} {clock.units or ''}".strip()
        raise RunFailed(
            f"the clock `{clock.name}` has stopped advancing, at {now}. "
            "Look for a time step that is zero, or too small for the clock's type to add"
        )


def what_is_kept(head: Head) -> str:
    if not head.checkpoints:
        return f"There is no checkpoint, so running again starts from {head.unit} 0."
    return f"The checkpoint at {head.unit} {head.checkpoints[-1].step} is kept, and running again resumes from it."


def users_traceback(error: BaseException) -> str:
    """Without this package's frames. It is empty if there are no others."""
    report = traceback.TracebackException.from_exception(error)
    is_own = [any(map(Path(frame.filename).is_relative_to, _OWN_FOLDERS)) for frame in report.stack]
    report.stack[:] = [frame for frame, own in zip(report.stack, is_own, strict=True) if not own]
    return "".join(report.format()) if report.stack else ""


def explained(error: BaseException, step: int, head: Head, plan: Plan, *, runs_python: bool) -> BaseException:
    """`head` is the last that was committed."""
    if isinstance(error, NotFinite):
        kept = head.checkpoints
        good = f"The last good checkpoint, at step {kept[-1].step}, is kept." if kept else "No checkpoint is older."
        unusual = f" This run has {plan.unusual}." if plan.unusual else ""
        cause = _NOT_FINITE_AT_START if error.step == 0 else _NOT_FINITE_LATER
        allow = "If such values are meant, set `check_finite: false` under `save`."
        return NotFinite(f"{error}{unusual} {cause} {good} {allow}", error.step)
    if isinstance(error, StoreUnavailable):
        return StoreUnavailable(f"{error} Nothing committed is lost. {what_is_kept(head)}")
    if isinstance(error, StoreError) or not isinstance(error, Exception | SystemExit):
        return error
    if (runs_python or head.is_fit) and not isinstance(error, RunFailed) and (text := users_traceback(error)):
        mended = " After mending the code, pass --accept-changes." if head.checkpoints and not head.is_fit else ""
        return RunFailed(f"The job's Python failed.\n{text}{what_is_kept(head)}{mended}")
    cause = str(error).rstrip(".") or type(error).__name__
    return RunFailed(f"The run failed near {head.unit} {step}: {cause}. {what_is_kept(head)}")
