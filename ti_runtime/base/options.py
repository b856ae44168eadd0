"""The settings that affect generated code."""

from dataclasses import dataclass

_MODEST_BYTES = 64 << 20  # A plan may take these without asking how much memory is free.


@dataclass(frozen=True)
class Options:
    optimize: bool = True
    fast_math: bool = True
    threads: int = 1  # CPU: the most that will ever run one task
    compute_capability: int = 0  # CUDA: 90 for sm_90
    portable: bool = False  # the code must run on other processors than this one
    x86_level: int = 1  # portable CPU code may use the instructions of this level of x86-64: 3 has AVX2, 4 AVX-512
    spare_memory: int = 0  # bytes that a plan may take for shadows of its arrays
    for_members: bool = False  # CUDA: a task's grid has a row of blocks for each member of an ensemble
    skipped: frozenset[str] = frozenset()  # optimisations, by their names in `compiler/passes`

    def runs(self, optimisation: str) -> bool:
        return self.optimize and optimisation not in self.skipped

    def may_take(self, size: int) -> bool:
        """Whether one task may have so many bytes for a copy of its data."""
        return size <= max(_MODEST_BYTES, self.spare_memory // 4)
