"""`after.json`: the files that a job's `after` has made beside its results, and what from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ti_flows.store.format.head import Need, stamp_of

AFTER = "after"
RECORD = "after.json"
DATASET = "after.zarr"
FORMAT = 1
_KEY = re.compile(r"after\.zarr(/(?!\.\.?(/|$))[^/]+)+|after(-[\w.-]+)?\.(csv|png)")


def is_own_key(key: str) -> bool:
    """A record that lists any other is damaged, and nothing is deleted on its word."""
    return bool(_KEY.fullmatch(key))


@dataclass(frozen=True)
class AfterRecord:
    function: str
    sources: Mapping[str, str]
    """The text of its file, and of those that it imports from beside it."""
    results: str
    """The stamp of the job's own."""
    needs: Mapping[str, Need] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Their hashes. Until it is finished, these are the files that it may have, and have none."""
    is_finished: bool = False
    format: int = FORMAT

    @property
    def stamp(self) -> str:
        """No job reads a figure."""
        return stamp_of({key: value for key, value in self.files.items() if not key.endswith(".png")})

    @property
    def names(self) -> list[str]:
        """Of what it has in the output's own folder."""
        return list(dict.fromkeys(key.partition("/")[0] for key in self.files))
