"""Calls of the user's Python: the job's `model`, and entries of `init` and `step` that are not part of a graph."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.job.model import Argument, Call, Constant, plain
from ti_flows.stages.arguments import is_meant_as_path, is_own, moments_in, path_of, require_clock, unknown
from ti_flows.stages.kernels import Kernels, users_code

import ti_runtime as ti
from ti_runtime import tooling


def amounts_of(call: Call) -> set[str]:
    return {each for each in call.arguments if isinstance(each, str)}


def check(call: Call, job: Job, kernels: Kernels) -> None:
    """Whatever can be known without making the call."""

    def is_to_come(path: str) -> bool:
        return call is not job.model and kernels.is_made_later(path)

    with users_code(kernels, call.where):
        if not is_to_come(call.kernel):
            _check_function(call, kernels)
        for text in sorted(amounts_of(call)):
            if not (is_own(job, text) or is_meant_as_path(job, kernels, text)):
                raise unknown(job, text, call.kernel, call.where)
            if (path := path_of(job, text)) and not is_to_come(path):
                kernels.follow(path, call.where)
            elif not path and text not in job.arrays:
                require_clock(job, text, call.where)
                if not moments_in(job, text):
                    job.evaluate(text, call.where)


def _check_function(call: Call, kernels: Kernels) -> None:
    function = kernels.find(call.kernel, "kernels")
    if not callable(function) or tooling.is_func(function) or isinstance(function, ti.graph.CompiledGraph):
        raise kernels.not_callable(call.kernel, call.where)
    if any(test(function) for test in (inspect.isgeneratorfunction, inspect.iscoroutinefunction)):
        raise call.where.error(f"{call.kernel} has `yield` or is `async`, so calling it runs none of its code.")
    try:
        inspect.signature(function).bind(*call.args, **dict(call.keywords))
    except ValueError:  # It is not written in Python, and has no signature.
        pass
    except TypeError as error:
        names = ", ".join(inspect.signature(function).parameters)
        raise call.where.error(f"this does not fit {call.kernel}({names}): {error}.") from None


def _argument(given: Argument, call: Call, job: Job, kernels: Kernels, arrays: Mapping[str, Any]) -> stepping.Action:
    """A list is made anew for each call, which may change it."""
    if isinstance(given, str):
        if path := path_of(job, given):
            return kernels.follower(path)
        if given in job.arrays:
            return lambda *_: arrays[given]
        if given in (moments := moments_in(job, given)):
            return (lambda step, _: step) if given == "step" else lambda _, next_stop: next_stop
        if moments:
            return lambda step, stop: plain(job.evaluate(given, call.where, {"step": step, "next_stop": stop}))
        value: object = job.evaluate(given, call.where)
    else:
        value = given.value if isinstance(given, Constant) else given
    return (lambda *_: plain(value)) if isinstance(value, tuple) else lambda *_: value


def bound(call: Call, job: Job, kernels: Kernels, arrays: Mapping[str, Any]) -> stepping.Action:
    """The function is looked up at each call too, for a solver may switch between two."""
    function: Callable[[], Any] = kernels.getter(call.kernel)
    args = [_argument(each, call, job, kernels, arrays) for each in call.args]
    named = {name: _argument(each, call, job, kernels, arrays) for name, each in call.keywords}
    if not args and not named:
        return lambda step, stop: function()()
    return lambda step, stop: function()(
        *[each(step, stop) for each in args], **{name: each(step, stop) for name, each in named.items()}
    )
