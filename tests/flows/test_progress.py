"""What the bar and the log's lines say."""

import sys
from types import SimpleNamespace

import pytest
from ti_flows import progress
from ti_flows.stepping import Progress

TIMED = {"time": 300.0, "time_units": "s", "first_time": 0.0}


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize(
    ("state", "percent", "text"),
    [
        (Progress(50, 0, 1000, 10.0), "5%", "step 50 of 1,000, 10.0 steps/s, 01:35 left"),
        (Progress(50, 0, None, 10.0, until=1500.0, **TIMED), "20%", "t = 300 of 1500 s, step 50, 10.0 steps/s, 00:20"),
        (Progress(50, 0, 100, 10.0, **TIMED), "50%", "t = 300 s, step 50 of 100, 10.0 steps/s, 00:05 left"),
        (Progress(50, 0, None, 10.0), "", "basin: step 50, 10.0 steps/s"),
    ],
)
def test_progress_names_each_end_that_a_run_has(capsys, monkeypatch, is_terminal, state, percent, text):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("COLUMNS", "100")
    with progress.Bar([SimpleNamespace(name="basin")], True) as bar:
        bar.show(state)
    shown = capsys.readouterr().err
    assert text in shown and ("left" in shown) == bool(percent)
    assert (f" {percent}|" in shown) == bool(percent and is_terminal)
