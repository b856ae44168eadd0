import os
import shutil
import subprocess

import pytest


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "TI_FRAMES", "TI_MAX_FRAMES", "TI_GUI_SHOW"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def display():
    """The name of an X server of our own."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        assert not os.environ.get("CI"), "CI must test real windows, which needs Xvfb and xdotool"
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp", "-screen", "0", "800x600x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{int(server.stdout.readline())}"
        server.terminate()
