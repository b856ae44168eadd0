"""The run that a job continues from."""

from dataclasses import dataclass, replace

from ti_flows.store.backends.locations import open_backend, real, split
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import BadInput, Damaged, Refused
from ti_flows.store.format.head import SWEEP, Checkpoint, Head, Link, Parent
from ti_flows.store.format.identity import Identity
from ti_flows.store.reading.heads import head_of
from ti_flows.store.writing import schemes


@dataclass(frozen=True)
class ParentStore:
    backend: Backend
    head: Head

    def pin(self, checkpoint: Checkpoint) -> Parent:
        return Parent(self.backend.location, self.head.origin, checkpoint.path)

    def pinned(self, parent: Parent) -> Checkpoint | None:
        """The checkpoint that a store began with, if this one holds it."""
        same = (each for each in self.head.checkpoints if each.path == parent.checkpoint)
        return next(same, None) if self.head.origin == parent.origin else None

    def lineage(self, checkpoint: Checkpoint, identity: Identity) -> tuple[Link, ...]:
        """That of a store which begins with this checkpoint. The files of earlier jobs stay with the parent."""
        differences = tuple(schemes.differences(self.backend, self.head, identity))
        link = Link(checkpoint.step, checkpoint.time, self.backend.location, self.head.identity.hash, differences)
        return (*(replace(each, files={}) for each in self.head.lineage), link)


def find_parent(location: str) -> ParentStore | None:
    """None if it is gone, or too damaged to tell what it is."""
    backend = open_backend(location)
    try:
        head = head_of(backend)
    except Damaged:
        return None
    return ParentStore(backend, head) if head and head.identity.facts else None


def open_parent(location: str, output: str) -> ParentStore:
    """Refuses a location that has no checkpoint to begin with."""
    backend = open_backend(location)
    check_apart(backend.location, output)
    if backend.read(SWEEP) is not None:
        raise BadInput(f"continue_from: {backend.location} holds a sweep. Name the folder of one of its points.")
    try:
        head = head_of(backend)
    except Damaged as error:
        raise BadInput(f"continue_from: {error}") from None
    if head is None or not head.identity.facts:
        raise BadInput(f"continue_from: there is no run at {backend.location}.")
    if head.ensemble:
        raise BadInput(f"continue_from: {backend.location} holds an ensemble, and a run can go on only from a run.")
    if not head.checkpoints:
        raise BadInput(f"continue_from: {backend.location} has no checkpoint.")
    return ParentStore(backend, head)


def check_apart(location: str, output: str) -> None:
    if real(open_backend(location).location) == real(output):
        raise Refused(
            f"continue_from: {output} is this job's own output. Choose another output, "
            "or leave continue_from out and pass --accept-changes to go on in place."
        )


def is_same_parent(parent: Parent | None, location: str | None) -> bool:
    """Whether a job names the run that its store began with, which may since have been moved, replaced or deleted."""
    if parent is None or location is None:
        return parent is None and location is None
    location = open_backend(location).location
    if real(location) == real(parent.output):
        return True
    has_its_name = split(location)[1] == split(parent.output)[1]
    if (found := find_parent(location)) is None:
        return has_its_name
    return found.pinned(parent) is not None or (has_its_name and parent.origin in ("", found.head.origin))
