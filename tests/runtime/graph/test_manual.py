"""Runs the examples of a page as one program. A `text` block is what the example before it prints."""

import re
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["derivatives.md", "graphs.md", "recording.md"])
def test_the_examples_print_what_the_page_says(arch, tmp_path, capsys, page):
    def blocks(language):
        return "".join(re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL))

    assert "arch=ti.gpu" in blocks("python")
    program = tmp_path / "examples.py"
    program.write_text(blocks("python").replace("arch=ti.gpu", "arch=arch"))
    runpy.run_path(str(program), {"arch": arch})
    assert re.sub(r"One launch of one block .*\n", "", capsys.readouterr().out) == blocks("text")
