"""A job's inputs, opened once for a command and all its points."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.job import Job
from ti_flows.job.model import Array
from ti_flows.messages import JobError, Where
from ti_flows.pins import Pins
from ti_flows.stages.files import JobInput, open_input, open_packed


class Inputs:
    def __init__(self, job: Job) -> None:
        self._sources = _sources(job)
        self._digests = dict(job.pins.digests)
        self._notes: list[str] = []
        self._is_recalled = job.pins.is_recalled
        self.gone: set[str] = set()
        """Arrays whose checkpoint is no longer there. Only a start from step 0 needs it."""
        self.opened = {
            name: _arranged(self._open(job, name, array.source), array)
            for name, array in job.arrays.items()
            if isinstance(array.source, str)
        }
        self.axes = {dim: _open_axis(job, dim, each.source) for dim, each in job.coords.items() if each.source}
        """The files that `coords` names, by dimension."""

    def serve(self, job: Job) -> bool:
        """Whether a point of the same sweep starts from these."""
        return _sources(job) == self._sources

    def _open(self, job: Job, name: str, location: str) -> JobInput:
        where = job.where(f"arrays.{name}.from")
        if copy := job.copies.get(f"arrays.{name}.from"):
            return open_packed(copy, where)
        if spec := job.stand_ins.get((location, name)):
            zeros = functools.partial(np.zeros, spec.shape, spec.dtype)
            return JobInput(store.Input(location, spec.shape, np.dtype(spec.dtype), zeros, spec.dims), where)
        if branch := job.pins.branches.get(name):
            return self._reopened(name, branch, where)
        try:
            found = open_input(location, name, where)
        except JobError:
            if (earlier := _earlier(job, name)) and earlier[0].source == location:
                return self._recalled(name, *earlier, where)
            raise
        if not (branch := found.source.branch):
            return found
        if branch.is_newest and (earlier := _earlier(job, name)):
            then, digest = earlier
            if (then.origin, then.array) == (branch.origin, branch.array) and then.step != branch.step:
                self._notes.append(
                    f"{where}: {name} started from step {then.step:,} of {branch.output}, whose newest checkpoint is "
                    f"now of step {branch.step:,}. To start again from that, pass --overwrite."
                )
                return self._recalled(name, replace(then, source=location, output=branch.output), digest, where)
        if found.source.unfinished:
            self._notes.append(
                f"{where}: {branch.output} is unfinished, or kept no last checkpoint, so {name} starts from its step "
                f"{branch.step:,}."
            )
            return _remembered(found)
        return found

    def _recalled(self, name: str, branch: store.Branch, digest: str, where: Where) -> JobInput:
        self._digests[name], self._is_recalled = digest, True
        return self._reopened(name, branch, where)

    def _reopened(self, name: str, branch: store.Branch, where: Where) -> JobInput:
        try:
            found = open_input(f"{branch.location}/{branch.array}", name, where)
        except JobError as error:
            self.gone.add(name)
            text, spec = f"{name} is to start from {branch.location}, which is gone. ({error})", branch.spec

            def read() -> NDArray[Any]:
                raise store.BadInput(text)

            source = store.Input(branch.location, spec.shape, np.dtype(spec.dtype), read, spec.dims, branch=branch)
            return JobInput(source, where)
        found = replace(found, source=replace(found.source, branch=branch))
        return _remembered(found) if branch.is_newest else found

    def digest(self, name: str, dtype: np.dtype[Any]) -> str:
        if name not in self._digests:
            self._digests[name] = store.digest(self.opened[name].read(dtype))
        return self._digests[name]

    def values(self, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
        values = self.opened[name].read(dtype)
        if store.digest(values) != self.digest(name, dtype):
            raise self.opened[name].where.error(f"{self.opened[name].location} has changed since the command started.")
        return values

    def pinned(self, pins: Pins) -> Pins:
        branches = {name: each.source.branch for name, each in self.opened.items() if each.source.branch}
        branches = {**pins.branches, **branches}
        return replace(pins, digests=dict(self._digests), branches=branches, is_recalled=self._is_recalled)

    def warnings(self, job: Job) -> Iterator[str]:
        yield from self._notes
        for name, each in self.opened.items():
            given, wanted = each.source.units, job.arrays[name].units
            if not same_units(given, wanted):
                yield f"{each.where}: {each.location} is in '{given}', and {name} in '{wanted}'. Nothing is converted."
        yield from self._disagreements(job)

    def _disagreements(self, job: Job) -> Iterator[str]:
        """Kernels pair the elements of two arrays by position, whatever their labels say."""
        dims = {name: each.source.dims for name, each in self.opened.items() if each.source.dims}
        dims |= {name: array.dims for name, array in job.arrays.items() if array.dims and name not in dims}
        axes = {name: each.coordinates() for name, each in self.opened.items()} if len(self.opened) > 1 else {}
        for a, b in itertools.combinations(dims, 2):
            if a not in self.opened:
                break
            where, first, second = self.opened[a].where, axes.get(a, {}), axes.get(b, {})
            is_crossed = dims[a] != dims[b] and sorted(dims[a]) == sorted(dims[b])
            if is_crossed and not (job.arrays[a].dims and job.arrays[b].dims):
                yield f"{where}: {a} has the axes {list(dims[a])}, and {b} {list(dims[b])}. Give both `dims`."
            for dim in sorted(first.keys() & second.keys()):
                one, other = first[dim].values, second[dim].values
                if one.shape == other.shape and not same_labels(one, other):
                    yield f"{where}: the inputs of {a} and {b} have different coordinates along '{dim}'."


def _sources(job: Job) -> list[object]:
    return [array.source for array in job.arrays.values()]


def same_labels(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """One file may hold them in single precision, and arithmetic may have left one a hair from zero."""
    if not {a.dtype.kind, b.dtype.kind} <= set("iuf"):
        return bool(np.array_equal(a, b))
    noise = 1e-12 * np.abs(a.astype(float)).max(initial=0, where=np.isfinite(a))
    return bool(np.allclose(a, b, rtol=1e-6, atol=noise, equal_nan=True))


def same_units(a: str | None, b: str | None) -> bool:
    return not a or not b or a.split() == b.split()


def _open_axis(job: Job, dim: str, location: str) -> JobInput:
    key = f"coords.{dim}.from"
    copy, where = job.copies.get(key), job.where(key)
    return _remembered(open_packed(copy, where) if copy else open_input(location, dim, where))


def _earlier(job: Job, name: str) -> tuple[store.Branch, str] | None:
    """The checkpoint from which the job's store started this array, and the digest of the values that it gave."""
    with contextlib.suppress(store.StoreError):  # The run itself will report that.
        if job.pins.earlier and (head := store.read_head(job.pins.earlier)) and name in head.branches:
            return head.branches[name], head.identity.facts[f"inputs.{name}"]
    return None


def _remembered(found: JobInput) -> JobInput:
    """A run that goes on drops its old checkpoints, and a later point of a sweep still needs this one."""
    return replace(found, source=replace(found.source, read=functools.cache(found.source.read)))


def _arranged(found: JobInput, array: Array) -> JobInput:
    """With each axis that `dims` names where `dims` has it. Axes of length 1 that the array has no room for go."""
    source = found.source
    given, wanted = [dim.casefold() for dim in source.dims], [dim.casefold() for dim in array.dims]
    if len(set(given)) < len(given) or len(set(wanted)) < len(wanted):
        given, wanted = list(source.dims), list(array.dims)
    if set(given).isdisjoint(wanted):
        return found
    rest = [axis for axis, dim in enumerate(given) if dim not in wanted]
    surplus = len(given) - len(wanted if array.shape is None else array.shape) - len(array.element)
    dropped = [axis for axis in rest if source.shape[axis] == 1][: max(surplus, 0)]
    rest = [axis for axis in rest if axis not in dropped]
    if len(given) - len(dropped) < len(wanted):
        return found  # The check of its shape says what is wrong.
    order = [given.index(dim) if dim in given else rest.pop(0) for dim in wanted] + rest
    shape = tuple(source.shape[axis] for axis in order)

    def read() -> NDArray[Any]:
        return source.read().transpose([*dropped, *order]).reshape(shape)

    return replace(found, source=replace(source, shape=shape, dims=tuple(source.dims[k] for k in order), read=read))
