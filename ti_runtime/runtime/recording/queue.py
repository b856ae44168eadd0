"""The queue in which calls wait until they can be launched together.

A stretch is the calls between two looks at the device. Until a graph has been compiled for it, its calls are launched
as they come, and now and then leave a trail for the recorder. From then on they wait here until the stretch ends:

- somebody takes `Program.lock`, as all must who touch the device;
- a call has a result, or cannot be recorded;
- the stretch is the one that followed its first call the last time, and is complete;
- the queue is full, and then the stretch is cut: the program did not end it there;
- no call has come for a moment.

The first leg of a `Relay` is launched as soon as one more call has come, which keeps the stretch open.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, NoReturn, Protocol

from ti_runtime.backends.protocol import Backend, Marker
from ti_runtime.runtime.recording.calls import Call, Launch, Policy, Results
from ti_runtime.runtime.recording.signals import undisturbed

# A GPU could be working while the host is, so calls must not wait long. The CPU loses nothing by waiting.
_GPU_TICK_SECONDS, _CPU_TICK_SECONDS = 0.004, 0.05
_WATCH_SECONDS = 0.5  # after the last call that waited
WATCHER = "ti-runtime-queue"  # the name of a thread that only launches calls which were made before

WIDTH = 4
Entries = list[Any]
"""Four items for each call: the `Call`, its packed scalars, its `Launch`, and whatever keeps its arrays alive.

One list takes them in one step, which no signal can interrupt, and its slices are quick to make.
"""
Launches = tuple[int, Sequence[Callable[[], Results]]]
"""How many calls to take from the front of the queue, and what to do for them."""
Plan = Callable[[Entries], Launches | None]


class Planner(Protocol):
    """Nothing that it does may take `Program.lock`."""

    def note(self, trail: Sequence[tuple[Call, bytes]], is_cut: bool) -> None:
        """These calls have run one by one."""

    def plan(self, entries: Entries, is_cut: bool = False, may_leave: bool = False) -> Launches:
        """If it `may_leave` some, the last calls can stay in the queue, to begin the next turn of their loop."""

    def plan_if_recorded(self, entries: Entries) -> Launches | None:
        """None unless the stretch is known, and graphs take all its calls."""

    def plan_leg(self, count: int, entries: Entries) -> Launches | None:
        """For the first so many calls. None unless graphs take them all."""

    def release_memory(self) -> bool:
        """Frees what graphs keep for their own use, until they next run. False if that is next to nothing."""

    def settle(self) -> None:
        """Waits for what is being compiled."""

    def explain(self) -> str: ...

    def end(self) -> None: ...


def _raise(error: BaseException) -> NoReturn:
    raise error


class CallQueue:
    """Whoever uses it holds `mutex`, unless a method says otherwise.

    A signal handler or a finalizer may use the device in the midst of a method. So the lists are changed in place, and
    a call is always in `waiting` or `pending` until it is launched.
    """

    def __init__(self, backend: Backend, planner: Planner, policy: Policy) -> None:
        self.mutex = threading.RLock()
        self.planner, self.policy, self._backend = planner, policy, backend
        self.waiting: Entries = []
        self.pending: deque[Callable[[], Results]] = deque()
        self.is_open = False
        """A stretch is under way, or a failure has yet to be raised."""
        self.limit = self._longest = WIDTH * policy.most_calls
        self.room = policy.most_seconds
        """The queue is full when `waiting` is as long as `limit`, or its calls will take more than these seconds."""
        self.rest_until = 0.0
        """Before this time, calls that do not wait leave no trail. They are only counted, in `launched`."""
        self.launched = 0
        self._results: list[Results] = []  # for their calls to take, as a finalizer may be the one that launches them
        self._trail: list[tuple[Call, bytes]] = []
        self._trail_room = policy.most_seconds
        self._trail_from = 0  # what `launched` was when the last trail ended
        self._was_cut = False  # so the next calls are only the rest of a stretch
        self._guessed: Call | None = None  # it opened the last stretch, which was launched as soon as it was complete
        self._relaying: Call | None = None  # it opened this stretch, which is expected to go in two legs
        self._has_a_head = False  # and the first is still to go
        self.opened_at = 0.0
        self._opened = 0  # how often a stretch has begun to wait
        self._is_watched = self._is_flushing = self._is_exiting = False
        self._unmarked = 0  # the calls that were launched from the queue since `_marker`
        self._marker: Marker | None = None

    def submit(self, call: Call | None, scalars: bytes, launch: Launch, keep: Any) -> Results:
        """Without a `call` it cannot be recorded. `keep` holds the arrays. `shortcuts` has two cases written out."""
        waiting = self.waiting
        if call is None or (call.has_results and self._is_flushing):  # A stretch has one call with results.
            if waiting or self.is_open:
                self.close()
            return launch(scalars)
        if not (waiting or call.opens or self.pending):
            return self._launch_now(call, scalars, launch)
        if not waiting:
            self._open(call)
        if call.has_results:
            self._flush_the_rest((call, scalars, launch, keep))
            self.is_open, self._guessed = False, None
            return self._results.pop()
        waiting += call, scalars, launch, keep
        self.room -= call.seconds
        if len(waiting) >= self.limit or self.room < 0:
            self.when_full()
        return None

    def _launch_now(self, call: Call, scalars: bytes, launch: Launch) -> Results:
        self.launched += 1
        if (start := perf_counter()) < self.rest_until and not self._trail:
            self.is_open, self._guessed = False, None
            return launch(scalars)
        results = launch(scalars)
        call.seconds = seconds = perf_counter() - start
        self._trail.append((call, scalars))
        self._trail_room -= seconds
        self.is_open = not call.has_results
        if call.has_results or len(self._trail) >= self.policy.most_calls or self._trail_room < 0:
            self._end_trail(is_cut=not call.has_results)
        return results

    def _end_trail(self, is_cut: bool) -> None:
        trail, self._trail, self._trail_room = self._trail, [], self.policy.most_seconds
        has_its_start = not self._was_cut and self.launched - self._trail_from == len(trail)
        self._trail_from, self._was_cut = self.launched, is_cut
        if is_cut or has_its_start:
            self.planner.note(trail, is_cut)

    def close(self) -> None:
        """Ends the stretch. Raises what a call of it raises."""
        self._guessed = None
        if self.waiting or self.pending:
            self._flush_the_rest()
        elif self._trail:
            self._end_trail(is_cut=False)
        self.is_open = self._was_cut = False

    def _open(self, call: Call) -> None:
        if self.pending:
            self.close()
        if self._trail:
            self._trail[0][0].opens = True  # so that the stretch stays in one piece from now on
            self._end_trail(is_cut=False)
        self._relaying, self.opened_at = None, perf_counter()
        if self._guessed:  # wrongly, as the program goes on. Guessing again would cut a long loop into short pieces.
            self._guessed.expects, self._guessed = 0, None
        elif call.expects and not self.is_open and self.policy.guesses:
            self.limit = WIDTH * call.expects
            if call.relay and call.relay.head:
                self._relaying, self._has_a_head, self.limit = call, True, WIDTH * (call.relay.head + 1)
        self.is_open = True
        self._opened += 1
        if not self._is_watched or self._is_exiting:
            self._start_watching()

    def _start_watching(self) -> None:
        with suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
            if not self._is_exiting:
                threading.Thread(target=self._watch, name=WATCHER, daemon=True).start()
                self._is_watched = True
                return
        self.limit = 0

    def when_full(self) -> None:
        waiting = self.waiting
        if waiting and self.room >= 0 and 0 < self.limit < self._longest:
            first, self.limit = waiting[0], self._longest
            if self._relaying:
                return self._launch_a_leg(self._relaying)
            self._flush(self.planner.plan_if_recorded)
            self._guessed = None if waiting else first
        else:
            self._was_cut = True
            self._flush(partial(self.planner.plan, is_cut=True, may_leave=self._is_watched and not self._is_exiting))

    def _launch_a_leg(self, opener: Call) -> None:
        relay, waiting, is_head, self._has_a_head = opener.relay, self.waiting, self._has_a_head, False
        assert relay
        left, rest = WIDTH * is_head, opener.expects - relay.head
        self._flush(partial(self.planner.plan_leg, len(waiting) // WIDTH - is_head))
        if is_head and len(waiting) == left:
            self.limit = WIDTH * rest
        self._guessed = None if waiting else opener
        # Until its second leg has gone, a frame counts as one that does not fit.
        relay.note(has_fitted=not waiting)

    def _flush_the_rest(self, last: Sequence[Any] = ()) -> None:
        was_cut, self._was_cut = self._was_cut, False
        self._flush(partial(self.planner.plan, is_cut=True) if was_cut else self.planner.plan, last)

    def _flush(self, plan: Plan, last: Sequence[Any] = ()) -> None:
        """The call `last` joins the queue only when no handler can come between."""
        # An exception from outside could come just before a launch or just after it, and nobody could tell which.
        undisturbed(self._launch, plan, last)
        if self._unmarked >= self.policy.most_calls:
            # A graph is one entry of the driver's queue, so that alone would let the host run minutes ahead.
            earlier, self._marker, self._unmarked = self._marker, self._backend.marker(), 0
            if earlier:
                earlier.wait()

    def _launch_pending(self) -> None:
        while self.pending:
            if (results := self.pending.popleft()()) is not None:
                self._results.append(results)

    def _launch(self, plan: Plan, last: Sequence[Any]) -> None:
        waiting, pending = self.waiting, self.pending
        was_flushing, self._is_flushing = self._is_flushing, True
        try:
            if pending:
                self._launch_pending()
            waiting += last
            entries, before = waiting[:], self.launched  # The copy keeps the arrays alive.
            if entries and (launches := plan(entries)) and self.launched == before:  # or a finalizer has launched them
                count, actions = launches
                pending += actions
                del waiting[: WIDTH * count]
                self.launched = self._trail_from = before + count
                self._unmarked += count
                self.limit, self.room = self._longest, self.policy.most_seconds
                self._launch_pending()
                for call in waiting[::WIDTH]:
                    self.room -= call.seconds
        except BaseException:  # Called one by one, the program would not have got any further either.
            pending.clear()
            waiting.clear()
            raise
        finally:
            self._is_flushing = was_flushing

    def flush_quietly(self, seconds: float = -1) -> None:
        """Takes the mutex, unless that takes more than these seconds. A failure is kept for whoever comes next."""
        if (self.waiting or self._is_flushing) and self.mutex.acquire(timeout=seconds):
            try:
                undisturbed(self._launch_quietly, partial(self.planner.plan, is_cut=self._was_cut), ())
            finally:
                self.mutex.release()

    def _launch_quietly(self, plan: Plan, last: Sequence[Any]) -> None:
        try:
            self._launch(plan, last)
        except Exception as error:
            self.pending.append(partial(_raise, error))
            self.is_open = True

    def _watch(self) -> None:
        """On a thread of its own, which lives only while calls are being queued."""
        is_host = self._backend.is_host
        tick, seen, quiet = _CPU_TICK_SECONDS if is_host else _GPU_TICK_SECONDS, (0, 0, 0), 0.0
        while True:
            time.sleep(tick)
            before, seen = seen, (self._opened, self.launched, len(self.waiting))
            quiet = quiet + tick if seen == before else 0.0
            if seen[2] and seen == before:
                self.flush_quietly()
            elif seen[2] and seen[:2] == before[:2] and not is_host:
                with self.mutex:
                    if self.waiting and self.launched == seen[1]:
                        self.limit = 0  # The next call launches them, and leaves the start of a turn in the queue.
            elif quiet > _WATCH_SECONDS:
                with self.mutex:
                    if not self.waiting:
                        self._is_watched = False
                        self.planner.release_memory()
                        return

    def before_exit(self) -> None:
        """Takes the mutex, if there is work. From now on no call waits."""
        self._is_exiting = True
        if self.waiting or self.pending or self._is_flushing:
            with self.mutex:
                self.close()

    def before_fork(self) -> None:
        """Takes the mutex, if there is work. The child must not find memory that is half updated."""
        self.flush_quietly()
        self.planner.settle()

    def after_fork(self) -> None:
        """In the child, where the other threads are gone."""
        self.mutex = threading.RLock()
        self._is_watched = self._is_flushing = False

    def end(self) -> None:
        self.waiting.clear()
        self.pending.clear()
        self._trail, self._marker, self.is_open = [], None, False
        self.planner.end()
