"""`--shard I/N`: every Nth point of a sweep, so that the tasks of a job array fill one output at once."""

import re
from dataclasses import dataclass

from ti_flows.job import limits
from ti_flows.messages import JobError


@dataclass(frozen=True)
class Shard:
    index: int = 1
    """From 1."""
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """0 stands for N, so that an array may count from either 0 or 1."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
        index, count = map(int, match.groups()) if match else (0, 0)
        if not (index <= count and 1 <= count <= limits.SWEEP_POINTS):
            raise JobError(
                f"A shard is I/N, such as 3/8, with I at most N and N from 1 to {limits.SWEEP_POINTS:,}, "
                f"but it is '{text}'."
            )
        return cls(index or count, count)

    @property
    def is_whole(self) -> bool:
        return self.count == 1

    def of(self, size: int) -> range:
        """The numbers of its points. They are spread out, since neighbours cost about the same."""
        return range(self.index - 1, size, self.count)

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


WHOLE = Shard()
