import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pytest
import ti_flows
import xarray
from ti_flows import store
from ti_flows.cli import main

from tests.flows.helpers import (
    ROOT,
    assert_counter,
    assert_names_checkpoint,
    heat_after,
    wait_for_checkpoint,
    with_time_to_step,
)


@pytest.fixture
def command(folder, capsys):
    def call(line):
        code = main(line.split())
        captured = capsys.readouterr()
        return code, captured.out + captured.err

    return call


def test_the_shipped_heat_job_agrees_with_numpy(folder, command):
    code, text = command(f"run {ROOT}/configs/heat.yaml --local")
    assert code == 0
    assert re.search(r"step 1,000 of 1,000, [\d,.]+ steps/s", text)
    u = xarray.open_zarr("runs/heat/series.zarr").u
    assert (u.dims, u.units, u.step.values.tolist()) == (("step", "y", "x"), "K", list(range(0, 1001, 100)))
    np.testing.assert_allclose(u[-1], heat_after(1000, 256), atol=1e-3)


def test_running_again_does_nothing_extends_or_is_refused_until_overwritten(command):
    assert command("run counter.yaml --local")[0] == 0
    assert "nothing to do" in command("run counter.yaml --local")[1]
    assert "ran steps 10 to 25" in command("run --local counter.yaml steps=25")[1]
    code, text = command("run counter.yaml --local params.add=2")
    assert (code, "params.add: 1 in the store, 2 in this job" in text) == (2, True)
    assert_counter("out", 25)
    assert command("run counter.yaml --local params.add=2 --overwrite")[0] == 0
    assert_counter("out", 10, add=2)
    assert "finished, step 10 of 10" in command("status out")[1]
    assert command("verify out")[0] == 0


def test_a_run_that_blows_up_exits_1_naming_the_array(command):
    code, text = command("run heat.yaml --local params.alpha=1e30")
    assert code == 1
    assert re.search(r"\bu\b.*step 4", text)
    assert command("run heat.yaml --local params.alpha=1e30 save.check_finite=false")[0] == 0


def test_check_prints_dispatches_memory_and_points_and_writes_nothing(folder, command):
    code, text = command("check heat.yaml sweep.n=[16,32] sweep.seeds=2")
    assert code == 0
    assert "step, 4 times:\n  diffuse(u: f32[16, 16], scratch: f32[16, 16], alpha: f32 = 0.2)\n" in text
    assert "memory: 8.0 KiB for the largest point" in text
    assert "4 points:\n  n=16, seed=0\n  n=16, seed=1\n  n=32, seed=0\n  n=32, seed=1\n" in text
    assert text.count("all seeds give the same results") == 1
    assert not (folder.path / "runs").exists()


def test_a_bad_job_exits_2_without_prefect_a_traceback_or_a_file(folder):
    folder.edit("heat.yaml", "diffuse(u,", "difuse(u,")
    before = set(folder.path.rglob("*"))
    command = [sys.executable, "-X", "importtime", "-m", "ti_flows", "run", "counter.yaml", "heat.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith("\nerror: heat.yaml:13: unknown kernel 'difuse'. Did you mean 'diffuse'?\n")
    assert not re.search(r"Traceback|\| +(prefect|zarr|xarray)\n", done.stderr)
    assert set(folder.path.rglob("*")) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run steps=3", "Name a job file"),
        ("run heat.py", "heat.py is Python"),
        ("run heat.yaml heat.yaml", "Each job needs its own"),
        ("run heat.yaml --workers 0", "workers must be from 1"),
        ("run heat.yaml --max-time 4:00:00", "a duration such as"),
        ("run heat.yaml --max-time 0", "a positive number of seconds"),
        ("run heat.yaml --max-time 1h checkpoint=false", "without checkpoints"),
        ("run heat.yaml output=heat.py", "heat.py"),
        ("deploy heat.yaml --pool a/b", "A pool's name"),
        ("status nowhere", "nowhere"),
    ],
)
def test_misuse_exits_2(command, line, message):
    code, text = command(line)
    assert code == 2
    assert message in text


def test_a_terminal_gets_a_bar_with_the_pace_and_the_time_left(folder):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "ti_flows", "run", "counter.yaml", "--local"]
    subprocess.run(command, stderr=theirs, check=True, env=os.environ | {"COLUMNS": "120"})
    assert re.search(r"counter: 100%\|.*\| step 10 of 10, [\d,.]+ steps/s, 00:00 left", os.read(ours, 65536).decode())


@pytest.mark.parametrize("setting", [{"PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "ascii"}])
def test_an_accented_name_works_in_the_c_locale(folder, setting):
    folder.edit("heat.yaml", "name: heat", "name: café")
    for words, expected in ((["check"], " is valid"), (["run", "--local", "output=null"], ": ran steps 0 to 4")):
        process = folder.start("ti_flows", *words, "heat.yaml", env={"LC_ALL": "C", **setting})
        assert process.wait() == 0
        assert re.search(rf"caf(é|\\xe9){expected}", process.text)
    assert store.read_head(str(folder.path / "runs/café")).finished


def test_a_kernel_that_writes_a_little_past_an_array_fails_with_the_cause(folder):
    folder.edit("counter.py", "for i in x:", "for i in range(3000):")
    process = folder.start("ti_flows", "run", "counter.yaml", "--local")
    assert process.wait() == 1
    assert "Illegal memory access in advance: an index is out of range" in process.text


@pytest.mark.parametrize(
    ("sent", "code"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGUSR1, 75), (signal.SIGUSR2, 75), (signal.SIGXCPU, 75)],
)
def test_a_signal_leaves_a_checkpoint_from_which_the_run_goes_on(folder, command, sent, code):
    process = folder.start("ti_flows", "run", "counter.yaml", "--local", "steps=1e15")
    wait_for_checkpoint("out")
    refused, text = command("run counter.yaml --local steps=1e15")
    assert (refused, f"process {process.pid}" in text) == (2, True)
    process.popen.send_signal(sent)
    assert process.wait() == code
    assert "Traceback" not in process.text
    head = store.read_head(str(folder.path / "out"))
    assert (head.state, head.step) == ("stopped", head.attempt.last_step)
    assert f"ran steps {head.step:,} to" in command(f"run counter.yaml --local steps={head.step + 5}")[1]
    assert_counter("out", head.step + 5)


def test_a_time_limit_gives_a_checkpoint_and_75_and_each_turn_goes_on(folder, command):
    def by_command(seconds):
        code, text = command(f"run counter.yaml --local steps=1e15 checkpoint.every=1h --max-time {seconds}s")
        assert code == 75
        return text

    def by_call(seconds):
        with pytest.raises(ti_flows.RunError) as caught:
            ti_flows.run("counter.yaml", ["steps=1e15"], local=True, max_time=timedelta(seconds=seconds))
        assert caught.value.result.status == "stopped"
        return str(caught.value)

    step = assert_names_checkpoint(with_time_to_step(by_command), folder.path / "out")
    later = assert_names_checkpoint(with_time_to_step(by_call), folder.path / "out")
    assert 0 < step <= later
    assert command(f"run counter.yaml --local steps={later + 1} --max-time 3h50m")[0] == 0
    assert_counter("out", later + 1)


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(folder):
    source = folder.path / "source"
    for name in ("flows", "ti_runtime", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    homes = {"flows": "ti_flows", "ti_runtime": "ti_runtime", "configs": "ti_flows/configs"}
    wanted = {f"{homes[top]}/{p.relative_to(source / top)}" for top in homes for p in (source / top).rglob("*.*")}
    build = "from setuptools import build_meta; build_meta.build_wheel('../dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    site = folder.path / "site"
    shutil.unpack_archive(next((folder.path / "dist").glob("*.whl")), site, "zip")
    assert wanted - {str(path.relative_to(site)) for path in site.rglob("*")} == set()
    assert "ti-flows = ti_flows.cli:main" in next(site.glob("*.dist-info/entry_points.txt")).read_text()

    job = ["heat.yaml", "kernels=ti_flows.configs.heat", "--local"]
    script = "import ti_flows.cli, ti_runtime; print(ti_flows.__file__, ti_runtime.__file__); ti_flows.cli.main()"
    command = [sys.executable, "-c", script, "run", *job]
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.stdout.startswith(f"{site}/ti_flows/__init__.py {site}/ti_runtime/__init__.py"), done.stderr
    np.testing.assert_allclose(xarray.open_zarr("runs/heat/series.zarr").u[-1], heat_after(4, 16), atol=1e-4)
