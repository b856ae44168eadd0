"""Points on a Dask cluster. Dask decides where each runs, and runs it again elsewhere if its worker dies.

The job's files travel in a worker plugin, which also reaches workers that join later.
"""

import hashlib
import itertools
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import distributed
import numpy as np
from ti_flows import gpus, stages, stepping, store
from ti_flows.batch.apart import without_cuda_here
from ti_flows.batch.checked import Checked
from ti_flows.batch.running import PointRunner, Stages, Tally, log
from ti_flows.job import Job, limits
from ti_flows.messages import in_bytes
from ti_flows.results import Result

QUEUED = 256
"""Points handed to the scheduler beyond what its workers can run at once."""
STOP_SECONDS = 25
_turn = threading.Lock()


class Shipment(distributed.WorkerPlugin):
    """The files of a batch's jobs, and on a worker, the folder that holds their copies."""

    def __init__(self, batch: Sequence[Checked]) -> None:
        self.name = f"ti-flows-{uuid.uuid4().hex}"
        self.files: dict[str, bytes] = {}
        self.kernels: dict[str, str] = {}
        self.folder = Path()
        for variant in (variant for checked in batch for variant in checked.variants):
            self._pack(variant)

    def _pack(self, job: Job) -> None:
        sources, inputs = stages.files(job)
        main = Path(job.kernels).name if Path(job.kernels).is_absolute() else f"{job.kernels}.py"
        if any(name.partition("/")[0] == main for name in sources):  # Otherwise it is in an installed package.
            self.files |= {f"{job.reading}/kernels/{name}": data for name, data in sources.items()}
            self.kernels[job.reading] = f"{job.reading}/kernels/{main}"
        for key, source in inputs.items():
            if "://" in source.location or (name := _copy_name(job, key)) in self.files:
                continue
            size = sum(map(len, self.files.values())) + int(np.prod(source.shape)) * source.dtype.itemsize
            if size > limits.SHIPPED_BYTES:
                raise source.where.error(
                    f"local inputs over {in_bytes(limits.SHIPPED_BYTES)} are not sent to workers. Put them on S3."
                )
            self.files[name] = source.pack()

    def setup(self, worker: Any) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ti-flows-", dir=worker.local_directory))
        for name, data in self.files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(data)
        self.files = dict.fromkeys(self.files, b"")

    def teardown(self, worker: Any) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def localised(self, job: Job) -> Job:
        copies = {key: _copy_name(job, key) for key, _ in job.locations()}
        copies = {key: name for key, name in copies.items() if name in self.files}
        if job.reading in self.kernels:
            copies["kernels"] = self.kernels[job.reading]
        return replace(job, copies={key: str(self.folder / name) for key, name in copies.items()})


def _copy_name(job: Job, key: str) -> str:
    """The points of a sweep may have different inputs under one key."""
    return f"{job.reading}/{key}-{hashlib.sha256(os.fsencode(dict(job.locations())[key])).hexdigest()[:16]}.npz"


def run_on_worker(job: Job, runner: PointRunner, shipment: str) -> Result | None:
    """None if the batch was stopped before this point began."""
    plugin = distributed.get_worker().plugins[shipment]
    assert isinstance(plugin, Shipment)
    told, stop, done = distributed.Event(shipment), threading.Event(), threading.Event()

    def listen() -> None:
        while not done.wait(0.5):
            if told.is_set():
                stop.set()

    with _turn:  # A process has one program, however many threads its worker has.
        if told.is_set():
            return None
        if not stages.device_is_sound():
            os._exit(1)  # Only a new process can use the GPU again. Dask starts one and reschedules this point.
        threading.Thread(target=listen, daemon=True).start()
        try:
            return runner(plugin.localised(job), stop, gpus.reserved)
        finally:
            done.set()


@dataclass(frozen=True)
class Cluster:
    run: Stages
    address: str
    connect: Callable[..., Any] = distributed.Client
    entry: Callable[[Job, PointRunner, str], Result | None] = run_on_worker

    def __call__(self, tally: Tally, options: stages.Options) -> None:
        batch, jobs = tally.batch, tally.pending
        shipment = without_cuda_here([checked.job for checked in batch], partial(Shipment, batch), tally.stop)
        runner = PointRunner(self.run, options, tally.stop.deadline)
        running: dict[Any, Job] = {}
        with self._client() as client:
            log.info("Sending %s of the job's files to the workers.", in_bytes(sum(map(len, shipment.files.values()))))
            try:
                client.register_plugin(shipment)
            except Exception as error:
                raise stepping.RunFailed(
                    f"The Dask workers cannot take the job: {error}. Install the same ti-runtime[dask] on each."
                ) from None
            told = distributed.Event(shipment.name, client)
            window = QUEUED + sum(client.nthreads().values())
            try:
                while True:
                    for job in itertools.islice(jobs, window - len(running)):
                        running[client.submit(self.entry, job, runner, shipment.name, pure=False)] = job
                    if not running:
                        return
                    _collect(running, tally)
                    tally.check()
            finally:
                with suppress(Exception):  # The cluster itself may be what failed.
                    deadline = time.monotonic() + STOP_SECONDS
                    if running:
                        told.set()
                    while running and time.monotonic() < deadline and not tally.stop.is_abandoned:
                        _collect(running, tally)
                    client.unregister_worker_plugin(shipment.name)

    def _client(self) -> Any:
        try:
            return self.connect(self.address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise stepping.RunFailed(f"Cannot reach a Dask scheduler at {self.address}: {error}") from None


def _collect(running: dict[Any, Job], tally: Tally) -> None:
    time.sleep(0.2)  # The workers have plenty queued meanwhile.
    for future in [future for future in running if future.done()]:
        job = running.pop(future)
        if result := _outcome(future, job):
            tally.add(result)


def _outcome(future: Any, job: Job) -> Result | None:
    try:
        result: Result | None = future.result()
    except distributed.KilledWorker:
        return Result.failure(job, "Every worker that tried it died.")
    except Exception as error:
        return Result.failure(job, f"Dask could not run it: {type(error).__name__}: {error}")
    if result and result.ok and store.read_head(job.output) is None:
        raise stepping.RunFailed(
            f"A worker wrote {job.output} on a disk that this machine does not see. "
            "Give an output on a shared file system or on S3."
        )
    return result
