"""From what a job gives as its `kernels` to the lines of the file."""

import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ti_flows.job.cells.definitions import THIS_MODULE, is_own_module
from ti_flows.job.cells.script import UNSET, Script
from ti_flows.job.cells.text import CannotCarry, Line
from ti_flows.job.cells.values import Values, is_identifier
from ti_flows.messages import Where

import ti_runtime as ti
from ti_runtime import tooling

_HEAD = '"""Written by ti_flows from objects in memory: their source, and the values that they named."""'


def lines_of(kernels: Any, paths: Sequence[str], where: Where) -> list[Line]:
    """`paths` are the dotted names that the job may mean to find there. Of a module, only those are taken."""
    lines = _lines(values := Values({}), kernels, paths, where)
    return _lines(Values(values.overlapped), kernels, paths, where) if values.overlapped else lines


def _lines(values: Values, kernels: Any, paths: Sequence[str], where: Where) -> list[Line]:
    script = values.script
    script.add(_HEAD)
    try:
        if isinstance(kernels, types.ModuleType) or (isinstance(kernels, Mapping) and "__builtins__" in kernels):
            for path in paths:
                _take(script, kernels if isinstance(kernels, Mapping) else vars(kernels), path.split("."))
        else:
            for name, thing in _by_name(kernels, where):
                _expose(script, None, name, thing)
        values.spell(ti)
        if options := tooling.callers_options():
            script.add(values.spell(tooling.Recipe(ti.init, keywords=options)))
        return script.finish()
    except CannotCarry as error:
        raise where.error(f"{script.reason}, which the job cannot take along: {error}.") from None
    except RecursionError:
        raise where.error(f"{script.reason}, which is nested too deeply for the job to take along.") from None


def _by_name(kernels: Any, where: Where) -> Iterator[tuple[str, Any]]:
    if isinstance(kernels, Mapping):
        named = list(kernels.items())
    else:
        listed = kernels if isinstance(kernels, list | tuple) else [kernels]
        named = [(getattr(each, "__name__", None), each) for each in listed]
    if not named:
        raise where.error("kernels is empty. Give a file, or kernels, functions and classes.")
    seen: dict[str, Any] = {}
    for name, thing in named:
        if not is_identifier(name) or name.endswith("__"):
            what = repr(name) if isinstance(kernels, Mapping) else f"a {type(thing).__name__}"
            raise where.error(f"kernels has {what}, which gives no name to call it by. Write {{'name': thing}}.")
        if seen.setdefault(name, thing) is not thing:
            raise where.error(f"kernels has two things called {name}. Name each, as in {{'first': a, 'second': b}}.")
        yield name, thing


def _take(script: Script, scope: Mapping[str, Any], path: list[str]) -> None:
    """The first name of a path, and the next too while they are the user's own modules."""
    for name in path:
        if (found := scope.get(name, UNSET)) is UNSET:
            return
        _expose(script, id(scope), name, THIS_MODULE if is_own_module(found) else found)
        if not is_own_module(found):
            return
        scope = vars(found)


def _expose(script: Script, owner: int | None, name: str, thing: Any) -> None:
    script.reason = f"the job names {name}"
    if script.variable(owner, name, thing, script.reason) != name:
        raise CannotCarry(f"two different things are called {name}. Rename one")
