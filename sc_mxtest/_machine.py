"""The cores and memory that this process may use, which in a job or container is not the host's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path

import psutil

# joblib and Dask read the top control group alone, which is a container's. SLURM and systemd set
# their limits on the groups between that one and the process's own.
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# A group's limit, its use, and the prefix of its cached files in memory.stat: versions 2 and 1.
_MEMORY_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]
_QUOTA_FILES = [["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]]


def usable_cores() -> int:
    """The cores that the affinity mask, the control groups and a SLURM job all allow."""
    limits = [os.process_cpu_count() or 1, _slurm_cores()]
    for group in _control_groups("cpu"):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # the other version's files, or "max"
                quota, period = (int(n) for name in names for n in _words(group / name))
                limits.append(ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


def free_memory() -> int:
    """The bytes that this process can still take before it is killed or must swap."""
    room = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        for limit, used, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # the other version's files, or "max"
                left = int(*_words(group / limit)) - int(*_words(group / used))
                words = _words(group / "memory.stat")
                stat = dict(zip(words[::2], words[1::2], strict=True))
                # Cached files count as used, but give way.
                cached = (stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                room.append(left + sum(map(int, cached)))
    # Where SLURM has no control groups, it polls the job and kills one that takes more.
    if megabytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm_cores():
        room.append(megabytes * 2**20 - psutil.Process().memory_info().rss)
    return max(min(room), 0)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of all above it. Only Linux has any."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, own = _GROUPS / controller if controllers else _GROUPS, Path(name.lstrip("/"))
            yield from (top / group for group in (own, *own.parents))


def _words(file: Path) -> list[str]:
    return file.read_text().split()


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _slurm_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")
