"""Runs the examples of the manual's pages on jobs, in order: a block with a title is a file, and the rest are run."""

import re
import shlex
import shutil

import pytest
from ti_flows.cli import main

from tests.flows.helpers import ROOT

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.mark.parametrize(
    "page",
    [
        "solvers",
        "time",
        "changes",
        "jobs",
        "running",
        "sweeps",
        "ensembles",
        "pipelines",
        "data",
        "fitting",
        "notebooks",
        "prefect",
    ],
)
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


def test_the_table_of_commands_has_those_of_the_help(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    commands = re.findall(r"^    (\w+) ", capsys.readouterr().out, re.MULTILINE)
    table = (ROOT / "docs/running.md").read_text().partition("| Command |")[2].partition("\n\n")[0]
    assert len(commands) > 1 and re.findall(r"^\| `(\w+)", table, re.MULTILINE) == commands
