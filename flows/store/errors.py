"""What can go wrong with a store. Every message is complete and fit to show without a traceback."""


class StoreError(Exception):
    """The base of all errors below."""


class Refused(StoreError):
    """The request is at fault and nothing was changed, so trying again as it stands cannot help."""


class DifferentJob(Refused):
    """The store holds the results of another job."""


class StoreBusy(Refused):
    """Another writer holds the store."""

    @classmethod
    def by(cls, location: str, holder: object) -> "StoreBusy":
        return cls(f"{location} is being written by {holder}. Wait for it, stop it or choose another output.")


class NotAStore(Refused):
    """The location holds no store, files that a store would overwrite, or a store in a newer format."""


class BadInput(Refused):
    """An input array is missing, damaged or not an array."""


class StoreUnavailable(StoreError):
    """A read or a write failed: a full disk, no permission, an unreachable server. What was committed is intact."""


class Superseded(StoreError):
    """This writer's lease lapsed and another writer has claimed the store."""


class Damaged(StoreError):
    """Stored bytes are missing or are not what was written."""
