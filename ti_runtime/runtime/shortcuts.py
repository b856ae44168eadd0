"""The quick way to launch again with arguments that have passed the checks.

A verdict is kept on the identity of the arrays and templates, none of which can change in a way that the checks would
see. Numbers are checked each time. Anything unusual takes the full way, which has the messages.
"""

import weakref
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from ti_runtime.dtypes import DataType
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_MOST_VERDICTS = 64
_LARGEST = {16: 65504.0, 32: 3.4e38, 64: 1.7e308}


def picker(keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """As `itemgetter`, but it gives a tuple for any number of keys."""
    if len(keys) > 1:
        return itemgetter(*keys)
    return (lambda items: (items[keys[0]],)) if keys else lambda _: ()


def _is_fixed(value: Any) -> bool:
    return not (isinstance(value, list | tuple | dict) or hasattr(value, "_parts"))


class Shortcuts:
    """`dtypes` has, for each argument, its type if it is one number. Those at `counts` cannot be negative."""

    def __init__(self, program: Program, dtypes: Sequence[DataType | None], counts: Sequence[int] = ()) -> None:
        self._program = program
        self._objects = picker([k for k, dtype in enumerate(dtypes) if dtype is None])
        self._numbers: list[tuple[int, tuple[type, ...], Any, Any]] = []
        for k, dtype in enumerate(dtypes):
            if dtype and dtype.is_float:
                self._numbers.append((k, (float, int), -_LARGEST[dtype.bits], _LARGEST[dtype.bits]))
            elif dtype:
                self._numbers.append((k, (int, bool), 0 if k in counts else dtype.limits[0], dtype.limits[1]))
        self._verdicts: dict[tuple[int, ...], tuple[Any, ...]] = {}
        program.resources.add(self)

    def launch(self, args: Sequence[Any]) -> bool:
        """False if nothing was launched."""
        with self._program.lock:
            verdict = self._verdicts.get(tuple(map(id, self._objects(args))))
            if verdict is None:
                return False
            launcher, binding, slots, checks, _ = verdict
            for (k, kinds, low, high), slot in slots:
                value = args[k]
                if value is not slot.value:
                    if type(value) not in kinds or not low <= value <= high:
                        return False
                    slot.set(value)
            for check in checks:
                check()
            launcher.latest = binding.plan
            binding.launch()
        return True

    def remember(
        self, launcher: Launcher, args: Sequence[Any], values: Sequence[Any], checks: Sequence[Callable[[], None]]
    ) -> None:
        """After `launcher.run(values)` for these `args`. The `checks` run before each further launch."""
        positions = [position for position, value in enumerate(values) if not isinstance(value, View)]
        objects, verdicts = self._objects(args), self._verdicts
        if len(positions) != len(self._numbers) or not all(map(_is_fixed, objects)):
            return
        holders = []  # they keep the identities true
        for thing in objects:
            try:
                holders.append(weakref.ref(thing, lambda _: verdicts.clear()))
            except TypeError:
                holders.append(thing)
        with self._program.lock:
            if self._program.alive and not (binding := launcher.bind(values)).plan.has_outcome:
                if len(verdicts) >= _MOST_VERDICTS:
                    verdicts.clear()
                slots = [(number, binding.slots[at]) for number, at in zip(self._numbers, positions, strict=True)]
                verdicts[tuple(map(id, objects))] = launcher, binding, slots, checks, holders

    def _release(self) -> None:
        self._verdicts.clear()

    def _forget_fields(self, views: set[object]) -> None:
        self._verdicts.clear()
