"""Reading a store's head, and the attempts that came before it."""

from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged
from ti_flows.store.format import records
from ti_flows.store.format.head import ROOT, Attempt, Head, attempt_key
from ti_flows.store.format.root import decode_root


def head_of(backend: Backend) -> Head | None:
    root = backend.read(ROOT)
    return None if root is None else decode_root(root, backend.location)


def read_head(output: str) -> Head | None:
    """What the store at `output` has committed, or None if there is none."""
    return head_of(open_backend(output))


def read_attempt(backend: Backend, epoch: int) -> Attempt | None:
    """None if its file is missing."""
    data = backend.read(key := attempt_key(epoch))
    try:
        return None if data is None else records.loads(Attempt, data)
    except records.Malformed as error:
        raise Damaged(f"{key} is damaged ({error})") from None
