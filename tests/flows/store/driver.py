"""Drives a writer with arrays that are known functions of the step, and looks at stores as an outsider would."""

import contextlib
import threading
from pathlib import Path

import numpy as np
import obstore
import xarray
from obstore.store import S3Store
from ti_flows import store
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents
from ti_flows.store.format.series import SeriesPlan
from ti_flows.store.writing.decision import Request
from ti_flows.store.writing.writer import StoreWriter
from zarr.storage import ObjectStore

PROVENANCE = store.Provenance("demo", "name: demo\n", {"demo.py": b"# kernels\n"}, timings={"compile": 0.25})


def values_at(step, alpha=1.0):
    """`u` has a chunk to each snapshot, `total` shares its chunks, and `wall` never changes."""
    u = (np.arange(96 * 100, dtype=np.float32).reshape(96, 100) + 1) * np.float32(alpha) + step
    return {"u": u, "total": np.array(alpha * step + 0.5), "wall": np.arange(7, dtype=np.uint8)}


def identity(alpha=1.0, saved=("u", "total"), **changes):
    facts = {"kernels": {"step": "k"}, "params": {"alpha": alpha}, "seed": 0, "arrays": {}, "inputs": {}}
    return store.Identity.of(**{**facts, "save_every": 1, "saved": saved, **changes})


def specs_of(arrays):
    return {
        name: ArraySpec.whole(array.shape, array.dtype.name, tuple(f"{name}_{axis}" for axis in range(array.ndim)))
        for name, array in arrays.items()
    }


class Run:
    """A writer that has claimed its store and gone back to the newest sound checkpoint."""

    def __init__(self, output, steps, *, alpha=1.0, saved=("u", "total"), model=values_at, keep=2, **options):
        self.model, self.saved, self.keep = lambda step: model(step, alpha), saved, keep
        self.specs = specs_of(self.model(0))
        backend = open_backend(output) if isinstance(output, str) else output
        provenance = options.pop("provenance", PROVENANCE)
        contents = Contents(self.specs, {"wall"})
        self.writer = StoreWriter(
            backend, provenance, {"series": SeriesPlan({name: self.specs[name] for name in saved})}, contents
        )
        self.request = Request(identity(alpha, saved), steps, **options)
        self.warnings, self.loaded = [], {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.push(self)
            self.decision = self.writer.claim(self.request, "test device", {"numpy": np.__version__})
            if self.decision.action != "nothing":
                self.source = self.writer.rewind(self.restore, self.warnings.append)
                self.resumed = self.source and self.source.checkpoint
                self.next_step = self.resumed.step + 1 if self.resumed else 0
            stack.pop_all()
        return self

    def __exit__(self, kind, error, traceback):
        if isinstance(error, store.StoreError):
            self.writer.abandon("failed", str(error))
        self.writer.close()

    def restore(self, source):
        self.loaded = {name: source.read(name) for name in source.checkpoint.arrays}

    def finish(self):
        self.writer.finish(self.decision.target, "steps")

    def snapshot(self, step):
        arrays = self.model(step)
        for name in self.saved:
            self.writer.series["series"].append(name, arrays[name])
        self.writer.series["series"].end_snapshot(step)

    def checkpoint(self, step):
        draft = self.writer.begin_checkpoint(step)
        for name, values in self.model(step).items():
            if name not in self.writer.constants:
                draft.add(name, values)
        self.writer.end_checkpoint(draft, 10 * step, {}, self.keep)

    def advance(self, until, checkpoint_every=2):
        for step in range(self.next_step, until + 1):
            self.snapshot(step)
            self.writer.progress = step, {}
            if step and (step % checkpoint_every == 0 or step == self.decision.target):
                self.checkpoint(step)
            self.writer.publish()
        self.next_step = until + 1


def complete(output, steps, checkpoint_every=2, **options):
    with Run(output, steps, **options) as run:
        if run.decision.action != "nothing":
            if run.resumed:
                assert run.resumed.random_state == 10 * run.resumed.step
                np.testing.assert_equal(run.loaded, run.model(run.resumed.step))
            run.advance(run.decision.target, checkpoint_every)
            run.finish()
    return run


def _bucket(location):
    return S3Store.from_url(location, client_options={"allow_http": True})


def plain_xarray(output, group="series.zarr", **options):
    location = f"{output}/{group}"
    on_s3 = location.startswith("s3://")
    return xarray.open_zarr(ObjectStore(_bucket(location), read_only=True) if on_s3 else location, **options).load()


def shown_steps(output, alpha=1.0, **options):
    """The steps that plain xarray shows, all of whose values must be right."""
    series = plain_xarray(output, **options)
    steps = series.step.values.tolist()
    assert steps == list(range(len(steps)))
    for name in series.data_vars:
        for step in steps:
            np.testing.assert_array_equal(series[name].values[step], values_at(step, alpha)[name])
    return steps


def files(output):
    if output.startswith("s3://"):
        return {entry["path"] for entry in obstore.list(_bucket(output)).collect()}
    return {path.relative_to(output).as_posix() for path in Path(output).rglob("*") if path.is_file()}


def contents(output):
    return {key: store.read_file(f"{output}/{key}") for key in files(output) if not key.endswith(".lock")}


def flip_a_bit(location):
    data = bytearray(store.read_file(location))
    data[len(data) // 2] ^= 4
    store.write_file(location, bytes(data))


class Killed(BaseException):
    pass


class Faulty:
    """A real backend whose write number `at` goes wrong.

    "kill": it and all later writes never happen. "fail": it alone is refused. "lose reply": it lands but seems to fail.
    """

    def __init__(self, output, at, fault):
        self._backend, self._at, self._fault = open_backend(output), at, fault
        self._mutex = threading.Lock()
        self.writes = 0
        self.struck = None

    def __getattr__(self, name):
        method = getattr(self._backend, name)
        if name not in ("put", "commit", "delete"):
            return method

        def write(*args):
            with self._mutex:
                number, self.writes = self.writes, self.writes + 1
            if number == self._at:
                self.struck = name
            if self._fault == "kill" and number >= self._at:
                raise Killed
            if number != self._at or self._fault == "lose reply":
                method(*args)
            if number == self._at:
                raise store.StoreUnavailable("Injected fault.")

        return write
