"""Jobs that a script makes: as objects, or as the file that `yaml.dump` writes."""

import argparse
import enum
from collections import OrderedDict, UserDict, UserList, deque, namedtuple
from dataclasses import make_dataclass
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pandas
import pytest
import ti_flows
import xarray
import yaml
from omegaconf import OmegaConf

import ti_runtime as ti

JOB = {
    "name": "job",
    "kernels": "k.py",
    "arch": "cpu",
    "params": {"n": 4, "dt": 0.25, "m": [[1.0, 2.0], [3.0, 4.0]], "on": 1},
    "arrays": {"u": {"dtype": "float32", "shape": [4, 5], "from": 2}},
    "step": ["f(u, dt)"],
    "steps": 3,
    "checkpoint": {"every": "90s"},
    "output": "runs/a b",
    "sweep": {"n": [1, 2, 3]},
    "schedule": {"cron": "0 2 * * *", "timezone": "Europe/Paris"},
}
Arch = enum.Enum("Arch", {"HOST": "cpu"}, type=str)
Array = make_dataclass("Array", ["dtype", "shape", "from_"])

DUMPED = [
    ("arrays.u.shape", (4, 5)),
    ("arrays.u.shape", np.array([4, 5])),
    ("arrays.u.dtype", np.float32),
    ("arrays.u.dtype", np.dtype("f4")),
    ("params", OrderedDict(JOB["params"])),
    ("params.dt", np.float32(0.25)),
    ("params.dt", np.array(0.25, ">f8")),
    ("params.on", np.True_),
    ("params.m", np.asfortranarray([[1.0, 2.0], [3.0, 4.0]])),
    ("steps", np.int64(3)),
    ("sweep.n", range(1, 4)),
    ("sweep.n", list(np.linspace(1, 3, 3))),
    ("output", Path("runs/a b")),
]
OBJECTS = [
    ("step", UserList(JOB["step"])),
    ("params", MappingProxyType(JOB["params"])),
    ("params", argparse.Namespace(**JOB["params"])),
    ("params.dt", Fraction(1, 4)),
    ("params.dt", Decimal("0.25")),
    ("params.dt", np.longdouble(0.25)),
    ("params.m", ti.Matrix([[1.0, 2.0], [3.0, 4.0]])),
    ("arrays.u", Array("float32", namedtuple("Shape", "y x")(4, 5), 2)),
    ("arch", Arch.HOST),
    ("sweep.n", deque([1, 2, 3])),
    ("sweep.n", dict.fromkeys([1, 2, 3]).keys()),
    ("sweep.n", pandas.Series([1, 2, 3], index=[7, 8, 9])),
    ("sweep.n", xarray.DataArray([1, 2, 3])),
    ("checkpoint.every", timedelta(minutes=1.5)),
    ("checkpoint.every", np.timedelta64(90 * 10**9, "ns")),
    ("schedule.timezone", ZoneInfo("Europe/Paris")),
]


def changed(key, value, job=JOB):
    first, _, rest = key.partition(".")
    return job | {first: changed(rest, value, job[first]) if rest else value}


@pytest.mark.parametrize(("key", "value"), DUMPED + OBJECTS)
def test_an_object_means_what_its_plain_value_does(key, value):
    assert ti_flows.load(changed(key, value)) == ti_flows.load(JOB, {key: value}) == ti_flows.load(JOB)


@pytest.mark.parametrize(("key", "value"), DUMPED)
@pytest.mark.parametrize("flow", [False, True])
def test_so_does_what_yaml_dump_writes_for_it(folder, key, value, flow):
    text = yaml.dump(changed(key, value), default_flow_style=flow)
    assert ti_flows.load(folder.write("job.yaml", text)) == ti_flows.load(JOB)


@pytest.mark.parametrize("make", [UserDict, lambda job: SimpleNamespace(**job)])
def test_the_whole_job_may_be_a_config_object(make):
    assert ti_flows.load(make(JOB)) == ti_flows.load(JOB)


def test_a_config_is_resolved_and_its_faults_are_job_errors():
    assert ti_flows.load(OmegaConf.create(JOB)) == ti_flows.load(JOB)
    assert ti_flows.load(OmegaConf.create(changed("steps", "${params.n}"))).steps == 4
    for text in ("???", "${nowhere}"):
        with pytest.raises(ti_flows.JobError, match=r"params cannot be read: .*params\.dt"):
            ti_flows.load(OmegaConf.create(changed("params.dt", text)))


def test_a_dtype_may_be_the_runtimes():
    assert ti_flows.load(changed("arrays.u.dtype", ti.f32)).arrays["u"].dtype == "f32"


@pytest.mark.parametrize(
    "value",
    [{1, 2}, iter([1]), 1j, np.complex64(1), b"1", Array, np.datetime64(5, "ns"), np.ma.masked_equal([1, 2], 2),
     np.broadcast_to(0, 10**12)],
)  # fmt: skip
def test_an_object_with_no_plain_meaning_is_refused_by_its_key(value):
    with pytest.raises(ti_flows.JobError, match=r"sweep\.n(\.1)? cannot be read"):
        ti_flows.load(changed("sweep.n", value))


@pytest.mark.parametrize("value", [argparse.Namespace(a=1), np.complex64(1), np.array([None]), Path.mkdir])
def test_a_dumped_object_is_refused_with_the_way_out(folder, value):
    with pytest.raises(ti_flows.JobError, match=r"job\.yaml:\d+: .*safe_dump"):
        ti_flows.load(folder.write("job.yaml", yaml.dump(changed("params.dt", value))))


def test_a_url_in_a_path_does_not_become_a_local_folder():
    with pytest.raises(ti_flows.JobError, match="one slash after s3:"):
        ti_flows.load(changed("output", Path("s3://bucket/run")))
