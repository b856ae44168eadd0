"""Carries what an old run changed into a job whose code or params differ. All else keeps the new job's value."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ti_flows.state import changes, leaves
from ti_flows.state.containers import SEQUENCES
from ti_flows.state.graph import DEVICE, Node, Value
from ti_flows.state.rebuilding import LOST, Filling, Rebuilder, fresh_key, fresh_part

_MOST_COMPONENTS = 4
"""An axis this short more likely counts components than follows a setting that happens to be equal."""
_LOOKED_UP = ("member", "named", "given")
_SHARED_FREELY = ("module", "class", "function", "fixed", "named", "member", "method")


@dataclass(frozen=True)
class _Change:
    """One that is carried whole or not at all: of one step of a node, or of all its contents if `step` is None."""

    number: int
    step: str | None


class Inheritance:
    def __init__(self, rebuilder: Rebuilder) -> None:
        self._rebuilder, self._saved, self._load = rebuilder, rebuilder.saved, rebuilder.load
        self._matches = rebuilder.matches
        nodes = self._saved.nodes
        rebuilder.make(n for n, node in enumerate(nodes) if self._matches[n] is not None or node.kind in _LOOKED_UP)
        self._holders: dict[int, list[int]] = defaultdict(list)
        """Of each node, those that refer to it and would have to be made."""
        for number, node in enumerate(nodes):
            for _, child in node.edges() if self._matches[number] is None else ():
                self._holders[child].append(number)
        self._unfit = self._with_holders(self._find_unfit(), set())
        every = [change for number in range(len(nodes)) for change in self._changes_of(number)]
        self._carried = {change for change in every if self._fits(change)}
        self._drop_half_swaps([change for change in every if change not in self._carried])
        self.made = self._needed()
        self.left = [self._saved.path(each.number, each.step or "") for each in every if each not in self._carried]
        """The paths of what was changed and is not carried."""

    def _changes_of(self, number: int) -> list[_Change]:
        node = self._saved.nodes[number]
        if not node.changes or node.kind in ("fixed", "root"):
            return []
        if node.kind in SEQUENCES and node.changes.get("contents"):
            steps = [step for step in node.changes.get("set", ()) if step[0] != "["]
        else:
            steps = list(node.changes.get("set", ()))
        if self._matches[number] is None:
            return [_Change(number, step) for step in steps[:1] or [None]]
        return [_Change(number, None)] * bool(node.changes.get("contents")) + [_Change(number, step) for step in steps]

    def _with_holders(self, numbers: Iterable[int], seen: set[int]) -> set[int]:
        """Those and all that would be made around them, apart from the `seen`, to which they are added."""
        found = set(numbers) - seen
        pending = list(found)
        while pending:
            seen.add(number := pending.pop())
            new = {each for each in self._holders[number] if each not in found and each not in seen}
            found |= new
            pending += new
        return found

    def _find_unfit(self) -> Iterator[int]:
        """The nodes of the old load that this one lacks, and the arrays that were made for sizes that it lacks."""
        rebuilder = self._rebuilder
        outdated = self._outdated_sizes()
        for number, node in enumerate(self._saved.nodes):
            if self._matches[number] is None and (
                rebuilder.is_missing(number)
                or (node.kind in ("given", "member") and rebuilder.things[number] is LOST)
                or (node.kind != "given" and not outdated.isdisjoint(_extents(node)))
            ):
                yield number

    def _outdated_sizes(self) -> set[int]:
        """An array made after loading has nothing to be compared with, but an edited size shows in the load too."""
        sizes: set[int] = set()
        for number, node in enumerate(self._saved.nodes):
            if (match := self._matches[number]) is not None:
                fresh, changed = self._load.nodes[match].parts, (node.changes or {}).get("set", ())
                edited = [v for step, v in node.parts.items() if step not in changed and fresh.get(step, v) != v]
                sizes.update(*map(_integers, edited))
            elif self._rebuilder.is_missing(number):
                sizes.update(_extents(node))
        current = {extent for node in self._load.nodes for extent in _extents(node)}
        return {size for size in sizes - current if size > _MOST_COMPONENTS}

    def _steps(self, change: _Change) -> list[str]:
        node = self._saved.nodes[change.number]
        if change.step is not None:
            return [change.step]
        return [step for step in node.parts if step[0] == "["] if node.kind in SEQUENCES else []

    def _values(self, change: _Change) -> list[int]:
        node = self._saved.nodes[change.number]
        values = [each for step in self._steps(change) for each in (node.parts[step], node.keys.get(step))]
        return [value for value in values if type(value) is int]

    def _fits(self, change: _Change) -> bool:
        node, match = self._saved.nodes[change.number], self._matches[change.number]
        if match is None or node.kind == "unsaveable" or not self._unfit.isdisjoint(self._values(change)):
            return False
        loaded, made = self._load.nodes[match], node.changes or {}
        is_item = change.step is None or change.step[0] == "["
        if node.kind in SEQUENCES and is_item and made["length"] != loaded.note[0]:
            return False
        if node.kind in SEQUENCES and change.step and is_item and loaded.data is not None:
            return False
        for step in made.get("set", {}).keys() & self._steps(change):
            before, fresh = made["set"][step], loaded.parts.get(step)
            if before is not None and fresh is None and loaded.data is None:
                return False
            if before is None and fresh is not None:  # The old run added what the new code has from the start.
                before = changes.layouts(self._saved, node.parts[step])
            if before and fresh is not None and not self._is_laid_out(fresh, before):
                return False
        return True

    def _is_laid_out(self, fresh: Value, before: dict[str, str]) -> bool:
        return all(before.get(path, layout) == layout for path, layout in changes.layouts(self._load, fresh).items())

    def _needed(self) -> list[int]:
        """The nodes that must be made for the changes that are carried."""
        found: set[int] = set()
        pending = [number for change in self._carried for number in self._values(change)]
        while pending:
            if (number := pending.pop()) not in found and self._matches[number] is None:
                found.add(number)
                pending += (child for _, child in self._saved.nodes[number].edges())
        return sorted(found)

    def _drop_half_swaps(self, dropped: list[_Change]) -> None:
        """A place that keeps its buffer must not come to share it with the place to which the old run had moved it."""
        saved_as = {match: number for number, match in enumerate(self._matches) if match is not None}
        placing = defaultdict(list)
        for change in self._carried:
            for number in self._values(change):
                placing[number].append(change)
        seen: set[int] = set()
        while dropped:
            change = dropped.pop()
            if (match := self._matches[change.number]) is None:
                continue
            loaded = self._load.nodes[match]
            places = [n for step in self._steps(change) if (n := loaded.child(step)) is not None]
            kept = [saved_as[n] for n in self._buffers_in(places) if n in saved_as]
            moves = {each for number in self._with_holders(kept, seen) for each in placing[number]} & self._carried
            self._carried -= moves
            dropped += moves

    def _buffers_in(self, places: list[int]) -> Iterator[int]:
        """Those nodes of the load, and what they hold if they are plain sequences, as a pair of buffers often is."""
        for number in places:
            node = self._load.nodes[number]
            within = [child for _, child in node.edges()] if node.kind in SEQUENCES else []
            yield from (n for n in (number, *within) if self._load.nodes[n].kind not in _SHARED_FREELY)

    def fillings(self) -> list[Filling]:
        self._rebuilder.make(self.made)
        made, found = set(self.made), []
        for number, node in enumerate(self._saved.nodes):
            if (match := self._matches[number]) is not None and (node.changes or node.kind == "asked"):
                found.append(self._merged(number, match))
            elif number in made and self._rebuilder.things[number] is not LOST:
                found.append(self._rebuilder.whole(number))
        return found

    def _merged(self, number: int, match: int) -> Filling:
        rebuilder, node, loaded = self._rebuilder, self._saved.nodes[number], self._load.nodes[match]
        made = node.changes or {}
        parts = {step: fresh_part(self._load, match, step) for step in loaded.parts}
        keys = {step: fresh_key(self._load, key) for step, key in loaded.keys.items()}
        steps = [step for step in made.get("set", ()) if _Change(number, step) in self._carried]
        if has_contents := _Change(number, None) in self._carried:
            steps += self._steps(_Change(number, None))
        for step in made.get("removed", ()):
            if step[0] != "[" or node.kind not in SEQUENCES:
                parts.pop(step, None)
                keys.pop(step, None)
        for step in steps:
            value, key = rebuilder.value(node.parts[step]), rebuilder.value(node.keys.get(step, ":None"))
            if value is not LOST and key is not LOST:
                parts[step] = value
                keys |= {step: key} if step in node.keys else {}
        if made.get("order"):
            parts = {step: parts[step] for step in node.parts if step in parts} | parts
        if not has_contents:
            node = self._contents_of(match)
        return Filling(rebuilder.things[number], node, parts, keys)

    def _contents_of(self, match: int) -> Node:
        """The load keeps only digests of data, so a node that has data is left as it is."""
        loaded = self._load.nodes[match]
        if loaded.data is None:
            return loaded
        return replace(loaded, data=None) if loaded.kind in (*DEVICE, "array") else Node("fixed")


def _extents(node: Node) -> list[int]:
    return (node.about[0] or []) if node.kind in changes.ARRAYS else []


def _integers(value: Value) -> list[int]:
    if not (isinstance(value, str) and value.startswith(("int:", "tuple:"))):
        return []
    found = leaves.decode(value)
    return [each for each in (found if isinstance(found, tuple) else [found]) if type(each) is int]
