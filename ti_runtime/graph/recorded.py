"""What has become of a program's ordinary calls."""

from ti_runtime.runtime import program


def explain_recorded() -> str:
    """The graphs that have been recorded from ordinary calls: how often each ran, and what `explain` says of it."""
    owner = program.current()
    if owner.why_not_recording:
        return f"Calls are not recorded, because {owner.why_not_recording}."
    with owner.lock:
        return owner.queue.planner.explain()
