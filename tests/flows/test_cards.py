"""What a notebook shows of results and jobs."""

from xml.etree import ElementTree

import ti_flows
from ti_flows import Result

MARKUP = "<script>a & 'b'</script>"


def cells_of(thing):
    """The text of each row. Markup that was not escaped would be missing from it."""
    tree = ElementTree.fromstring(thing._repr_html_())
    return [tree.find("strong").text, *([cell.text or "" for cell in row] for row in tree.iter("tr"))]


def test_a_result_speaks_of_its_clock_and_its_ending():
    result = Result("sea", MARKUP, "completed", 0, 236, 2.0, time=1500.0, time_units="s", ended_by="time")
    assert str(result).startswith("sea: ran to t = 1500 s, steps 0 to 236 in 2 s (118.0 steps/s).")
    assert repr(result) == f"<Result sea: completed at t = 1500 s, step 236, in {MARKUP}>"
    assert cells_of(result) == [
        "sea: completed",
        ["Steps", "0 to 236"],
        ["Time", "1500 s"],
        ["Ended by", "until.time"],
        ["Took", "2 s (118.0 steps/s)"],
        ["Output", MARKUP],
    ]


def test_a_large_sweep_shows_its_failures_first_and_stays_short():
    points = [Result(f"p{k}", "out", "completed", 0, 5) for k in range(999)]
    sweep = Result.of_points(MARKUP, "out", [*points, Result("last", "out", "failed", error=MARKUP)], 1.0)
    assert repr(sweep) == f"<Result {MARKUP}: 999 completed, 1 failed, in out>"
    shown = cells_of(sweep)
    assert shown[0] == f"{MARKUP}: failed"
    assert shown[5:7] == [["last", "failed", "", MARKUP], ["p0", "completed", "step 5", ""]]
    assert len(shown) == 55 and "and 950 more" in sweep._repr_html_()


def test_a_job_and_its_check_show_what_would_run(folder):
    job = ti_flows.load("counter.yaml", {"output": "a<b>", "sweep.add": [1, 2]})
    output = str(folder.path / "a<b>")
    assert repr(job) == f"<Job counter: 10 steps, 2 points, into {output}>"
    assert ["Sweep", "2 points, of add"] in cells_of(job) and ["Output", output] in cells_of(job)
    checked = ti_flows.check(job)
    assert repr(checked).startswith("<Compiled counter: valid, needs 8.0 KiB on ")
    assert cells_of(checked)[-1][0] == "step" and cells_of(checked)[-1][1].startswith("advance(")
