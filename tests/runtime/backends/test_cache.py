"""The disk cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import ti_runtime as ti
from ti_runtime.backends.cache import DiskCache
from ti_runtime.backends.cpu import compiler
from ti_runtime.base.options import Options

SOURCE = 'extern "C" int answer() { return 42; }'


def entries(folder):
    return {path: path.stat().st_ino for path in folder.iterdir()}


def scaled(factor):
    @ti.kernel
    def scale(x: int) -> float:
        return x * factor

    return scale(2)


def test_a_new_program_reuses_entries_and_a_changed_one_does_not(arch, tmp_path):
    def run(factor=1.5, **options):
        before = entries(tmp_path)
        ti.init(arch=arch, enable_fallback=False, offline_cache_file_path=str(tmp_path), **options)
        return scaled(factor), entries(tmp_path) != before

    assert run() == (3, True)
    assert run(random_seed=5) == (3, False)
    assert run(2.5) == (5, True)
    assert run(fast_math=False) == (3, True)
    assert run(0.1, default_fp=ti.f64) == (0.2, True)
    assert run(3.5, offline_cache=False) == (7, False)
    for entry in entries(tmp_path):
        entry.write_bytes(entry.read_bytes()[:-100])
    assert run() == (3, True)


def test_the_key_has_the_compiler_its_flags_and_the_processor(tmp_path, monkeypatch):
    real = shutil.which("g++") or shutil.which("clang++") or pytest.skip("needs a system compiler")
    wrapper, folder = tmp_path / "cxx", tmp_path / "cache"
    wrapper.write_text(f'#!/bin/sh\nexec {real} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("TI_CXX", str(wrapper))

    def count(**options):
        compiler.HostCompiler(Options(**options), DiskCache(folder, 1 << 30)).compile(SOURCE)
        return len(entries(folder))

    assert [count(), count(), count(portable=True)] == [1, 1, 2]
    wrapper.write_text(wrapper.read_text() + "# upgraded\n")
    assert count() == 3
    monkeypatch.setenv("TI_CXX", f"{wrapper} -DSOMETHING")
    assert count() == 4
    monkeypatch.setattr(compiler, "_processor", lambda: "another machine with this home folder")
    assert count() == 5


def test_the_key_for_cuda_has_the_gpu_and_the_flags(cuda_compiler, tmp_path):
    changes = [{}, {}, {"compute_capability": 80}, {"portable": True}, {"fast_math": False}]
    counts = []
    for change in changes:
        options = Options(**{"compute_capability": 90} | change)
        type(cuda_compiler)(options, DiskCache(tmp_path, 1 << 30)).compile('extern "C" __global__ void idle() {}')
        counts.append(len(entries(tmp_path)))
    assert counts == [1, 1, 2, 3, 4]


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's"])
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    cache = DiskCache(tmp_path, 1000)
    cache.fetch(["other"], lambda: b"other binary")
    (other,) = entries(tmp_path)
    cache.fetch(["key"], lambda: b"binary")
    (entry,) = entries(tmp_path).keys() - {other}
    whole = entry.read_bytes()
    entry.write_bytes({"empty": b"", "cut": whole[:-1], "flipped": whole[:-1] + b"Y"}.get(damage, other.read_bytes()))
    assert cache.fetch(["key"], lambda: b"rebuilt") == b"rebuilt"
    assert cache.fetch(["key"], pytest.fail) == b"rebuilt"


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path):
    cache, notes = DiskCache(tmp_path, 3500), tmp_path / "notes.txt"
    notes.write_bytes(bytes(5000))
    for key in "abcad":
        for path in entries(tmp_path):  # a file system's clock may be too coarse to order these
            os.utime(path, (0, path.stat().st_mtime - 10))
        cache.fetch([key], lambda: bytes(1000))
    assert sum(path.stat().st_size for path in entries(tmp_path) if path != notes) <= 3500
    assert [cache.fetch([key], lambda: b"gone") == b"gone" for key in "acdb"] == [False, False, False, True]
    assert notes.exists()


def test_a_cache_that_cannot_be_written_only_draws_a_warning(cpu, tmp_path):
    (tmp_path / "file").touch()
    ti.init(arch=cpu, offline_cache_file_path=str(tmp_path / "file/cache"))
    with pytest.warns(UserWarning, match="Cannot write to the kernel cache"):
        assert scaled(4.5) == 9


def test_writers_that_evict_each_other_get_whole_entries(tmp_path):
    def fetch(number):
        binary = bytes([number % 7]) * 100_000
        return DiskCache(tmp_path, 350_000).fetch([str(number % 7)], lambda: binary) == binary

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(fetch, range(600)))


def test_processes_that_start_together_share_one_cache(start, output_of, tmp_path):
    source = """
        ti.init(arch=ti.cpu)

        @ti.kernel
        def square(x: int) -> int:
            return x * x

        print(square(7))
    """
    folder = tmp_path / "cache"
    processes = [start(source, TI_OFFLINE_CACHE_FILE_PATH=str(folder)) for _ in range(3)]
    assert [output_of(process) for process in processes] == ["49\n"] * 3
    before = entries(folder)
    assert output_of(start(source, TI_OFFLINE_CACHE_FILE_PATH=str(folder))) == "49\n"
    assert entries(folder) == before and len(before) == 2  # the kernel and the driver
