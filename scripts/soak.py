"""Kill runs with SIGKILL at random moments, and check what each kill leaves.

    python -m scripts.soak [--disk 200] [--s3 50] [--arch cpu] [--seed 0] [--job stir basin plate]

After each kill, plain xarray must open the store and show only frames of an uninterrupted run, `verify` must pass and
the newest checkpoint must be no older than before. Each run that reaches its end must match bit for bit.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import xarray
from ti_flows import configs, store
from ti_flows.store.reading.verification import verify

from scripts.s3_server import BUCKET, aws_environment, s3_server

KERNELS = """
import ti_runtime as ti

Grid = ti.types.ndarray(dtype=ti.f32, ndim=2)


@ti.kernel
def start(u: Grid, weight: Grid):
    for i, j in u:
        u[i, j] = ti.random(ti.f32)
        weight[i, j] = 0.1 + 0.1 * ti.random(ti.f32)


@ti.kernel
def stir(src: Grid, dst: Grid, weight: Grid):
    for i, j in ti.ndrange((1, src.shape[0] - 1), (1, src.shape[1] - 1)):
        around = src[i - 1, j] + src[i + 1, j] + src[i, j - 1] + src[i, j + 1]
        dst[i, j] = src[i, j] + weight[i, j] * (around - 4 * src[i, j]) + 0.1 * (ti.random(ti.f32) - 0.5)


@ti.kernel
def tick(clock: ti.types.ndarray(dtype=ti.i32, ndim=1)):
    for i in clock:
        clock[i] += i + 1
"""
JOB = """
name: stir
kernels: kernels.py
seed: 11
arrays:
  u: {dtype: f32, shape: [160, 160], dims: [y, x]}
  scratch: {dtype: f32, shape: [160, 160]}
  weight: {dtype: f32, shape: [160, 160]}
  clock: {dtype: i32, shape: [3]}
init:
  - start(u, weight)
step:
  - stir(u, scratch, weight)
  - stir(scratch, u, weight)
  - tick(clock)
steps: 605
save: {every: 10, arrays: [u, clock]}
checkpoint: {every: 25}
"""
EXAMPLES = {
    "basin": ["until.time=30000", "until.flag=null", "save.0.every.time=700", "checkpoint.every=301"],
    "plate": ["steps=3005", "save=[{every: {time: 20}, arrays: [temperature]}]", "checkpoint.every=101"],
}
"""Overrides that make each example long enough to be killed several times."""
KILLS_PER_RUN = 5
SHARE_KILLED_WHILE_STARTING = 0.1


def plain_xarray(output: str, series: str) -> xarray.Dataset:
    where: Any = f"{output}/{series}.zarr"
    if output.startswith("s3://"):
        from obstore.store import S3Store
        from zarr.storage import ObjectStore

        where = ObjectStore(S3Store.from_url(where, client_options={"allow_http": True}), read_only=True)
    return xarray.open_zarr(where).load()


class Soak:
    def __init__(self, job: Path, overrides: list[str], base: str, chance: random.Random) -> None:
        self._command = [sys.executable, "-m", "ti_flows", "run", "--local", str(job), *overrides]
        self._base, self._chance, self._log = base, chance, job.with_name("log")
        self._reference = f"{base}/reference"
        self.kills = self.kills_before_any_store = self.runs = 0
        began = time.monotonic()
        with self._launch(self._reference) as process:
            self._await_claim(process, self._reference, 0)
            self._starting_seconds = time.monotonic() - began
            self._expect_success(process)
        self._head = store.read_head(self._reference)
        self._working_seconds = self._head.attempt.timings["run"]
        self._series = {name: plain_xarray(self._reference, name) for name in self._head.groups}
        assert all(each.sizes["step"] > KILLS_PER_RUN for each in self._series.values())

    @contextlib.contextmanager
    def _launch(self, output: str) -> Any:
        command = [*self._command, f"output={output}"]
        with self._log.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                yield process
            finally:
                process.kill()

    def _expect_success(self, process: subprocess.Popen[bytes]) -> None:
        assert process.wait() == 0, self._log.read_text()

    @staticmethod
    def _await_claim(process: subprocess.Popen[bytes], output: str, epoch: int) -> None:
        while process.poll() is None and not ((head := store.read_head(output)) and head.epoch > epoch):
            time.sleep(0.005)

    def _kill_once(self, output: str, before: store.Head | None) -> None:
        with self._launch(output) as process:
            if self._chance.random() < SHARE_KILLED_WHILE_STARTING:
                time.sleep(self._chance.uniform(0, self._starting_seconds))
            else:
                self._await_claim(process, output, before.epoch if before else 0)
                time.sleep(self._chance.uniform(0, 2 * self._working_seconds / KILLS_PER_RUN))
            process.kill()
            if process.wait() != -signal.SIGKILL:
                self._expect_success(process)

    def _check(self, output: str, head: store.Head) -> None:
        for name, whole in self._series.items():
            count = head.groups[name].mark.count
            if name != store.MAIN and not count:  # Its folder may not be there yet.
                continue
            shown = plain_xarray(output, name)
            # A named series is published just after the head.
            may_lag = name != store.MAIN and not head.finished
            assert shown.sizes["step"] <= count if may_lag else shown.sizes["step"] == count, (output, name)
            expected = whole.isel(step=slice(shown.sizes["step"]))
            assert not shown.sizes["step"] or set(shown.variables) == set(expected.variables), (output, name)
            for array in shown.variables:
                assert shown[array].values.tobytes() == expected[array].values.tobytes(), (output, name, array)
        assert verify(output).problems == [], output

    @staticmethod
    def _final_state(head: store.Head) -> object:
        """`verify` has checked these hashes against the files."""
        last, counts = head.checkpoints[-1], {name: series.mark.count for name, series in head.groups.items()}
        return (
            counts,
            last.step,
            last.time,
            last.random_state,
            {each.path.split("/")[-1]: each.hash for each in last.stored},
        )

    def one_run(self, most_kills: int) -> None:
        output, head = f"{self._base}/run-{self.runs}", None
        while self.kills < most_kills and not (head and head.finished):
            self._kill_once(output, head)
            before, head = head, store.read_head(output)
            assert head or not before, output
            if head:
                self._check(output, head)
                assert head.step >= (before.step if before else 0), output
            # A kill that comes after the last commit proves nothing, so it is not counted.
            self.kills += not (head and head.finished)
            self.kills_before_any_store += head is None
        with self._launch(output) as process:
            self._expect_success(process)
        self._check(output, head := store.read_head(output))
        assert self._final_state(head) == self._final_state(self._head), output
        self.runs += 1


def soak(label: str, kills: int, job: Path, arch: str, base: str, seed: int) -> None:
    overrides = [f"arch={arch}", *EXAMPLES.get(job.stem, ())]
    trial = Soak(job, overrides, f"{base}/{job.stem}", random.Random(seed))
    while trial.kills < kills:
        trial.one_run(kills)
    print(
        f"{job.stem} on {label}: {trial.kills} kills ({trial.kills_before_any_store} before the first commit) "
        f"left only right data, and all {trial.runs} runs ended bit-identical.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--disk", type=int, default=200, help="kills of each job's runs in a folder")
    parser.add_argument("--s3", type=int, default=50, help="kills of each job's runs on a moto server on loopback")
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--job", nargs="+", choices=["stir", *EXAMPLES], default=["stir", *EXAMPLES])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(configs.__file__).parent, folder, dirs_exist_ok=True)
        Path(folder, "stir.yaml").write_text(JOB)
        Path(folder, "kernels.py").write_text(KERNELS)
        jobs = [Path(folder, f"{name}.yaml") for name in options.job]
        for job in jobs if options.disk else ():
            soak("disk", options.disk, job, options.arch, f"{folder}/runs", options.seed)
        if options.s3:
            with s3_server() as endpoint:
                for name in [name for name in os.environ if name.startswith("AWS_")]:
                    del os.environ[name]
                os.environ.update(aws_environment(endpoint))
                for job in jobs:
                    soak("S3", options.s3, job, options.arch, f"s3://{BUCKET}/soak", options.seed)


if __name__ == "__main__":
    main()
