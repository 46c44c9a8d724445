"""The defaults follow the limits of the process's own cgroup and of those above it."""

import os

import pytest

from unskew.node import resources

GB = 1 << 30
UNLIMITED = str((1 << 63) - 4096)


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": 2 * GB,
                "slurm/job/step/memory.max": "max",
                "slurm/cpu.max": "400000 100000",
                "slurm/job/step/cpu.max": "100000 100000",
                "slurm/other/memory.max": GB,
            },
            1,
            2 * GB,
        ),
        ("0::/unit", {"unit/memory.high": GB, "unit/cpu.max": "max 100000"}, 64, GB),
        ("0::/", {"memory.max": 3 * GB, "cpu.max": "150000 100000"}, 2, 3 * GB),
        ("0::/../outside", {"memory.max": 3 * GB, "../outside/memory.max": GB}, 64, 3 * GB),
        (
            "4:memory:/slurm/job\n2:cpu,cpuacct:/slurm/job\n1:cpuset:/\n0::/",
            {
                "memory/memory.limit_in_bytes": UNLIMITED,
                "memory/slurm/job/memory.limit_in_bytes": 2 * GB,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/slurm/job/cpu.cfs_quota_us": 300000,
                "cpu/slurm/job/cpu.cfs_period_us": 100000,
            },
            3,
            2 * GB,
        ),
        (
            "4:memory:/docker/abc/inner",
            {"memory/memory.limit_in_bytes": 4 * GB, "memory/inner/memory.limit_in_bytes": GB},
            64,
            GB,
        ),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 4 * GB}, 64, 4 * GB),
        ("", {}, 64, 64 * GB),
    ],
)
def test_the_least_limit_counts(tmp_path, monkeypatch, membership, files, cores, memory):
    for name, content in {**files, "../own": membership}.items():
        (path := tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n".lstrip())
    monkeypatch.setattr(resources, "_CGROUP_MOUNT", str(tmp_path / "cgroup"))
    monkeypatch.setattr(resources, "_PROCESS_CGROUPS", str(tmp_path / "own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": GB, "SC_PHYS_PAGES": 64}.get)
    assert (resources.usable_cores(), resources.usable_memory()) == (cores, memory)
