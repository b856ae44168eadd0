import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
from ti_flows import store
from ti_flows.store.reading.summary import find_stores

from tests.flows.store.driver import Run, complete, contents, files, identity, shown_steps


def test_a_digest_is_blind_to_memory_order_and_endianness_but_not_to_values():
    values = np.arange(12, dtype="<f4").reshape(3, 4)
    assert store.digest(values) == store.digest(np.asfortranarray(values)) == store.digest(values.astype(">f4"))
    assert store.digest(values) != store.digest(values[::-1])


def test_spellings_of_one_value_are_one_job():
    assert identity(2).hash == identity(2.0).hash == identity(np.float64(2)).hash
    assert identity([1, 2.5]).hash == identity(np.array([1.0, 2.5])).hash
    assert identity(saved=["a", "b"]).hash == identity(saved=["b", "a"]).hash
    assert len({identity(value).hash for value in (0.0, -0.0, 0.1, np.nextafter(0.1, 1), 2**60, 2**60 + 1)}) == 6


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"alpha": 0.5}, "params.alpha: 1 in the store, 0.5 in this job"),
        ({"seed": 3}, "seed: 0 in the store, 3 in this job"),
        ({"kernels": {"step": "other"}}, "kernels.step: the kernels"),
        ({"inputs": {"u": "abc"}}, "arrays.u.from: the starting values have changed"),
        ({"arrays": {"v": ((2, 3), "f4")}}, "arrays.v: absent in the store, float32[2, 3] in this job"),
        ({"save_every": 5}, "save.every: 1 in the store, 5 in this job"),
    ],
)
def test_a_different_job_is_told_what_differs(disk, change, named):
    complete(disk, 1)
    with pytest.raises(store.DifferentJob, match="--overwrite") as refusal:
        store.dry_run(disk, identity(**change), 1)
    assert named in str(refusal.value)
    assert len(str(refusal.value).splitlines()) == 3


def test_the_same_job_starts_resumes_does_nothing_or_extends(output):
    def decision(steps, **options):
        seen = store.dry_run(output, identity(), steps, **options)
        return seen.action, seen.step, seen.target

    assert decision(4) == ("start", 0, 4)
    assert files(output) == set()
    with Run(output, 4) as run:
        run.advance(3)
    assert decision(4) == decision(9, more=True) == ("resume", 2, 4)
    complete(output, 4, flow_run_id="first")
    assert decision(4) == ("nothing", 4, 4)
    assert decision(7) == decision(3, more=True, flow_run_id="second") == ("extend", 4, 7)
    assert decision(4, overwrite=True) == ("start", 0, 4)
    with pytest.raises(store.DifferentJob, match="already at step 4, and this job has steps: 3"):
        decision(3)


def test_a_retry_neither_overwrites_again_nor_adds_its_steps_twice(disk):
    with Run(disk, 4, overwrite=True, flow_run_id="a") as run:
        run.advance(2)
    assert complete(disk, 4, overwrite=True, flow_run_id="a").resumed.step == 2
    assert complete(disk, 2, more=True, flow_run_id="b").decision.target == 6
    assert complete(disk, 2, more=True, flow_run_id="b").decision.action == "nothing"


def test_a_refused_or_needless_run_changes_no_file(output):
    complete(output, 1)
    before = contents(output)
    with pytest.raises(store.DifferentJob):
        complete(output, 1, alpha=2.0)
    complete(output, 1)
    assert contents(output) == before


FOREIGN_FILES = [
    "notes.txt",
    "series.zarr/notes.txt",
    "series.zarr/mine/zarr.json",
    "series.zarr/u/plot.png",
    "constants.zarr/land_mask/zarr.json",
    "constants.zarr/land_mask/c.0",
    "checkpoints/step-0000000001-e1/vorticity/zarr.json",
    "checkpoints/best.pt",
    "checkpoints/step-0000000001-e1/notes.txt",
    "source/analysis.py",
    "attempts/mine.json",
]


def test_overwrite_and_remove_delete_only_the_stores_own_files(output):
    complete(output, 1)
    complete(output, 2)
    for key in FOREIGN_FILES:
        store.write_file(f"{output}/{key}", b"mine")
    complete(output, 1, alpha=3.0, saved=("total",), overwrite=True)
    assert shown_steps(output, 3.0) == [0, 1]
    assert not any(key.startswith(("series.zarr/u/c", "attempts/0")) for key in files(output))
    store.remove(output)
    # An empty head stays, which lets the next job in.
    assert set(contents(output)) == {*FOREIGN_FILES, "series.zarr/zarr.json"}
    assert find_stores(output) == []
    complete(output, 1, alpha=5.0)
    assert shown_steps(output, 5.0) == [0, 1]
    assert all(contents(output)[key] == b"mine" for key in FOREIGN_FILES)


@pytest.mark.parametrize("key", ["job.yaml", "checkpoints/model.pt", "source/demo.py", "series.zarr/.zgroup"])
def test_someone_elses_file_under_a_stores_name_is_never_overwritten(output, key):
    store.write_file(f"{output}/{key}", b"mine")
    with pytest.raises(store.NotAStore, match=key.split("/")[0]):
        complete(output, 1, overwrite=True)
    assert files(output) == {key}


def test_a_foreign_zarr_store_is_never_overwritten(disk):
    xarray.Dataset({"u": ("x", [1, 2])}).to_zarr(f"{disk}/series.zarr", consolidated=False)
    with pytest.raises(store.NotAStore, match="not written by ti-flows"):
        complete(disk, 1, overwrite=True)


def test_an_output_that_is_a_file_is_refused(disk):
    Path(disk).write_text("mine")
    for output in (disk, f"{disk}/below"):
        with pytest.raises(store.NotAStore, match="is a file"):
            store.dry_run(output, identity(), 1)


def test_looking_at_a_store_loads_no_heavy_library(disk):
    complete(disk, 1)
    code = (
        "import sys; from ti_flows import store;"
        f"print(store.dry_run({disk!r}, store.read_head({disk!r}).identity, 1).action,"
        "*{'zarr', 'xarray', 'prefect', 'obstore', 'numcodecs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["nothing"]
