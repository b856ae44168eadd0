"""Carries what an old run changed into a job whose code or params differ. All else keeps the new job's value."""

from collections import defaultdict
from dataclasses import dataclass, replace

from ti_flows.state import changes
from ti_flows.state.containers import SEQUENCES
from ti_flows.state.graph import Node, Value
from ti_flows.state.rebuilding import DEVICE, LOST, Filling, Rebuilder, fresh_key, fresh_part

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
        rebuilder.make(n for n, node in enumerate(self._saved.nodes) if self._matches[n] is not None or _is_code(node))
        self._unfit = self._find_unfit()
        every = [change for number in range(len(self._saved.nodes)) for change in self._changes_of(number)]
        self._carried = {change: self._late_and_loaded(change) for change in every if self._fits(change)}
        self._drop_half_swaps([change for change in every if change not in self._carried])
        self.made = sorted({number for late, _ in self._carried.values() for number in late})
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

    def _find_unfit(self) -> set[int]:
        """Nodes of the old load that this one lacks, arrays of a shape that it no longer has, and what holds those."""
        nodes, rebuilder = self._saved.nodes, self._rebuilder
        unfit = {number for number in range(len(nodes)) if rebuilder.is_missing(number)}
        shapes = {tuple(nodes[n].about[0] or ()) for n in unfit if nodes[n].kind in changes.ARRAYS} - {()}
        shapes -= {tuple(node.about[0] or ()) for node in self._load.nodes if node.kind in changes.ARRAYS}
        holders = defaultdict(list)
        for number, node in enumerate(nodes):
            if self._matches[number] is None:
                if node.kind == "given":
                    rebuilder.make([number])
                is_outdated = node.kind in changes.ARRAYS and tuple(node.about[0] or ()) in shapes
                if is_outdated or (node.kind in ("given", "member") and rebuilder.things[number] is LOST):
                    unfit.add(number)
                for _, child in node.edges():
                    holders[child].append(number)
        pending = list(unfit)
        while pending:
            new = set(holders[pending.pop()]) - unfit
            unfit |= new
            pending += new
        return unfit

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
        for step in self._steps(change):
            before, fresh = made.get("set", {}).get(step), loaded.parts.get(step)
            if before is not None and fresh is None and loaded.data is None:
                return False
            if before is None and type(node.parts[step]) is int:
                before = changes.layouts(self._saved, node.parts[step])
            if before and fresh is not None and not self._is_laid_out(fresh, before):
                return False
        return True

    def _is_laid_out(self, fresh: Value, before: dict[str, str]) -> bool:
        return all(before.get(path, layout) == layout for path, layout in changes.layouts(self._load, fresh).items())

    def _late_and_loaded(self, change: _Change) -> tuple[set[int], set[int]]:
        """The nodes that it needs made, and those of this load to which it refers."""
        late: set[int] = set()
        loaded: set[int] = set()
        pending = self._values(change)
        while pending:
            number = pending.pop()
            if (match := self._matches[number]) is not None:
                loaded.add(match)
            elif number not in late:
                late.add(number)
                pending += (child for _, child in self._saved.nodes[number].edges())
        return late, loaded

    def _drop_half_swaps(self, dropped: list[_Change]) -> None:
        """A place that keeps its buffer must not come to share it with the place to which the old run had moved it."""
        movers: dict[int | None, list[_Change]] = defaultdict(list)
        for change, (_, loaded) in self._carried.items():
            for number in loaded:
                if self._load.nodes[number].kind not in _SHARED_FREELY:
                    movers[number].append(change)
        while dropped:
            change = dropped.pop()
            if (match := self._matches[change.number]) is not None:
                for step in self._steps(change):
                    kept = self._load.nodes[match].child(step)
                    dropped += [each for each in movers.pop(kept, ()) if self._carried.pop(each, None)]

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


def _is_code(node: Node) -> bool:
    return node.kind in ("member", "named")
