"""The quick way to launch again with arguments that have passed the checks.

A verdict is kept on the identity of the arrays and templates, none of which can change in a way that the checks would
see. Numbers are checked each time. Anything unusual takes the full way, which has the messages.
"""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ti_runtime.base.dtypes import DataType
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_MOST_VERDICTS = 64


def _is_fixed(value: Any) -> bool:
    return not (isinstance(value, list | tuple | dict) or hasattr(value, "_parts"))


class Shortcuts:
    """`dtypes` has, for each argument, its type if it is one number. Those at `counts` cannot be negative.

    Arguments come in a sequence, or in a dict if `dtypes` is one.
    """

    def __init__(
        self,
        program: Program,
        dtypes: Sequence[DataType | None] | Mapping[str, DataType | None],
        counts: Collection[str] = (),
    ) -> None:
        self._program = program
        entries: list[tuple[Any, DataType | None]] = [
            *(dtypes.items() if isinstance(dtypes, Mapping) else enumerate(dtypes))
        ]
        self._objects = [k for k, dtype in entries if dtype is None]
        # Written out, this takes a third of the time of any loop.
        self._identify = eval(f"lambda args: ({''.join(f'id(args[{k!r}]), ' for k in self._objects)})")
        self._numbers: list[tuple[Any, tuple[tuple[type, ...], Any, Any]]] = []
        for k, dtype in entries:
            if dtype:
                kinds, low, high = dtype.plain_numbers
                self._numbers.append((k, (kinds, 0 if k in counts else low, high)))
        self._verdicts: dict[tuple[int, ...], tuple[Any, ...]] = {}
        program.resources.add(self)

    def launch(self, args: Any) -> bool:
        """False if nothing was launched. If an argument is missing, its lookup fails before anything is."""
        with self._program.lock:
            verdict = self._verdicts.get(self._identify(args))
            if verdict is None:
                return False
            launcher, binding, slots, checks, _ = verdict
            for k, slot, limits in slots:
                if (value := args[k]) is not slot.value:
                    kinds, low, high = limits
                    if type(value) not in kinds or not low <= value <= high:
                        return False
                    slot.set(value)
            if checks:
                for check in checks:
                    check()
            launcher.submit(binding)
        return True

    def remember(
        self, launcher: Launcher, args: Any, values: Sequence[Any], checks: Sequence[Callable[[], None]]
    ) -> None:
        """After `launcher.run(values)` for these `args`. The `checks` run before each further launch."""
        positions = [position for position, value in enumerate(values) if not isinstance(value, View)]
        objects, verdicts = [args[k] for k in self._objects], self._verdicts
        if len(positions) != len(self._numbers) or not all(map(_is_fixed, objects)):
            return
        holders = []  # they keep the identities true
        for thing in objects:
            try:
                holders.append(weakref.ref(thing, lambda _: verdicts.clear()))
            except TypeError:
                holders.append(thing)
        with self._program.lock:
            if self._program.is_current and not (binding := launcher.bind(values)).plan.has_outcome:
                if len(verdicts) >= _MOST_VERDICTS:
                    verdicts.clear()
                numbers = zip(self._numbers, positions, strict=True)
                slots = [(k, binding.slots[position], limits) for (k, limits), position in numbers]
                verdicts[self._identify(args)] = launcher, binding, slots, checks, holders

    def _release(self) -> None:
        self._verdicts.clear()

    def _forget_fields(self, views: set[object]) -> None:
        self._verdicts.clear()
