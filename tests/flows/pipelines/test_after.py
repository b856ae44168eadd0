import io
from pathlib import Path

import matplotlib.figure
import numpy as np
import pandas
import pytest
import ti_flows
import xarray
from PIL import Image
from ti_flows import store
from ti_flows.cli import main
from ti_flows.pipelines.returned import files_of
from ti_flows.store.format.after import AfterRecord
from ti_flows.store.reading.after import open_after, read_after
from ti_flows.store.writing.after import remove_after, write_after

from tests.flows.helpers import counter_after
from tests.flows.pipelines.studies import ends

LAST = """
from scale import FACTOR

def last(results, other):
    gap = results.x.isel(step=-1, cell=0).astype(float) - other.x.isel(step=-1, cell=0).astype(float)
    return {"gap": FACTOR * gap, "table": results.x.isel(cell=0).to_pandas()}
"""


def test_it_takes_needed_results_by_name_and_an_edit_reruns_only_it(folder, capsys):
    folder.write("last.py", LAST)
    folder.write("scale.py", "FACTOR = 1")
    folder.write(
        "job.yaml", "extends: counter.yaml\nafter: last.py:last\nneeds: {other: {job: counter.yaml, params: {add: 2}}}"
    )

    def run(*overrides):
        return list(ends(ti_flows.run("job.yaml", overrides, local=True)).values())

    assert run() == ["completed"] * 3
    gap = counter_after(10) - counter_after(10, 2)
    assert ti_flows.open("out", "after").gap == gap
    assert Path("out/after-table.csv").read_text() == f"step,x\n0,7\n10,{counter_after(10)}\n"

    folder.write("scale.py", "FACTOR = 1 / 0")
    with pytest.raises(ti_flows.JobError, match=r"scale\.py:1: ZeroDivisionError"):
        run()
    folder.write("scale.py", "FACTOR = None")
    with pytest.raises(ti_flows.RunError, match=r"2 already finished, 1 failed(.|\n)*last\.py:6: TypeError"):
        run()
    assert ti_flows.open("out", "after").gap == gap

    # Only `after` takes the other job, so the job's own run is not stale when that goes on.
    folder.write("scale.py", "FACTOR = 2")
    assert "its code has changed" in ti_flows.check("job.yaml").plan
    assert run("needs.other.steps=11") == ["completed", "unchanged", "completed"]
    assert ti_flows.open("out", "after").gap == 2 * (counter_after(10) - counter_after(11, 2))

    Path("out/after-table.csv").unlink()
    assert "after-table.csv is missing" in ti_flows.check("job.yaml", ["needs.other.steps=11"]).plan
    assert (main(["verify", "out"]), "after-table.csv is missing" in capsys.readouterr().out) == (1, True)
    ti_flows.run("counter.yaml", ["steps=12"], local=True)
    with pytest.raises(ti_flows.JobError, match="have changed since `after` ran"):
        ti_flows.open("out", "after")


def test_each_kind_of_thing_that_it_returns_becomes_a_file(output):
    figure, array = matplotlib.figure.Figure(), xarray.DataArray([1.5, 2.5], {"edges": ["cold", "hot"]}, name="peak")
    lines = figure.subplots().plot([1, 2])
    frame = pandas.DataFrame({"a": [1, 2]})
    files = files_of((array, {"best": 3, "fit": [0.5, 2], "../A b": frame, "a/b": frame}, lines, figure, None), "f")
    assert [key for key in files if "zarr" not in key] == [
        "after-A-b.csv",
        "after-a-b-2.csv",
        "after.png",
        "after-2.png",
    ]
    assert files["after-A-b.csv"] == b"a\n1\n2\n" and Image.open(io.BytesIO(files["after.png"])).width > 500
    write_after(output, AfterRecord("f", {}, "stamp"), files)
    data = open_after(output, "stamp")
    assert (data.peak.sel(edges="hot"), data.best, data.fit.values.tolist()) == (2.5, 3, [0.5, 2])
    write_after(output, AfterRecord("f", {}, "stamp"), files_of(np.float32(4), "f"))
    assert dict(open_after(output, "stamp").data_vars) == {"f": 4}
    assert store.read_file(f"{output}/after.png") is None
    with pytest.raises(TypeError, match="f returned a set, and may return a Dataset"):
        files_of({1}, "f")


def test_it_replaces_and_deletes_only_what_it_wrote(folder, disk):
    record = AfterRecord("f", {}, "stamp")
    folder.write("out/after.png", "mine")
    with pytest.raises(store.NotAStore, match=r"after\.png was not written by `after`"):
        write_after(disk, record, {"after.png": b"new"})
    write_after(disk, record, files_of(1, "f") | {"after.csv": b"a"})
    folder.write("out/after.zarr/notes.txt", "mine")
    remove_after(disk)
    assert sorted(path.name for path in Path(disk).rglob("*")) == ["after.png", "after.zarr", "notes.txt"]
    write_after(disk, record, {"after.csv": b"a"})
    folder.edit("out/after.json", "after.csv", "after.zarr/../../counter.py")
    with pytest.raises(store.NotAStore, match="it lists a file that `after` does not write"):
        read_after(disk)
