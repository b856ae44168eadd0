"""What running again does to a store that a time, a flag or a cap has ended."""

import pytest
from ti_flows import store

from tests.flows.store.driver import flip_a_bit, plain_xarray
from tests.flows.store.tide import Tide

ANY = store.UNLIMITED


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """A step takes 0.5 s. The killed run has a checkpoint at 1.5 s, and snapshots up to 2.5 s."""
    top = tmp_path_factory.mktemp("until")
    Tide().run(f"{top}/time", until=1.8)
    Tide(calm_at=4).run(f"{top}/flag", until=9.0)
    Tide().run(f"{top}/cap", 4, until=9.0)
    Tide().run(f"{top}/killed", until=9.0, killed_after=5)
    return top


@pytest.mark.parametrize(
    ("ended_by", "steps", "until", "expected"),
    [
        ("time", ANY, 1.8, "nothing"),
        ("time", 100, 1.8, "nothing"),
        ("time", ANY, 2.0, "nothing"),
        ("time", ANY, 2.1, "extend"),
        ("time", 4, 3.0, "nothing"),
        ("time", 5, None, "extend"),
        ("time", ANY, 1.0, "already at time 2 seconds, and this job has until.time: 1 seconds"),
        ("time", 3, 1.8, "already at step 4, and this job has steps: 3"),
        ("flag", ANY, 99.0, "nothing"),
        ("flag", 100, None, "nothing"),
        ("flag", ANY, 1.0, "already at time 2 seconds"),
        ("cap", 4, 99.0, "nothing"),
        ("cap", 5, 9.0, "extend"),
        ("cap", ANY, 9.0, "extend"),
        ("cap", 5, 2.0, "nothing"),
        ("cap", 3, 9.0, "already at step 4"),
        ("killed", ANY, 9.0, "resume"),
        ("killed", ANY, 2.5, "resume"),
        ("killed", ANY, 2.2, "already at time 2.5 seconds"),
        ("killed", 4, 9.0, "already at step 5"),
    ],
)
def test_running_again(stores, ended_by, steps, until, expected):
    try:
        assert Tide().decide(f"{stores}/{ended_by}", steps, until=until).action == expected
    except store.DifferentJob as refusal:
        assert expected in str(refusal) and expected.startswith("already")


@pytest.mark.parametrize(
    ("ended_by", "steps", "span", "expected"),
    [
        ("time", ANY, 2.0, ("extend", ANY, 3.8)),
        ("time", ANY, 0.125, ("extend", ANY, 2.125)),
        ("cap", 4, 9.0, ("extend", 8, 11.0)),
        ("flag", ANY, 9.0, ("nothing", ANY, 11.0)),
        ("killed", ANY, 1.0, ("resume", ANY, 9.0)),
    ],
)
def test_more_adds_the_span_of_time(stores, ended_by, steps, span, expected):
    decision = Tide().decide(f"{stores}/{ended_by}", steps, until=span, more=True)
    assert (decision.action, decision.target, decision.until) == expected


def test_a_retry_does_not_add_its_span_twice(disk):
    for flow_run_id in ("one", "two", "two"):
        Tide().run(disk, until=1.0, more=True, flow_run_id=flow_run_id)
    assert store.read_head(disk).time == 2


def test_the_snapshot_at_which_a_run_ended_is_owed_until_it_has_been_computed_again(disk):
    Tide(every=100, keep=1).run(disk, until=0.9)
    Tide(every=100, keep=1).run(disk, until=2.0)
    flip_a_bit(f"{disk}/constants.zarr/depth/c.0")
    Tide(every=100).run(disk, until=2.5, killed_after=0)
    assert (store.read_head(disk).owed, store.read_head(disk).owed_times) == ((2, 4), (0.9, 2.0))
    Tide(every=100).run(disk, until=2.5)
    assert plain_xarray(disk).step.values.tolist() == [0, 2, 4, 5]
    assert store.read_head(disk).owed == store.read_head(disk).owed_times == ()
