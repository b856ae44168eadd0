"""Loads a program as a job's process does, and resumes it in a second load."""

import itertools
import linecache
import random
import sys
import textwrap
import types

import numpy as np
from ti_flows.state import Tracker

from ti_runtime import tooling

PRELUDE = "import numpy as np, ti_runtime as ti\n"
_files = itertools.count()


class Loaded:
    """Its attributes are the program's variables. The variable `sim`, if there is one, is the model."""

    def __init__(self, source, given=None, seed=0, **params):
        source, file = PRELUDE + textwrap.dedent(source), f"<program {next(_files)}>"
        linecache.cache[file] = len(source), None, source.splitlines(True), file
        self.module, self.warnings = types.ModuleType("program"), []
        vars(self.module).update(params)
        before = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        sys.modules["program"] = self.module
        try:
            exec(compile(source, file, "exec"), vars(self.module))
            self.tracker = Tracker([self.module], vars(self.module).get("sim"), given or {})
        finally:
            del sys.modules["program"]
            random.setstate(before[0])
            np.random.set_state(before[1])

    def __getattr__(self, name):
        return getattr(self.module, name)

    def run(self, code):
        with self.tracker.running():
            exec(textwrap.dedent(code), vars(self.module))
        return self

    @property
    def names(self):
        """Two loads share one program here, so each has the other's fields as those that no path leads to."""
        return [name for name in self.tracker.device_arrays if not name.startswith("<field")]

    def capture(self):
        return self.tracker.capture(self.warnings.append)

    def take_over(self, old, inherited=False):
        for name, view in old.tracker.device_arrays.items():
            ours = self.tracker.device_arrays.get(name)
            if ours and ours.handle is None and (ours.type, ours.shape) == (view.type, view.shape):
                tooling.array_over(ours).from_numpy(tooling.read_values(view))
        self.tracker.restore(old.capture(), self.warnings.append, inherited=inherited)
        return self


def resumed(source, code=""):
    """The program after `code` has run, and a fresh load that has taken over from it."""
    old = Loaded(source).run(code)
    return old, Loaded(source).take_over(old)
