import textwrap
from pathlib import Path

import pytest
import ti_flows

from tests.flows.stepping.conftest import arch  # noqa: F401


class Lab:
    """A folder with `solver.py` and `job.yaml`."""

    def write(self, code, job):
        Path("solver.py").write_text("import ti_runtime as ti\n" + textwrap.dedent(code))
        Path("job.yaml").write_text("kernels: solver.py\noutput: out\n" + textwrap.dedent(job).lstrip())

    def edit(self, name, old, new):
        text = Path(name).read_text()
        assert old in text
        Path(name).write_text(text.replace(old, new))

    def run(self, *overrides, **options):
        self.result = ti_flows.run("job.yaml", list(overrides), local=True, **options)
        return ti_flows.open(self.result.output).load()

    def refusal(self, *overrides):
        with pytest.raises(ti_flows.JobError) as caught:
            ti_flows.run("job.yaml", list(overrides), local=True)
        return str(caught.value)

    def failure(self, *overrides):
        with pytest.raises(ti_flows.RunError) as caught:
            ti_flows.run("job.yaml", list(overrides), local=True)
        return str(caught.value)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Lab()
