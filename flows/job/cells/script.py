"""The file that is being written: its lines, and one namespace for the variables of all cells, modules and closures."""

import builtins
import itertools
import types
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from ti_flows.job.cells.text import Line

UNSET = object()
"""The value of a variable that has none yet."""


@dataclass
class _Variable:
    value: Any
    is_taken: bool
    """Whether it stands for one of the user's variables, which their code may assign to."""


class Script:
    """`write(value, name)` gives an expression for a value. If that takes statements, they define `name`, if any."""

    def __init__(self, write: Callable[[Any, str | None], str]) -> None:
        self.lines: list[Line] = []
        self.reason = ""
        """Why the value that is being written is needed."""
        self._write = write
        self._variables: dict[str, _Variable] = {}
        self._names: dict[Hashable, str] = {}
        self._waiting: deque[tuple[str, str]] = deque()
        self._defined: set[str] = set()
        self._temporary: list[str] = []
        self._numbers = itertools.count(1)

    def add(self, text: str) -> None:
        self.lines.append(Line(text))

    def new_name(self, wanted: str, value: Any) -> str:
        """For what is defined at once, and may turn out to be a variable of the user's too."""
        other = self._variables.get(wanted)
        name = wanted if other and other.value is value else self._reserve(wanted, _Variable(value, is_taken=False))
        self._defined.add(name)
        return name

    def temporary(self) -> str:
        """It is deleted at the end, so that a field is known only by the user's own paths to it."""
        self._temporary.append(self._reserve(f"_{next(self._numbers)}", _Variable(UNSET, is_taken=True)))
        return self._temporary[-1]

    def _reserve(self, wanted: str, variable: _Variable) -> str:
        names = itertools.chain([wanted], (f"{wanted.strip('_')}_{number}" for number in itertools.count(2)))
        name = next(each for each in names if each not in self._variables and not each.endswith("__"))
        self._variables[name] = variable
        return name

    def variable(self, owner: Hashable, wanted: str, value: Any, reason: str) -> str:
        """The name in the file of the variable `wanted` of a module or closure, which is defined by the end.

        Without an `owner` it is one that the job names, and is the same as the first other with this name and value.
        """
        if owner is not None and (owner, wanted) in self._names:
            return self._names[owner, wanted]
        other = self._variables.get(wanted)
        is_fixed = callable(value) or isinstance(value, types.ModuleType)
        if other and other.value is value and (is_fixed or not other.is_taken):
            name, other.is_taken = wanted, owner is not None
        else:
            name = self._reserve(wanted, _Variable(value, is_taken=owner is not None))
            self._waiting.append((name, reason))
        self._names[owner, wanted] = name
        return name

    def define(self, name: str) -> None:
        if name in self._defined:
            return
        self._defined.add(name)
        value = self._variables[name].value
        if value is not UNSET and value is not vars(builtins).get(name, UNSET):
            text = self._write(value, name)
            if text != name:
                self.add(f"{name} = {text}")

    def finish(self) -> list[Line]:
        """A function's variables are defined only now, since they may lead back to it."""
        while self._waiting:
            name, self.reason = self._waiting.popleft()
            self.define(name)
        if self._temporary:
            self.add(f"del {', '.join(self._temporary)}")
        return self.lines
