"""The native driver, given tasks that watch how they are called."""

import shutil
import subprocess
from pathlib import Path

import pytest

from ti_runtime.backends.cpu.pool import DRIVER_SOURCE

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    program = tmp_path_factory.mktemp("pool") / "checks"
    source = DRIVER_SOURCE + Path(__file__).with_name("pool_checks.cpp").read_text()
    subprocess.run(["g++", "-std=c++17", "-pthread", "-xc++", "-", "-o", program], input=source, text=True, check=True)
    return lambda *words: subprocess.run([program, *words], capture_output=True, text=True, timeout=120).stdout


def test_each_part_runs_once_and_tasks_keep_their_order_while_threads_come_and_go(check):
    assert check("random_tables", "300") == "passed\n"


def test_a_graph_goes_on_while_its_caller_has_no_core(check):
    assert check("absent_caller") == "passed\n"


def test_a_worker_offers_its_core_between_parts_and_the_graph_goes_on_without_it(check):
    assert check("offered_core") == "passed\n"


def test_the_caller_lends_its_core_to_a_worker_that_has_none(check):
    assert check("lent_core") == "passed\n"


def test_a_thread_moves_only_to_a_core_that_it_may_use_and_keeps_them_all(check):
    assert check("moves") == "passed\n"
