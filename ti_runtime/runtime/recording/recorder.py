"""Samples the calls that run one by one, has graphs compiled, and launches a stretch by the graphs that there are."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import NamedTuple

from ti_runtime.runtime.plan import Binding
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.recording.calls import Call, Launch, Policy, Results, make_room
from ti_runtime.runtime.recording.candidates import Candidate, Candidates, Weight
from ti_runtime.runtime.recording.compiling import Compilation
from ti_runtime.runtime.recording.graphs import RecordedGraph
from ti_runtime.runtime.recording.pieces import Form, Piece, Stretch
from ti_runtime.runtime.recording.queue import WIDTH, Entries, Launches
from ti_runtime.runtime.recording.relay import Relay

_MOST_GRAPHS, _MOST_ROUTES = 64, 256
_MOST_SAMPLES, _SAMPLE_SECONDS = 16, 0.02  # A review comes after this many stretches, or after calls that took so long.
_TRAIL_SECONDS = 1.5e-6  # what it costs to follow one call
_LONGEST_REST_SECONDS = 5.0
# Of the time between two calls, so much may be theirs: on a GPU that of the kernel, and on the CPU that of the checks.
_GPU_UNSEEN_SECONDS, _CPU_UNSEEN_SECONDS = 1e-3, 5e-6
_MOST_MISSES = 8
_REPAYS_ANALYSIS = 64  # calls
_SLOWER = 1.08

Calls = tuple[Call, ...]
Trail = Sequence[tuple[Call, bytes]]


class _Leg(NamedTuple):
    """Some calls of a stretch: one graph, or else one by one."""

    start: int
    stop: int
    recorded: tuple[Piece, RecordedGraph, Binding] | None = None


@dataclass
class _Route:
    """How to launch a stretch. If graphs take all its calls, it keeps the launches for the latest scalars."""

    legs: list[_Leg]
    in_graphs: int  # calls
    scalars: list[bytes] | None = None
    launches: Launches = 0, ()


def _one_by_one(call: Call, scalars: bytes, launch: Launch) -> Results:
    start = perf_counter()
    results = launch(scalars)
    call.seconds = perf_counter() - start
    return results


class Recorder:
    """The `Planner` of a program's queue."""

    def __init__(self, program: Program, policy: Policy) -> None:
        self._program, self._policy = program, policy
        self._graphs: dict[Form, RecordedGraph] = {}
        self._candidates = Candidates(policy)
        self._compiling: tuple[Piece, Compilation] | None = None
        self._routes: dict[tuple[Calls, bool], _Route] = {}  # only a cache
        self._samples = Counter[tuple[tuple[tuple[Call, bytes], ...], bool]]()
        self._sampled, self._sampled_seconds = 0, 0.0  # their calls, and the time of those
        self._reviewed, self._launched = perf_counter(), 0  # when the last review was, and the calls before it
        self._in_graphs = 0  # calls since then, of stretches that graphs took whole

    def _whole_by(self, route: _Route | None, entries: Entries) -> Launches | None:
        """None unless the route's graphs take all these calls."""
        count = len(entries) // WIDTH
        if route is None or route.in_graphs < count:
            return None
        if (scalars := entries[1::WIDTH]) != route.scalars:
            if not (actions := self._actions(route, entries)):
                return None
            route.scalars, route.launches = scalars, (count, actions)
        self._in_graphs += count
        return route.launches

    def plan_if_recorded(self, entries: Entries, is_cut: bool = False) -> Launches | None:
        calls = tuple(entries[::WIDTH])
        route = self._routes.get((calls, is_cut))
        if not (route and (launches := self._whole_by(route, entries))):
            return None
        first = calls[0]
        first.misses, first.expects, first.relay = 0, 0 if is_cut or calls[-1].has_results else len(calls), None
        if first.expects and len(route.legs) == 1 and (recorded := route.legs[0].recorded):
            piece, graph, _ = recorded
            if (relay := graph.relay) and not relay.is_given_up and piece.turns is None:
                if not relay.is_timed:
                    return self._timed(relay, launches)
                self._prepare(relay, entries)
                first.relay = relay
        return launches

    def plan_leg(self, count: int, entries: Entries) -> Launches | None:
        entries = entries[: WIDTH * count]
        calls = tuple(entries[::WIDTH])
        if (route := self._routes.get((calls, False))) is None:
            make_room(self._routes, _MOST_ROUTES)
            route = self._routes[calls, False] = self._route(Stretch(calls, entries[1::WIDTH]), False)
        return self._whole_by(route, entries)

    def _timed(self, relay: Relay, launches: Launches) -> Launches:
        if not relay.is_on_trial:
            return launches
        before = partial(relay.before_launch, self._program.queue.opened_at)
        return launches[0], [before, *launches[1], partial(relay.after_launch, self._program.backend)]

    def _prepare(self, relay: Relay, entries: Entries) -> None:
        """Takes one step towards the graphs of both legs."""
        self._collect()
        if relay.head or self._compiling:
            return
        if not (share := relay.share(self._policy.least_overlap)):
            return relay.try_later()
        calls, scalars = entries[::WIDTH], entries[1::WIDTH]
        head = Stretch(calls, scalars).turn_near(round(share * len(calls)))
        legs = [Stretch(calls[span], scalars[span]).whole() for span in (slice(head), slice(head, None)) if head]
        missing = [leg for leg in legs if leg is None or leg.form not in self._graphs]
        if not 1 < head < len(calls) - 1 or (missing and (missing[0] is None or relay.compilations == len(legs))):
            relay.is_given_up = True
        elif missing and missing[0]:
            relay.compilations += 1
            self._compile(Candidate(missing[0]))
        else:
            relay.head = head

    def plan(self, entries: Entries, is_cut: bool = False, may_leave: bool = False) -> Launches:
        if launches := self.plan_if_recorded(entries, is_cut):
            return launches
        calls, scalars = tuple(entries[::WIDTH]), entries[1::WIDTH]
        route = self._routes.get((calls, is_cut))
        actions = route and self._actions(route, entries)
        is_new = not actions
        if not (route and actions):
            make_room(self._routes, _MOST_ROUTES)
            route = self._routes[calls, is_cut] = self._route(Stretch(calls, scalars), is_cut)
            actions = self._actions(route, entries)
            assert actions
        count, last = len(calls), route.legs[-1]
        if may_leave and not last.recorded and last.start > count // 2:
            actions, count = actions[: last.start - count], last.start
        calls[0].expects = 0
        if not self._policy.at_once:
            self._judge(calls[0], 2 * route.in_graphs >= count and not (is_new and count < _REPAYS_ANALYSIS))
        if route.in_graphs == count:
            self._in_graphs += count
        elif perf_counter() >= self._program.queue.rest_until:
            self.note(list(zip(calls[:count], scalars, strict=False)), is_cut)
        return count, actions

    def _judge(self, opener: Call, has_paid: bool) -> None:
        """Waiting costs a little, so a call stops opening stretches that are not recorded."""
        opener.misses = 0 if has_paid else opener.misses + 1
        if opener.misses >= _MOST_MISSES:
            opener.opens, opener.misses = False, 0

    def _actions(self, route: _Route, entries: Entries) -> list[Callable[[], Results]] | None:
        """One for each graph, and for each other call. None if the scalars do not fit the graphs."""
        actions: list[Callable[[], Results]] = []
        for start, stop, recorded in route.legs:
            start, stop = WIDTH * start, WIDTH * stop
            if recorded is None:
                actions += [partial(_one_by_one, *entries[k : k + 3]) for k in range(start, stop, WIDTH)]
                continue
            piece, graph, binding = recorded
            if (packed := piece.scalars(b"".join(entries[start + 1 : stop : WIDTH]))) is None:
                return None
            actions.append(partial(graph.launch, binding, packed, entries[start:stop:WIDTH]))
        return actions

    def _pieces(self, stretch: Stretch, is_cut: bool) -> tuple[Piece | None, list[Piece]]:
        """The whole stretch, if that could be a graph, and the pieces by which to launch it now."""
        whole = None if is_cut else stretch.whole()
        if whole and self._policy.at_once:
            self._compile_now(whole)
        if whole and whole.form in self._graphs:
            return whole, [whole]
        parts = stretch.parts
        for part in parts if self._policy.at_once else ():
            self._compile_now(part)
        return whole, parts

    def _route(self, stretch: Stretch, is_cut: bool) -> _Route:
        legs: list[_Leg] = []
        for piece in self._pieces(stretch, is_cut)[1]:
            if recorded := self._bound(piece):
                legs.append(_Leg(piece.start, piece.stop, recorded))
            else:
                legs.append(_Leg(legs.pop().start if legs and not legs[-1].recorded else piece.start, piece.stop))
        return _Route(legs, sum(leg.stop - leg.start for leg in legs if leg.recorded))

    def _bound(self, piece: Piece) -> tuple[Piece, RecordedGraph, Binding] | None:
        if (graph := self._graphs.get(piece.form)) is None:
            return None
        try:
            return piece, graph, graph.bind(piece)
        except MemoryError as error:
            self._drop(piece.form)
            self._candidates.give_up(piece, error)
            return None

    def note(self, trail: Trail, is_cut: bool) -> None:
        self._samples[tuple(trail), is_cut] += 1
        self._sampled += len(trail)
        self._sampled_seconds += sum([call.seconds for call, _ in trail])
        if (
            self._sampled >= self._policy.most_calls
            or self._sampled_seconds >= _SAMPLE_SECONDS
            or self._samples.total() >= _MOST_SAMPLES
        ):
            self._review()

    def _review(self) -> None:
        """Takes the samples to stand for all calls since the last time, and then lets the calls be for a while."""
        self._collect()
        queue, began = self._program.queue, perf_counter()
        samples, sampled, calls = self._samples, self._sampled, max(queue.launched - self._launched, self._sampled)
        times = max(calls - self._in_graphs, sampled) / sampled
        most_unseen = _CPU_UNSEEN_SECONDS if self._program.backend.is_host else _GPU_UNSEEN_SECONDS
        elapsed = began - self._reviewed
        unseen = min(elapsed / calls, most_unseen)
        self._samples, self._sampled, self._sampled_seconds = Counter(), 0, 0.0
        self._reviewed, self._launched, self._in_graphs = began, queue.launched, 0
        for (trail, is_cut), count in samples.items():
            stretch = Stretch(*zip(*trail, strict=True))
            if len(trail) > 1 and (not is_cut or stretch.loops):
                self._credit(stretch, is_cut, Weight(count, count * times, began - elapsed, elapsed), unseen)
        spent = perf_counter() - began + sampled * _TRAIL_SECONDS
        queue.rest_until = began + min(spent / self._policy.watching_share, _LONGEST_REST_SECONDS)
        if self._compiling is None and (best := self._candidates.best()):
            self._compile(best)

    def _credit(self, stretch: Stretch, is_cut: bool, weight: Weight, unseen: float) -> None:
        """Its calls that no graph took pay towards the graphs that could. Each took the `unseen` seconds at least."""
        whole, pieces = self._pieces(stretch, is_cut)
        # What lies before the first loop of a stretch that was cut, and after its last, is an accident of the cut.
        lasting = range(stretch.loops[0].start, stretch.loops[-1].stop) if is_cut else range(len(stretch.calls))
        spent: dict[Piece, float] = {}
        for piece in pieces:
            calls = stretch.calls[piece.start : piece.stop]
            if piece.form in self._graphs:
                calls[0].opens = True
            elif piece.start in lasting:
                spent[piece] = max(sum([call.seconds for call in calls]), unseen * len(calls))
        self._routes.pop((tuple(stretch.calls), is_cut), None)  # It may be from a time when the scalars fitted less.
        if spent and not (whole and self._compiling and self._compiling[0].form == whole.form):
            self._candidates.credit(whole, spent, weight)

    def _compile_now(self, piece: Piece) -> None:
        if piece.form not in self._graphs and self._candidates.is_worth_a_graph(piece, 0.0):
            self._compile(Candidate(piece))

    def _compile(self, candidate: Candidate) -> None:
        graph = RecordedGraph(self._program, candidate.piece, partial(self._drop_if_slower, candidate))
        compilation = Compilation(graph, self._program.backend.compiler, self._policy.in_background)
        self._compiling = candidate.piece, compilation
        self._collect()

    def _collect(self) -> None:
        """Takes the graph that was being compiled, if it is ready."""
        if self._compiling is None or not self._compiling[1].is_done:
            return
        (piece, compilation), self._compiling = self._compiling, None
        try:
            compilation.load()
        except Exception as error:
            if self._policy.at_once:
                raise
            return self._candidates.give_up(piece, error)
        if len(self._graphs) >= _MOST_GRAPHS:
            self._drop(min(self._graphs, key=lambda each: self._graphs[each].last_used))
        self._graphs[piece.form], compilation.graph.last_used = compilation.graph, perf_counter()
        if self._policy.least_overlap < math.inf:
            compilation.graph.relay = Relay(self._policy.patience / 2 * Candidate(piece).price)
        self._routes.clear()
        self._candidates.compiled(piece)

    def _drop(self, form: Form) -> None:
        self._graphs.pop(form, None)
        self._routes.clear()

    def _drop_if_slower(self, candidate: Candidate, seconds: float) -> None:
        """Fusing can cost more than it saves. But timings mislead too, so the graph gets another try, ever later.

        Only on the CPU does the host see how long a launch takes.
        """
        if self._program.backend.is_host and seconds > _SLOWER * candidate.least:
            self._drop(candidate.piece.form)
            self._candidates.set_back(candidate)

    def release_memory(self) -> bool:
        if released := any([graph.unload_if_large() for graph in self._graphs.values()]):
            self._routes.clear()
        return released

    def settle(self) -> None:
        if compiling := self._compiling:
            compiling[1].wait()

    def explain(self) -> str:
        lines = []
        for graph in self._graphs.values():
            lines.append(f"Recorded {graph.name}: {graph.launches:,} launch(es) for {graph.calls:,} calls.")
            lines += [f"  {line}" for line in graph.build.notes]
            if graph.relay and graph.relay.head:
                lines.append(
                    f"  Now two graphs take these calls, the first as soon as its {graph.relay.head} have come."
                )
        if self._compiling:
            lines.append(f"Compiling {self._compiling[1].graph.name}.")
        return "\n".join(lines + self._candidates.troubles()) or self._candidates.prospects()

    def end(self) -> None:
        if self._compiling:
            self._compiling[1].is_wanted = False
        self._compiling = None
        self._candidates = Candidates(self._policy)
        for table in (self._graphs, self._routes, self._samples):
            table.clear()
