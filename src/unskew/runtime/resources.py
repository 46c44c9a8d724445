"""The cores and the memory that this process may use, within its container if it has one."""

import math
import os


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    match _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us"):
        case [quota, period] if quota.isdigit():
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_memory() -> int:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = _cgroup("memory.max") + _cgroup("memory/memory.limit_in_bytes")
    return min([installed, *(int(limit) for limit in limits if limit.isdigit())])


def _cgroup(name: str) -> list[str]:
    try:
        with open(f"/sys/fs/cgroup/{name}") as file:
            return file.read().split()
    except OSError:
        return []
