"""What a command found when it first read a job's files. Every later reading, in any process, must agree with it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ti_flows.store import Branch


@dataclass(frozen=True)
class Pins:
    time: float = 0.0
    """When the command began to read."""
    sources: Mapping[str, bytes] = field(default_factory=dict)
    """The user's Python files, by absolute path."""
    module: str = ""
    """The hash of a saved module."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """Of each array's starting values, by its name."""
    branches: Mapping[str, Branch] = field(default_factory=dict)
    """The checkpoint from which each array starts, where that is another run's."""
    earlier: str = ""
    """A store that this job may have begun. It knows which checkpoints the job started from."""
    is_recalled: bool = False
    """Whether some input is as that store recorded it, and not as a new run would find it."""
    variants: Mapping[tuple[str, ...], "Pins"] = field(default_factory=dict)
    """Of a sweep over inputs: for each combination of their labels, what was found of the inputs."""

    def without(self, arrays: Collection[str]) -> "Pins":
        digests = {name: digest for name, digest in self.digests.items() if name not in arrays}
        return replace(self, digests=digests, branches={k: v for k, v in self.branches.items() if k not in arrays})

    def of_variant(self, labels: tuple[str, ...]) -> "Pins":
        if (found := self.variants.get(labels)) is None:
            return self
        return replace(found, time=self.time, sources=self.sources, module=self.module)
