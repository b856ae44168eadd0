import json
import os
import shutil
from pathlib import Path

import pytest
from ti_flows import store
from ti_flows.cli import main
from ti_flows.store.reading.verification import verify

from tests.flows.store.driver import Run, complete, flip_a_bit, shown_steps

OLDER, NEWER = "checkpoints/step-0000000002-e1", "checkpoints/step-0000000004-e1"


def swap_in_the_older_chunk(output):
    shutil.copy(f"{output}/{OLDER}/u/c.0.0", f"{output}/{NEWER}/u/c.0.0")


def change_the_random_state(output):
    path = Path(output, NEWER, "zarr.json")
    path.write_text(path.read_text().replace('"random_state": 40', '"random_state": 41'))


@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        (lambda output: flip_a_bit(f"{output}/{NEWER}/u/c.0.0"), "u/c.0.0 fails its checksum"),
        (lambda output: os.truncate(f"{output}/{NEWER}/total/c", 0), "total/c fails its checksum"),
        (lambda output: os.remove(f"{output}/{NEWER}/u/c.0.0"), "u/c.0.0 is missing"),
        (lambda output: shutil.rmtree(f"{output}/{NEWER}"), "zarr.json is missing"),
        (swap_in_the_older_chunk, "u does not match its hash"),
        (change_the_random_state, "does not match the store's head"),
    ],
)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_is_used(disk, harm, fault):
    complete(disk, 4)
    harm(disk)
    assert any(fault in problem for problem in verify(disk).problems)
    run = complete(disk, 6)
    assert run.resumed.step == 2
    [warning] = run.warnings
    assert "step 4" in warning and fault in warning and "Trying the one at step 2" in warning
    assert shown_steps(disk) == list(range(7))
    assert verify(disk).problems == []


@pytest.mark.parametrize("keys", [[f"{OLDER}/u/c.0.0", f"{NEWER}/u/c.0.0"], ["constants.zarr/wall/c.0"]])
def test_with_no_sound_checkpoint_the_run_starts_again(output, keys):
    complete(output, 4)
    for key in keys:
        flip_a_bit(f"{output}/{key}")
    run = complete(output, 5)
    assert run.resumed is None
    assert "Starting again from step 0" in run.warnings[-1]
    assert shown_steps(output) == list(range(6))
    assert verify(output).problems == []


def test_verify_notices_a_flipped_bit_in_any_chunk_or_kept_file(disk):
    complete(disk, 4)
    paths = [*Path(disk).rglob("c.*"), *Path(disk).rglob("c"), Path(disk, "job.yaml"), Path(disk, "source/demo.py")]
    assert verify(disk).chunks == len(paths) - 2 == 12
    for path in paths:
        flip_a_bit(str(path))
        [problem] = verify(disk).problems
        assert problem.startswith(path.relative_to(disk).as_posix())
        flip_a_bit(str(path))


def test_verify_notices_swapped_snapshots(disk):
    complete(disk, 2)
    shutil.copy(f"{disk}/series.zarr/u/c.0.0.0", f"{disk}/series.zarr/u/c.1.0.0")
    assert verify(disk).problems == ["series.zarr/u does not match its hash: a chunk has been swapped or replaced"]


def test_a_damaged_head_is_a_clear_error(disk):
    complete(disk, 1)
    os.truncate(f"{disk}/series.zarr/zarr.json", 100)
    with pytest.raises(store.Damaged, match=r"zarr\.json is damaged"):
        complete(disk, 1)


def test_the_verify_command_exits_0_1_or_2(output, capsys):
    assert main(["verify", output]) == 2
    assert "There is no store at" in capsys.readouterr().err
    complete(output, 1)
    assert main(["verify", output]) == 0
    assert "ok. 7 chunks" in capsys.readouterr().out
    flip_a_bit(f"{output}/series.zarr/u/c.1.0.0")
    assert main(["verify", output]) == 1
    assert "series.zarr/u/c.1.0.0 fails its checksum" in capsys.readouterr().out


def test_the_status_command_shows_state_and_provenance(output, capsys):
    with Run(output, 4, flow_run_id="run-one") as run:
        run.advance(3)
    assert main(["status", output]) == 0
    assert "interrupted, step 2 of 4" in capsys.readouterr().out
    complete(output, 4, flow_run_id="run-two")
    assert main(["status", output]) == 0
    text = capsys.readouterr().out
    for fact in ("finished, step 4 of 4", "alpha=1", "u float32[96, 100]", "compile 0.25 s", "source/demo.py", "numpy"):
        assert fact in text
    assert "steps 2 to 4 on test device, finished" in text and "run-two" in text
    assert "steps 0 to 3 on test device, interrupted" in text and "run-one" in text
    assert main(["status", output, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["state"], record["snapshots"], len(record["attempts"])) == ("finished", 5, 2)


def test_the_commands_cover_each_store_below_a_folder(output, capsys):
    store.write_file(f"{output}/sweep.json", b"{}")
    complete(f"{output}/n=1", 1)
    complete(f"{output}/tuesday/n=2", 2)
    assert main(["status", output]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"{output}/n=1: finished, step 1 of 1",
        f"{output}/tuesday/n=2: finished, step 2 of 2",
    ]
    flip_a_bit(f"{output}/n=1/job.yaml")
    assert main(["verify", output]) == 1
    assert "n=2: ok" in capsys.readouterr().out
