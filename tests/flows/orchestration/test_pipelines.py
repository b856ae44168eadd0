import re
from pathlib import Path

import pytest
import ti_flows
from ti_flows import store

from tests.flows.helpers import assert_counter, counter_after, eventually, execute, store_of, wait_for_checkpoint

pytestmark = pytest.mark.xdist_group("prefect")
DRAWING = """
import pandas
from matplotlib.figure import Figure

def draw(results):
    return Figure(), pandas.DataFrame({"<b>name": ["a|b"], "value": [0.123456789]}), {"last": results.step[-1]}
"""


def graph(server, run):
    """Each stage's state and the stages that it has edges from, as the UI draws them."""
    nodes = dict(server.call("GET", f"/flow_runs/{run['id']}/graph-v2")["nodes"])
    names = {key: node["label"].partition(" / ")[2] for key, node in nodes.items()}
    return {
        names[key]: (server.state({"id": key})["name"], *sorted({names[each["id"]] for each in node["parents"]}))
        for key, node in nodes.items()
    }


def test_the_graph_shows_each_stage_with_its_dependencies_and_the_report_what_after_made(folder, server):
    folder.write("draw.py", DRAWING)
    needs = "{good: {job: counter.yaml, after: 'draw.py:draw'}, bad: {job: heat.yaml, params: {alpha: 1e30}}}"
    with pytest.raises(ti_flows.RunError, match="bad failed"):
        ti_flows.run("counter.yaml", ["name=graphed", "output=top", f"needs={needs}"])
    pipeline = server.runs("graphed")[0]
    assert (pipeline["name"], pipeline["state_type"]) == ("graphed pipeline", "FAILED")
    assert graph(server, pipeline) == {
        "good": ("Completed",),
        "good.after": ("Completed", "good"),
        "bad": ("Failed",),
        "graphed": ("Skipped", "bad", "good"),
    }
    report = server.artifacts(pipeline)["markdown"]
    links = dict(re.findall(r"^\| (\S+) .*flow-run/([\w-]+)\)", report, re.MULTILINE))
    assert sorted(server.tasks({"id": links["good"]}, 3)) == ["build", "compile", "run"]
    assert "| graphed | skipped |" in report
    made = server.artifacts({"id": links["good.after"]})["markdown"]
    assert "base64" in made and "| `<b>name` | value |" in made and "| `a\\|b` | 0.123457 |" in made
    assert "| last |  | 10 |" in made


def test_a_deployed_pipeline_shares_what_it_needs_between_runs_and_replaces_nothing(folder, server, deploy):
    warm = "needs.warm=counter.yaml", "needs.warm.output=warm", "arrays.x.from=warm"
    deploy("piped", *warm)
    Path("counter.yaml").rename("kept.yaml")
    first, second, third = (server.trigger("piped", steps=steps) for steps in (1, 2, 3))
    assert execute(first).is_completed() and execute(second).is_completed()
    assert graph(server, second) == {"warm": ("Cached",), "piped": ("Completed", "warm")}
    assert ti_flows.open(store_of(second, "out")).x[-1, 0] == counter_after(12)

    folder.edit("counter.py", "+ add", "+ 2 * add")
    assert execute(third).is_completed()
    assert ti_flows.open(store_of(third, "out")).x[-1, 0] == counter_after(13, 2)
    assert_counter("warm", 10)
    assert_counter(store_of(third, "."), 10, add=2)


def test_a_continue_schedule_adds_steps_only_to_the_last_stage_and_a_retry_adds_none(folder, server, deploy):
    deploy(
        "piped-on", "needs.warm=counter.yaml", "needs.warm.output=warm", "schedule={cron: 0 2 * * *, mode: continue}"
    )
    runs = [server.trigger("piped-on") for _ in range(2)]
    assert all(execute(run).is_completed() for run in runs)
    server.set_state(runs[0], "SCHEDULED")
    assert "2 already finished" in execute(runs[0]).message
    assert_counter("warm", 10)
    assert_counter("out", 20)


def test_cancel_checkpoints_the_running_stage(folder, server):
    needs = "needs.long={job: counter.yaml, steps: 1e15}"
    process = folder.start("ti_flows", "run", "heat.yaml", "name=halted", needs)
    wait_for_checkpoint("out")
    [run] = server.runs("halted")
    server.set_state(run, "CANCELLING")
    assert (process.wait(), store.read_head("out").state, "Traceback" in process.text) == (130, "stopped", False)
    eventually(lambda: graph(server, run) == {"long": ("Cancelled",)}, "the stage's state")
    assert "The checkpoint at step" in server.wait_for_state(run, "CANCELLED")["message"]
