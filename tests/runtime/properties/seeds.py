"""What the property tests share. `TI_FUZZ_SEEDS=500` runs that many seeds of each, and `500:800` a stretch of them."""

import os
import runpy


def seeds(quick):
    """The seeds to run: `quick`, unless the environment asks for others."""
    chosen = os.environ.get("TI_FUZZ_SEEDS")
    return range(*map(int, chosen.split(":"))) if chosen else quick


def load(source, path):
    """The names that `source` defines. Kernels must be in a file."""
    path.write_text("import ti_runtime as ti\n\n" + source)
    return runpy.run_path(str(path))
