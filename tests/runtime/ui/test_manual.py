import re
import runpy
from pathlib import Path

import numpy as np

import ti_runtime as ti


def test_the_examples_draw_what_they_describe(cpu, monkeypatch, tmp_path):
    page = (Path(__file__).parents[3] / "docs/windows.md").read_text()
    source = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    (script := tmp_path / "windows.py").write_text(source.replace("ti.gpu", "ti.cpu"))
    monkeypatch.setenv("TI_FRAMES", str(tmp_path / "frames"))
    monkeypatch.setenv("TI_MAX_FRAMES", "2")
    runpy.run_path(str(script))
    wave, balls = (ti.tools.imread(tmp_path / folder / "000001.png") / 255 for folder in ("frames", "frames-2"))
    assert np.allclose(wave[:, 120, 0], 0.5 + 0.5 * np.sin(0.2 * abs(np.arange(320) - 160) - 0.1), atol=0.005)
    red, green, _ = balls[320, 240]
    assert red > 0.17 and abs(green / red - 5 / 9) < 0.06
