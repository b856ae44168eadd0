"""Sets of slices of arrays."""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from ti_runtime.compiler.transform.regions import Box
from ti_runtime.runtime.view import View

Axes = tuple[int, ...]


@lru_cache(maxsize=1 << 14)
def fixed_axes(box: Box) -> Axes:
    return tuple([axis for axis, index in enumerate(box) if index is not None])


def _along(box: Box, axes: Axes) -> Box:
    return tuple([box[axis] for axis in axes])


def is_within(view: View, box: Box) -> bool:
    """A kernel may name a slice that does not exist, in a branch that it does not take."""
    return 0 not in view.shape and all(k is None or 0 <= k < n for k, n in zip(box, view.shape, strict=True))


class _Group:
    """Boxes that fix the same axes. They are looked up by some of those, in constant time."""

    def __init__(self) -> None:
        self._boxes: set[Box] = set()
        self._indexes: dict[Axes, defaultdict[Box, set[Box]]] = {}

    def __contains__(self, box: Box) -> bool:
        return box in self._boxes

    def add(self, box: Box) -> None:
        self._boxes.add(box)
        for axes, index in self._indexes.items():
            index[_along(box, axes)].add(box)

    def agreeing(self, box: Box, axes: Axes) -> Collection[Box]:
        if axes not in self._indexes:
            self._indexes[axes] = defaultdict(set)
            for each in self._boxes:
                self._indexes[axes][_along(each, axes)].add(each)
        return self._indexes[axes].get(_along(box, axes), ())

    def discard(self, box: Box) -> None:
        self._boxes.discard(box)
        for axes, index in self._indexes.items():
            index[_along(box, axes)].discard(box)


class BoxSet:
    """Most boxes are never asked about, so they are sorted into groups only when one of their array is."""

    def __init__(self) -> None:
        self._unsorted: defaultdict[View, list[Box]] = defaultdict(list)
        self._groups: defaultdict[View, defaultdict[Axes, _Group]] = defaultdict(lambda: defaultdict(_Group))

    def add(self, view: View, box: Box) -> None:
        self._unsorted[view].append(box)

    def _groups_of(self, view: View) -> dict[Axes, _Group]:
        groups = self._groups[view]
        for box in self._unsorted.pop(view, ()):
            groups[fixed_axes(box)].add(box)
        return groups

    def meets(self, view: View, box: Box) -> bool:
        own = fixed_axes(box)
        for axes, group in self._groups_of(view).items():
            if box in group if axes == own else group.agreeing(box, tuple([k for k in axes if k in own])):
                return True
        return False

    def remove(self, view: View, box: Box) -> None:
        """Those that lie wholly in `box`."""
        own = fixed_axes(box)
        for axes, group in self._groups_of(view).items():
            if axes == own:
                group.discard(box)
            elif set(own) < set(axes):
                for each in list(group.agreeing(box, own)):
                    group.discard(each)
