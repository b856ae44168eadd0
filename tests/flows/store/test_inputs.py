import os

import numpy as np
import pytest
import zarr
from ti_flows import store

from tests.flows.store.driver import complete, contents, flip_a_bit, values_at

VALUES = np.arange(12.0).reshape(3, 4)


def place(location, local):
    for key, data in contents(str(local)).items():
        store.write_file(f"{location}/{key}", data)


def test_any_runs_checkpoint_is_an_input(output):
    complete(output, 4)
    for location, name, step, member in [
        ("", "u", 4, "u"),
        ("", "wall", 4, "wall"),
        ("/checkpoints/latest/total", "mine", 4, "total"),
        ("/checkpoints/step-2", "u", 2, "u"),
        ("/checkpoints/step-0000000002-e1/u", "mine", 2, "u"),
        ("/checkpoints/step-0000000002-e1/wall", "mine", 2, "wall"),
    ]:
        found, expected = store.open_input(output + location, name), values_at(step)[member]
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(found.read(), expected)


def test_a_damaged_checkpoint_is_never_an_input(disk):
    complete(disk, 4)
    flip_a_bit(f"{disk}/checkpoints/step-0000000004-e1/u/c.0.0")
    with pytest.raises(store.BadInput, match="fails its checksum"):
        store.open_input(disk, "u").read()


@pytest.mark.parametrize(
    ("location", "name", "message"),
    [
        ("", "totl", "no array `totl`. Did you mean `total`"),
        ("/checkpoints/step-3", "u", "no checkpoint `step-3`. It keeps step-2, step-4"),
        ("/typo.zarr", "u", "There is no Zarr array, Zarr group or run at"),
    ],
)
def test_a_missing_input_is_named_and_nothing_is_created(disk, location, name, message):
    complete(disk, 4)
    before = os.listdir(disk)
    with pytest.raises(store.BadInput, match=message):
        store.open_input(disk + location, name)
    assert os.listdir(disk) == before


def test_zarr_arrays_and_groups_of_both_versions_are_inputs(output, tmp_path):
    old = zarr.create_array(tmp_path / "in/old", shape=(3, 4), dtype=">f8", order="F", chunks=(2, 2), zarr_format=2)
    old[...] = VALUES
    group = zarr.open_group(tmp_path / "in/group")
    group["u"], group["v"] = VALUES, -VALUES
    place(output, tmp_path / "in")
    for location, name, expected in [("old", "u", VALUES), ("group", "v", -VALUES), ("group/u", "v", VALUES)]:
        np.testing.assert_array_equal(store.open_input(f"{output}/{location}", name).read(), expected)
    with pytest.raises(store.BadInput, match="It has: u, v"):
        store.open_input(f"{output}/group", "speed")
    with pytest.raises(store.BadInput, match="There is no Zarr array"):
        store.open_input(f"{output}/typo", "u")
    store.write_file(f"{output}/group/u/c/0/0", b"torn")
    with pytest.raises(store.BadInput, match="Cannot read"):
        store.open_input(f"{output}/group", "u").read()
