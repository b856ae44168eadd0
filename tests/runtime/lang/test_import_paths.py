"""What a program of an earlier release imports, or has pickled, is still there."""

import importlib
import pickle
import re
from pathlib import Path

import pytest

import ti_runtime as ti

LISTING = Path(__file__).with_name("released_names.txt").read_text()
RELEASED = {path: names.split() for path, names in re.findall(r"(?m)^(ti_runtime\S*)\n((?: .*\n)*)", LISTING)}
PICKLED = (  # by release 0.1.0
    b"(lp0\nc__builtin__\ngetattr\np1\n(cti_runtime.lang.matrix\nMatrix\np2\nV_of\np3\ntp4\nRp5\n((I2\n"
    b"tp6\n(lp7\nI1\naI2\nacti_runtime.dtypes\ni16\np8\ntp9\nRp10\nag1\n(cti_runtime.lang.struct\nStru"
    b"ct\np11\nV_of\np12\ntp13\nRp14\n((dp15\nVmass\np16\nF1.5\ns(dp17\ntp18\nRp19\nacti_runtime.dtypes\n"
    b"f64\np20\na."
)


@pytest.mark.parametrize("path", RELEASED)
def test_each_released_name_can_be_imported(path):
    module = importlib.import_module(path)
    assert [name for name in RELEASED[path] if not hasattr(module, name)] == []


def test_each_released_path_is_an_attribute_without_an_import_of_its_own(start, output_of):
    source = "".join(f"print({path.replace('ti_runtime', 'ti', 1)}.__name__)\n" for path in RELEASED)
    assert output_of(start(source)).split() == list(RELEASED)


def test_a_star_import_gives_the_public_names_and_no_others():
    found = {}
    exec("from ti_runtime import *", found)
    assert found.keys() - {"__builtins__"} == set(ti.__all__) >= set(RELEASED["ti_runtime"])


def test_taichis_paths_lead_to_the_objects_of_ti():
    for path in filter(re.compile(r"ti_runtime\.(lang\.|types|dtypes|errors)").match, RELEASED):
        for name in {*RELEASED[path]} & {*ti.__all__} - {"ndarray"}:  # `ti.types.ndarray` is the annotation
            assert getattr(importlib.import_module(path), name) is getattr(ti, name), (path, name)


def test_values_that_the_release_pickled_can_be_loaded():
    vector, struct, dtype = pickle.loads(PICKLED)
    assert (type(vector), vector.to_list(), vector.to_numpy().dtype) == (ti.Vector, [1, 2], "int16")
    assert (type(struct), struct.to_dict(), dtype) == (ti.Struct, {"mass": 1.5}, ti.f64)
