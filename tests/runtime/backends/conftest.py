import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import ti_runtime


@pytest.fixture
def start(tmp_path):
    """Starts a program in a process of its own, with `ti` imported."""
    started = []

    def start(source, **environment):
        script = tmp_path / f"program{len(started)}.py"
        script.write_text("import ti_runtime as ti\n" + textwrap.dedent(source))
        path = os.pathsep.join(filter(None, [str(Path(ti_runtime.__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        env = os.environ | {"PYTHONPATH": path} | environment
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, script], env=env, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def output_of():
    def output_of(process):
        output, errors = process.communicate(timeout=240)
        assert process.returncode == 0, errors
        return output

    return output_of
