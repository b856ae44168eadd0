"""Runs the examples of docs/language.md as one program. A `text` block is what the example before it prints."""

import re
import runpy
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/language.md"


def test_the_examples_print_what_the_page_says(arch, tmp_path, capsys):
    python, text = (
        "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE.read_text())) for language in ("python", "text")
    )
    (program := tmp_path / "language.py").write_text(python.replace("arch=ti.gpu", "arch=arch"))
    runpy.run_path(str(program), {"arch": arch})
    assert capsys.readouterr().out == text
