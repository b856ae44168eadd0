"""The calls that can be recorded, and the rules by which they are."""

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ti_runtime.base.dtypes import Number
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.footprint import Footprint
from ti_runtime.runtime.recording.relay import Relay

Results = list[tuple[Number, ...]] | None  # the numbers of each result, if a launch is waited for
Launch = Callable[[bytes], Results]  # of one call by itself, given its packed scalars


def make_room(table: dict[Any, Any], most: int) -> None:
    """For one more entry, by dropping the oldest."""
    if len(table) >= most:
        del table[next(iter(table))]


class Call:
    """One kernel on certain arrays, with any scalars. It holds no memory, so it may be remembered for ever."""

    __slots__ = (
        *("arrays", "compile_seconds", "expects", "fields", "has_results", "kernel", "misses", "opens", "seconds"),
        *("relay", "serial"),
    )
    _serials = itertools.count()

    def __init__(
        self,
        kernel: ir.Kernel,
        arrays: Sequence[Footprint],
        fields: Mapping[ir.FieldSlot, Footprint],
        compile_seconds: float,
        opens: bool,
    ) -> None:
        self.kernel, self.arrays, self.fields, self.compile_seconds = kernel, tuple(arrays), fields, compile_seconds
        self.has_results = bool(kernel.results)
        self.serial = next(Call._serials)
        self.seconds = 1e-6
        """What it took the host lately. On the CPU, that is the time of the kernel."""
        self.opens = opens
        """A graph begins with it, so it waits in the queue, as do the calls that follow it."""
        self.expects = 0
        """The length of the last stretch that it opened, if that ran as one graph."""
        self.relay: Relay | None = None
        """Of that graph."""
        self.misses = 0
        """How many stretches in a row it has opened in vain."""


@dataclass(frozen=True)
class Policy:
    patience: float = 2.0
    """A graph is compiled when its calls have taken this many times as long as compiling it is expected to."""
    fewest_turns: int = 4
    """Nor is it compiled before its calls have come this often."""
    fewest_calls: int = 1
    """A graph of fewer calls saves the host nothing. It is made only if they are slow, so that fusing may pay."""
    most_calls: int = 1024
    most_seconds: float = 1.0
    """These two bound the queue. The seconds are what its calls are expected to take."""
    watching_share: float = 0.01
    """Of the program's time, so much may go into following the calls that run one by one."""
    guesses: bool = True
    """A stretch that is like the last is launched at its last call, without waiting to see that it ends there."""
    least_overlap: float = math.inf
    """It is launched in two legs if its calls take the host, and their work the device, so many seconds at least."""
    in_background: bool = True
    at_once: bool = False
    """Every call waits, and every stretch is compiled the first time."""

    @staticmethod
    def usual(on_host: bool, for_a_job: bool) -> "Policy":
        # A job looks at its time limit and its signals between steps, so its steps must not get far ahead of its work.
        policy = Policy(most_seconds=0.1) if for_a_job else Policy()
        if os.environ.get("TI_RECORD_AT_ONCE", "0") not in ("", "0"):
            return replace(policy, in_background=False, at_once=True)
        # A launch costs the host more on a GPU.
        return replace(policy, fewest_calls=16) if on_host else replace(policy, fewest_calls=6, least_overlap=35e-6)
