"""Notices, before a launch, that something which the kernel captured has changed since it was compiled.

What it captured is a tree of ways, such as `settings["grid"].dx`, with a snapshot at the end of each. They are followed
anew each time, so it is all one whether a value changed in place or something on the way to it was replaced.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ti_runtime.frontend.snapshots import Snapshot, same, show
from ti_runtime.runtime.logs import warn_caller


@dataclass(frozen=True)
class Step:
    """`code` is Python that gets from `{value}` to a part of it. In it, `{kept}` stands for `kept`.

    Messages write `before` and `after` around the name of the whole.
    """

    code: str
    kept: Any = None
    after: str = ""
    before: str = ""
    is_position: bool = False  # of many that have changed, only the first is reported


@dataclass(frozen=True)
class Watch:
    """`inner` need no look if `skip` holds: what they start from is gone, or is as it was and cannot change."""

    step: Step
    snapshot: Snapshot | None = None
    inner: tuple["Watch", ...] = ()
    skip: Snapshot | None = None
    reader: str = ""  # the Python function or property through which the kernel read it


@lru_cache(maxsize=1024)
def _function(code: str) -> Callable[[Any, Any], Any]:
    return eval(f"lambda value, kept: {code.format(value='value', kept='kept')}", {"same": same})  # type: ignore[no-any-return]


def follow(step: Step, value: Any) -> Any:
    return _function(step.code)(value, step.kept)


def _holds(snapshot: Snapshot, value: Any) -> bool:
    try:
        return bool(_function(snapshot.test)(value, snapshot.kept))
    except Exception:  # it is now something that cannot even be compared
        return False


def _guard(watches: Sequence[Watch]) -> Callable[[], bool]:
    """A function that is true while nothing has changed. Written out, it takes a tenth of the time of `_sift`."""
    names: dict[str, Any] = {"same": same}

    def spelled(code: str, kept: Any, depth: int) -> str:
        names[name := f"kept{len(names)}"] = kept
        return code.format(value=f"value{depth}", kept=name)

    def lines(watches: Sequence[Watch], depth: int, indent: str) -> Iterator[str]:
        for watch in watches:
            yield f"{indent}value{depth + 1} = {spelled(watch.step.code, watch.step.kept, depth)}"
            if watch.snapshot:
                yield f"{indent}if not ({spelled(watch.snapshot.test, watch.snapshot.kept, depth + 1)}): return False"
            if watch.skip and watch.inner:
                yield f"{indent}if not ({spelled(watch.skip.test, watch.skip.kept, depth + 1)}):"
            yield from lines(watch.inner, depth + 1, indent + " " * bool(watch.skip))

    body = "\n".join(lines(watches, 0, "  "))
    exec(f"def guard():\n try:\n{body}\n  return True\n except Exception:\n  return False", names)
    return names.pop("guard")  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Change:
    name: str
    news: str
    captured: str | None = None

    def sentence(self, kernel: str) -> str:
        return (
            f"{self.name} {self.news}, but kernel {kernel} captured {self.captured or 'it'} when it was compiled "
            f"and keeps using {'that' if self.captured else 'what it was then'}. "
            "Pass it as an argument if it is to change."
        )


def _sift(watches: Sequence[Watch], owner: Any, owner_name: str, changes: list[_Change]) -> tuple[Watch, ...]:
    """The watches that still hold. The others go to `changes`."""
    holding, position_reported = [], False
    for watch in watches:
        found: list[_Change] = []
        name = watch.step.before + owner_name + watch.step.after
        told = f"{name}, which {watch.reader} reads," if watch.reader else name
        snapshot, shown = watch.snapshot, watch.snapshot.shown if watch.snapshot else None
        try:
            value = follow(watch.step, owner)
        except Exception:
            found.append(_Change(told, "is gone", shown))
        else:
            if snapshot and not _holds(snapshot, value):
                found.append(_Change(told, f"is now {show(value)}" if shown else "has changed", shown))
            elif watch.skip and _holds(watch.skip, value):
                holding.append(watch)
            elif (inner := _sift(watch.inner, value, name, found)) or snapshot:
                holding.append(replace(watch, inner=inner))
        if found and not (watch.step.is_position and position_reported):
            changes += found
            position_reported |= watch.step.is_position
    return tuple(holding)


class Captures:
    """Of one compiled kernel. Make it when tracing has ended."""

    first_change = ""  # as its warning said

    def __init__(self, kernel: str, watches: Sequence[Watch] = ()) -> None:
        self.kernel = kernel
        self._watch(tuple(watches))
        if not self._unchanged():  # tracing itself changed it, or it is new whenever it is read
            self._watch(_sift(self.watched, None, "", []))

    def _watch(self, watches: tuple[Watch, ...]) -> None:
        self.watched, self._unchanged = watches, _guard(watches)

    def check(self) -> None:
        """Warns of each change, once."""
        if not self._unchanged():
            changes: list[_Change] = []
            holding = _sift(self.watched, None, "", changes)
            for change in dict.fromkeys(changes):
                self.first_change = self.first_change or change.sentence(self.kernel)
                warn_caller(change.sentence(self.kernel))
            self._watch(holding)
