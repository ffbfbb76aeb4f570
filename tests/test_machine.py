"""The default threads and memory are the job's. The control groups here are made up."""

import os

import psutil
import pytest

import sc_mxtest as mx
from sc_mxtest import _machine
from sc_mxtest._core.kernels.threads import thread_count

MB = 2**20
VERSION_2 = {
    "job/memory.max": 500 * MB,
    "job/memory.current": 400 * MB,
    "job/memory.stat": f"anon 1\nfile 9\nactive_file {20 * MB}\ninactive_file {30 * MB}\n",
    "job/cpu.max": "250000 100000",
    "job/step/memory.max": "max",
    "job/step/cpu.max": "max 100000",
}
# A container sees its own group at the top, under whatever name it has on the host.
VERSION_1 = {
    "memory/memory.limit_in_bytes": 500 * MB,
    "memory/memory.usage_in_bytes": 400 * MB,
    "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {50 * MB}\n",
    "cpu/cpu.cfs_quota_us": 300000,
    "cpu/cpu.cfs_period_us": 100000,
    "cpu/docker/cpu.cfs_quota_us": -1,
    "cpu/docker/cpu.cfs_period_us": 100000,
}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A machine of 64 cores with no limits."""
    monkeypatch.setattr(_machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(_machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    assert thread_count(None) == 64
    return tmp_path


@pytest.mark.parametrize(
    ("membership", "files"),
    [("0::/job/step", VERSION_2), ("4:memory:/docker/a\n2:cpu,cpuacct:/docker\n0::/", VERSION_1)],
)
def test_control_groups(host, membership, files):
    for name, content in {"cgroup": membership, **files}.items():
        (host / name).parent.mkdir(parents=True, exist_ok=True)
        (host / name).write_text(f"{content}\n")
    assert (thread_count(None), thread_count(8)) == (3, 8)
    assert _machine.free_memory() == 150 * MB


@pytest.mark.parametrize(("name", "share"), [("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", 4)])
def test_a_slurm_job(host, monkeypatch, name, share):
    held = psutil.Process().memory_info().rss // MB
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "16")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv(name, str((held + 200) // share))
    assert thread_count(None) == 4
    assert _machine.free_memory() == pytest.approx(200 * MB, rel=0.1)
    monkeypatch.setenv(name, "10")
    with pytest.raises(mx.InputError, match="needs about"):
        mx.tl.spacrt(mx.datasets.simulate_screen(300, 10, 3), "target", control="non-targeting")
