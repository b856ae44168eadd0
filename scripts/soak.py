"""Kill runs with SIGKILL at random moments, and check what each kill leaves.

    python -m scripts.soak [--disk 200] [--s3 50] [--arch cpu] [--seed 0]

After each kill, plain xarray must open the store and show only frames of an uninterrupted run, `verify` must pass and
the newest checkpoint must be no older than before. Each run that reaches its end must match bit for bit.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from ti_flows import store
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
name: soak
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
ARRAYS = ("u", "scratch", "weight", "clock")
KILLS_PER_RUN = 5
SHARE_KILLED_WHILE_STARTING = 0.1


def plain_xarray(output: str) -> xarray.Dataset:
    where: Any = f"{output}/series.zarr"
    if output.startswith("s3://"):
        from obstore.store import S3Store
        from zarr.storage import ObjectStore

        where = ObjectStore(S3Store.from_url(where, client_options={"allow_http": True}), read_only=True)
    return xarray.open_zarr(where).load()


class Soak:
    def __init__(self, job: Path, arch: str, base: str, chance: random.Random) -> None:
        self._command = [sys.executable, "-m", "ti_flows", "run", "--local", str(job), f"arch={arch}"]
        self._base, self._chance, self._log = base, chance, job.with_name("log")
        self._reference = f"{base}/reference"
        self.kills = self.kills_before_any_store = self.runs = 0
        began = time.monotonic()
        with self._launch(self._reference) as process:
            self._await_claim(process, self._reference, 0)
            self._starting_seconds = time.monotonic() - began
            self._expect_success(process)
        self._working_seconds = store.read_head(self._reference).attempt.timings["run"]
        self._series = plain_xarray(self._reference)
        assert self._series.step.values.tolist() == [*range(0, 605, 10), 605]
        np.testing.assert_array_equal(self._series.clock, np.outer(self._series.step, [1, 2, 3]))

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
        shown = plain_xarray(output)
        assert shown.sizes["step"] == head.series.count, output
        for name in ("step", "u", "clock"):
            assert shown[name].values.tobytes() == self._series[name].values[: head.series.count].tobytes(), output
        assert verify(output).problems == [], output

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
        self._check(output, store.read_head(output))
        assert store.read_head(output).series.count == self._series.sizes["step"], output
        for name in ARRAYS:
            final, expected = (store.open_input(place, name).read() for place in (output, self._reference))
            assert final.tobytes() == expected.tobytes(), (output, name)
        self.runs += 1


def soak(label: str, kills: int, job: Path, arch: str, base: str, seed: int) -> None:
    trial = Soak(job, arch, base, random.Random(seed))
    while trial.kills < kills:
        trial.one_run(kills)
    print(
        f"{label}: {trial.kills} kills ({trial.kills_before_any_store} before the first commit) left only right data, "
        f"and all {trial.runs} runs ended bit-identical.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--disk", type=int, default=200, help="kills of runs that write to a folder")
    parser.add_argument("--s3", type=int, default=50, help="kills of runs that write to a moto server on loopback")
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "soak.yaml")
        job.write_text(JOB)
        job.with_name("kernels.py").write_text(KERNELS)
        if options.disk:
            soak("disk", options.disk, job, options.arch, folder, options.seed)
        if options.s3:
            with s3_server() as endpoint:
                for name in [name for name in os.environ if name.startswith("AWS_")]:
                    del os.environ[name]
                os.environ.update(aws_environment(endpoint))
                soak("S3", options.s3, job, options.arch, f"s3://{BUCKET}/soak", options.seed)


if __name__ == "__main__":
    main()
