"""The quick way to launch again with arguments that have passed the checks.

A verdict is kept on the identity of the arrays and templates, none of which can change in a way that the checks would
see. Numbers are checked each time. Anything unusual takes the full way, which has the messages.
"""

import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from ti_runtime.base.dtypes import DataType
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.scalars import codec_of
from ti_runtime.runtime.view import View

_MOST_VERDICTS = 64
MISSED: Any = object()  # nothing was launched

# Written out for each signature, this takes a third of the time of any loop. It ends in `CallQueue.submit`, of which
# it spells out the two common cases: a call joins others that wait, or none waits and nobody follows the calls.
_LAUNCH = """
def launch(args):
    global last
    scalars, {lasts} = last
    {take_numbers}
    if {numbers_differ}:
        if not ({numbers_fit}):
            return MISSED
        last = (scalars := pack({numbers})), {numbers}
    with queue.mutex:
        if verdict := verdicts.get(({identities})):
            call, launch, launcher, binding, checks, _ = verdict
            if checks:
                for check in checks:
                    check()
            if waiting:
                if call and not call.has_results:
                    waiting.extend((call, scalars, launch, args))
                    queue.room = room = queue.room - call.seconds
                    if room < 0 or len(waiting) >= queue.limit:
                        queue.when_full()
                    return None
            elif not (queue.is_open or pending or call and (call.opens or now() >= queue.rest_until)):
                queue.launched += 1
                if scalars != binding.scalars:
                    binding.fill(scalars)
                return launcher.submit(binding)
            return queue.submit(call, scalars, launch, args)
    return MISSED
"""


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
        entries: dict[Any, DataType | None] = dict(dtypes if isinstance(dtypes, Mapping) else enumerate(dtypes))
        self._objects = [k for k, dtype in entries.items() if dtype is None]
        numbers = {k: dtype for k, dtype in entries.items() if dtype}
        self._number_count = len(numbers)
        self._verdicts: dict[tuple[int, ...], tuple[Any, ...]] = {}
        queue = program.queue
        names: dict[str, Any] = {"queue": queue, "waiting": queue.waiting, "pending": queue.pending}
        names |= {"__name__": __name__, "verdicts": self._verdicts, "now": time.perf_counter, "MISSED": MISSED}
        names |= {"pack": codec_of(numbers.values()).pack, "last": (b"", *[MISSED] * len(numbers))}
        tests = []
        for n, (k, dtype) in enumerate(numbers.items()):
            names[f"kinds{n}"], low, high = dtype.plain_numbers
            tests.append(f"type(n{n}) in kinds{n} and {0 if k in counts else low!r} <= n{n} <= {high!r}")
        source = _LAUNCH.format(
            numbers="".join(f"n{n}, " for n in range(len(numbers))),
            lasts="".join(f"last{n}, " for n in range(len(numbers))),
            take_numbers="; ".join(f"n{n} = args[{k!r}]" for n, k in enumerate(numbers)),
            numbers_differ=" or ".join(f"n{n} is not last{n}" for n in range(len(numbers))) or "False",
            numbers_fit=" and ".join(tests),
            identities="".join(f"id(args[{k!r}]), " for k in self._objects),
        )
        exec(source, names)
        self.launch: Callable[[Any], Any] = names.pop("launch")
        """Gives the results, or `MISSED`. If an argument is missing, its lookup fails before anything is launched."""
        program.resources.add(self)

    def remember(
        self, launcher: Launcher, args: Any, values: Sequence[Any], checks: Sequence[Callable[[], None]]
    ) -> None:
        """After a launch with the `values` of these `args`. The `checks` run before each further launch."""
        positions = [position for position, value in enumerate(values) if not isinstance(value, View)]
        objects, verdicts = [args[k] for k in self._objects], self._verdicts
        if len(positions) != self._number_count or not all(map(_is_fixed, objects)):
            return
        holders = []  # they keep the identities true
        for thing in objects:
            try:
                holders.append(weakref.ref(thing, lambda _: verdicts.clear()))
            except TypeError:
                holders.append(thing)
        with self._program.queue.mutex:
            if self._program.is_current:
                if len(verdicts) >= _MOST_VERDICTS:
                    verdicts.clear()
                binding, call = launcher.bind_call(values)
                launch = partial(launcher.launch, binding)
                verdicts[tuple(map(id, objects))] = call, launch, launcher, binding, checks, holders

    def _release(self) -> None:
        self._verdicts.clear()

    def _forget_fields(self, views: set[object]) -> None:
        self._verdicts.clear()
