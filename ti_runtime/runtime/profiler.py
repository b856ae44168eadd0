"""Time by kernel, gathered under `ti.init(kernel_profiler=True)`."""

from dataclasses import dataclass

from ti_runtime.compiler import abi


@dataclass(frozen=True)
class KernelTime:
    """Of the tasks of a kernel, in milliseconds."""

    counter: int = 0
    total: float = 0.0
    min: float = 0.0
    max: float = 0.0

    @property
    def avg(self) -> float:
        return self.total / self.counter if self.counter else 0.0

    def __add__(self, other: "KernelTime") -> "KernelTime":
        least = min(self.min, other.min) if self.counter else other.min
        return KernelTime(self.counter + other.counter, self.total + other.total, least, max(self.max, other.max))


class Profile:
    """Kernels that were fused share one row."""

    def __init__(self) -> None:
        self.rows: dict[tuple[str, ...], KernelTime] = {}

    def record(self, task: abi.TaskAttributes, runs: int, seconds: float) -> None:
        each = 1e3 * seconds / runs
        self.rows[task.kernels] = self.rows.get(task.kernels, KernelTime()) + KernelTime(runs, each * runs, each, each)

    def of(self, kernel: str) -> KernelTime:
        return sum((time for kernels, time in self.rows.items() if kernel in kernels), KernelTime())

    @property
    def total(self) -> float:
        return sum(time.total for time in self.rows.values())

    def table(self) -> str:
        lines = [f"{'%':>6} {'total ms':>11} {'tasks':>8} {'mean ms':>10}  kernel"]
        for kernels, time in sorted(self.rows.items(), key=lambda row: -row[1].total):
            share, name = 100 * time.total / (self.total or 1), " + ".join(kernels) or "(serial code)"
            lines.append(f"{share:6.1f} {time.total:11.3f} {time.counter:8d} {time.avg:10.4f}  {name}")
        return "\n".join(lines)
