"""Starts programs that record by other rules than the usual ones, and tells what they launch."""

import ti_runtime as ti
from ti_runtime.runtime import program
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.recording.calls import Policy

AT_ONCE = {"at_once": True, "in_background": False}
QUICK_TO_LEARN = {"patience": 1e-9, "fewest_turns": 2, "watching_share": 1e9, "in_background": False}


def record(monkeypatch, arch=ti.cpu, tick=1000.0, **rules):
    """With the usual `tick`, calls wait however long the test is held up."""
    for name in ("_CPU_TICK_SECONDS", "_GPU_TICK_SECONDS"):
        monkeypatch.setattr(f"ti_runtime.runtime.recording.queue.{name}", tick)
    monkeypatch.setattr(Policy, "usual", lambda *_: Policy(**{"most_seconds": 1000.0} | rules))
    ti.init(arch=arch, enable_fallback=False)


def watch_launches(monkeypatch):
    """A list that gets the name of whatever is launched from now on."""
    names, submit = [], Launcher.submit
    monkeypatch.setattr(Launcher, "submit", lambda self, binding: names.append(self.name) or submit(self, binding))
    return names


def calls_wait():
    return bool(program.current().queue.waiting)


def graphs():
    """What `explain_recorded` says of each graph's launches, without the reasons."""
    found = []
    for line in ti.graph.explain_recorded().splitlines():
        if line.startswith("Recorded"):
            found.append([])
        elif line.startswith("  ") and not line.endswith("."):
            found[-1].append(line[2:])
    return found
