"""The cores and the memory that this process may use, within its cgroup and those above it."""

import math
import os

_CGROUP_MOUNT = "/sys/fs/cgroup"
_PROCESS_CGROUPS = "/proc/self/cgroup"
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        version_1 = _words(f"{folder}/cpu.cfs_quota_us") + _words(f"{folder}/cpu.cfs_period_us")
        match _words(f"{folder}/cpu.max") or version_1:
            case [quota, period] if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_memory() -> int:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    files = (f"{folder}/{name}" for folder in _cgroups("memory") for name in _MEMORY_LIMITS)
    limits = (int(limit) for file in files for limit in _words(file) if limit.isdigit())
    return min([installed, *limits])


def _cgroups(controller: str) -> list[str]:
    """The folders whose limits bind this process, in versions 2 and 1."""
    paths = {_CGROUP_MOUNT: "", f"{_CGROUP_MOUNT}/{controller}": ""}
    for line in _text(_PROCESS_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            paths[_CGROUP_MOUNT] = path
        elif controller in controllers.split(","):
            paths[f"{_CGROUP_MOUNT}/{controller}"] = path
    return [folder for mount, path in paths.items() for folder in _down_to(mount, path)]


def _down_to(mount: str, path: str) -> list[str]:
    steps = [step for step in path.split("/") if step]
    if ".." in steps:  # it lies outside what this container sees
        return [mount]
    # A container may have its own cgroup mounted as the top, and still be told the whole path.
    ends = (steps[start:] for start in range(len(steps)))
    steps = next((end for end in ends if os.path.isdir(os.path.join(mount, *end))), steps)
    return [os.path.join(mount, *steps[:depth]) for depth in range(len(steps) + 1)]


def _words(path: str) -> list[str]:
    return _text(path).split()


def _text(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
