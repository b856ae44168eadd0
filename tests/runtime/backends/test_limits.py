"""The cgroups are folders laid out as the kernel does, since making real ones needs the rights of an administrator."""

import proclimits
import pytest

import ti_runtime as ti
from ti_runtime import tooling

MIB = 1 << 20
# As under Slurm, the limits are on the job and the process is in a step below it.
VERSION_2 = {
    "cgroup": "0::/job/step",
    "mountinfo": "30 20 0:26 / {top}/fs rw - cgroup2 cgroup2 rw",
    "fs/cgroup.controllers": "cpu memory",
    "fs/job/cpu.max": "50000 100000",
    "fs/job/memory.max": 300 * MIB,
    "fs/job/memory.current": 250 * MIB,
    "fs/job/memory.stat": f"anon {100 * MIB}\ninactive_file {80 * MIB}\nactive_file {70 * MIB}",
    "fs/job/step/cpu.max": "max 100000",
    "fs/job/step/memory.max": "max",
    "fs/job/step/memory.current": 10 * MIB,
}
VERSION_1 = {
    "cgroup": "4:memory:/job/step\n1:cpu,cpuacct:/job/step",
    "mountinfo": "30 20 0:26 / {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "31 20 0:27 / {top}/memory rw - cgroup cgroup rw,memory",
    "cpu/job/cpu.cfs_quota_us": 50000,
    "cpu/job/cpu.cfs_period_us": 100000,
    "cpu/job/step/cpu.cfs_quota_us": -1,
    "cpu/job/step/cpu.cfs_period_us": 100000,
    "memory/job/memory.limit_in_bytes": 300 * MIB,
    "memory/job/memory.usage_in_bytes": 250 * MIB,
    "memory/job/memory.stat": f"active_file 0\ntotal_inactive_file {80 * MIB}\ntotal_active_file {70 * MIB}",
    "memory/job/step/memory.limit_in_bytes": 9223372036854771712,
    "memory/job/step/memory.usage_in_bytes": 10 * MIB,
    "memory/job/step/memory.stat": "total_inactive_file 0",
}


@pytest.fixture(params=[VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def job_cgroup(request, tmp_path, monkeypatch):
    for name, content in request.param.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n".format(top=tmp_path))
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "mountinfo")
    monkeypatch.delenv("TI_NUM_THREADS", raising=False)
    proclimits.clear_cache()
    yield
    proclimits.clear_cache()


def test_the_limits_of_a_cgroup_above_the_process_hold_and_cached_files_count_as_free(job_cgroup):
    ti.init(arch=ti.cpu)
    assert ti.cfg.cpu_max_num_threads == 1
    assert tooling.free_memory() == 200 * MIB
