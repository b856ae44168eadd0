"""`ti.seed`."""

import operator

from ti_runtime.runtime import program
from ti_runtime.runtime.aside import JOBS
from ti_runtime.values.trace import require_python_scope


def seed(number: int) -> None:
    """From now on `ti.random` gives what it would after `ti.init(random_seed=number)`.

    In a job the job's seed holds, and `number` chooses among its sequences. That is a state which checkpoints keep.
    """
    require_python_scope("ti.seed")
    if not hasattr(number, "__index__"):
        raise TypeError(f"A seed must be an integer, not {number!r}")
    number = operator.index(number)
    with (owner := program.current()).lock:
        if JOBS.is_visiting:
            owner.launch_number = number * 0x9E3779B97F4A7C15 % (1 << 62)  # far from that of any other number
        else:
            owner.set_seed(number)
            owner.launch_number = 0
