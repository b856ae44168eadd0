"""Runs each example of docs/modules.md as a program of its own. They hold their own assertions."""

import re
import runpy
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/modules.md"


def test_the_examples_work(arch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saving, loading = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    for name, code in {"saving.py": saving, "loading.py": loading}.items():
        (tmp_path / name).write_text(code.replace("ti.cpu", "arch"))
        runpy.run_path(str(tmp_path / name), {"arch": arch})
