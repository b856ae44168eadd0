import json
from pathlib import Path

import pytest
from ti_flows import store
from ti_flows.batch.manifest import Manifest, read_manifest
from ti_flows.job.model import Sweep, SweepAxis
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import complete, files

SWEEP = Sweep((SweepAxis(("n", "m"), ((1, ((1, 2.5), (3, 4))), (2, ((0, 0), (0, -1e-9))))),))
MANIFEST = Manifest("demo", SWEEP, {"g": (0, -9.8), "seed": 3}, ("a", "b"), {"b": "It failed."}, ("c",))


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"checkpoints":', '"checkpoinds":', "checkpoinds is unknown"),
        ('"target":4,', "", "target is missing"),
        ('"step":2', '"step":"2"', 'checkpoints[0].step cannot be "2"'),
        ('"state":"finished"', '"state":"done"', 'attempt.state cannot be "done"'),
        ('"shape":[0]', '"shape":[0.5]', "groups.series.variables.step.shape[0] cannot be 0.5"),
        (',"format":2', "", "format cannot be null"),
    ],
)
def test_a_damaged_head_names_the_field_and_no_run_touches_the_store(disk, old, new, cause):
    complete(disk, 4)
    edit(f"{disk}/series.zarr/zarr.json", json.dumps(old)[1:-1], json.dumps(new)[1:-1])
    before = files(disk)
    with pytest.raises(store.Damaged) as refusal:
        complete(disk, 6, overwrite=True)
    assert f"zarr.json is damaged ({cause})" in str(refusal.value)
    assert files(disk) == before


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"writer": 3}', "\xff", pytest.param("[" * 100_000, id="deep")])
def test_a_damaged_attempt_is_reported_by_verify_and_hinders_nothing_else(disk, text):
    for steps in (1, 2, 3):
        complete(disk, steps)
    Path(disk, "attempts/000001.json").write_text(text, "latin-1")
    [problem] = verify(disk).problems
    assert problem.startswith("attempts/000001.json is damaged")
    assert [attempt.last_step for attempt in store.status(disk).earlier] == [2]
    assert complete(disk, 4).resumed.step == 3


def test_a_manifest_reads_back_with_its_vectors_and_matrices(disk):
    MANIFEST.write(disk)
    assert repr(read_manifest(disk)) == repr(MANIFEST)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format":1', '"format":3,"news":0', "has format 3, which needs a newer"),
        ('"a"', '"../a"', "its folders do not match its points"),
        ('"a",', "", "its folders do not match its points"),
        ("-9.8", '"down"', r"is damaged or is not a sweep's \(fixed.g cannot be"),
        ("{", "", "is damaged or is not a sweep's"),
    ],
)
def test_a_damaged_or_newer_manifest_is_refused(disk, old, new, message):
    MANIFEST.write(disk)
    edit(f"{disk}/sweep.json", old, new)
    with pytest.raises(store.NotAStore, match=message):
        read_manifest(disk)
