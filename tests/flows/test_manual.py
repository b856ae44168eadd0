"""Runs the examples of the manual's pages on jobs, in order: a block with a title is a file, and the rest are run."""

import re
import shlex
import shutil

import pytest
from ti_flows.cli import main

from tests.flows.helpers import ROOT

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.mark.parametrize("page", ["jobs", "running", "sweeps", "prefect"])
def test_the_examples_work(folder, server, page):
    shutil.copy(ROOT / "configs/heat.yaml", folder.path)
    text = (ROOT / f"docs/{page}.md").read_text()
    blocks = re.findall(r'^```(python|sh|yaml)(?: title="(.*?)")?\n(.*?)^```', text, re.MULTILINE | re.DOTALL)
    assert blocks
    for index, (language, title, code) in enumerate(blocks):
        if title:
            folder.write(title, code)
        elif language == "python":
            exec(compile(code, folder.write(f"example_{index}.py", code), "exec"), {"__name__": "example"})
        else:
            for line in code.splitlines():
                program, *arguments = shlex.split(line)
                assert (program, main(arguments)) == ("ti-flows", 0), line
