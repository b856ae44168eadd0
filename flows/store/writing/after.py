"""Writing what a job's `after` has made. Its record claims each name before a file has it, and is finished last."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import xxhash
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.protocol import THREADS
from ti_flows.store.errors import NotAStore
from ti_flows.store.format import records
from ti_flows.store.format.after import DATASET, RECORD, AfterRecord
from ti_flows.store.reading.after import read_after


def check_free(output: str, keys: Iterable[str]) -> None:
    backend = open_backend(output)
    present = {*backend.children(""), *backend.keys(DATASET)}
    # Read last, because the shards of a sweep may both have come to `after`.
    owned = set(record.files) if (record := read_after(output)) else set()
    for key in sorted(present.intersection(keys) - owned):
        raise NotAStore(f"{output}/{key} was not written by `after`, which needs its name. Move it away.")


def write_after(output: str, record: AfterRecord, files: Mapping[str, bytes]) -> None:
    check_free(output, files)
    backend, old = open_backend(output), read_after(output)
    claimed = dict.fromkeys([*(old.files if old else ()), *files], "")
    backend.write(RECORD, records.dumps(replace(record, files=claimed)).encode())
    backend.erase(claimed.keys() - files.keys())
    # xarray finds the arrays through this file, and so finds none that is half written.
    last = {f"{DATASET}/zarr.json"} & files.keys()
    backend.erase(last)
    with ThreadPoolExecutor(THREADS) as pool:
        for keys in (files.keys() - last, last):
            list(pool.map(lambda key: backend.write(key, files[key]), keys))
    hashes = {key: xxhash.xxh3_128_hexdigest(data) for key, data in files.items()}
    backend.write(RECORD, records.dumps(replace(record, files=hashes, is_finished=True)).encode())


def remove_after(output: str) -> None:
    if record := read_after(output):
        backend = open_backend(output)
        backend.write(RECORD, records.dumps(replace(record, is_finished=False)).encode())
        backend.erase(record.files)
        backend.erase([RECORD])
