import re
import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["arrays", "sparse"])
def test_the_examples_print_what_the_page_says(arch, name, tmp_path, capsys):
    page = (Path(__file__).parents[3] / f"docs/{name}.md").read_text()
    sources, outputs = zip(*re.findall(r"```python\n(.*?)```\n+```text\n(.*?)```", page, re.DOTALL), strict=True)
    assert len(sources) == page.count("```python")
    (script := tmp_path / "arrays.py").write_text("".join(sources).replace("ti.gpu", "arch"))
    runpy.run_path(str(script), {"arch": arch})
    assert capsys.readouterr().out == "".join(outputs)
