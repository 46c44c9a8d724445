"""Which of a machine's GPUs each worker may see."""

import glob
import math
import os
from collections.abc import Sequence
from itertools import takewhile

VISIBLE = "CUDA_VISIBLE_DEVICES"


def usable_gpus() -> list[str]:
    """CUDA numbers the devices that a container is given from 0, whatever their files' names."""
    if (listed := os.environ.get(VISIBLE)) is None:
        return [str(number) for number, _ in enumerate(glob.glob("/dev/nvidia[0-9]*"))]
    # CUDA stops at the first name that is not a device's.
    return list(takewhile(lambda name: name not in ("", "-1"), map(str.strip, listed.split(","))))


def workers_on(gpus: int, per_worker: float) -> int:
    """A worker's share of a GPU never lies on two."""
    return gpus * math.floor(1 / per_worker) if per_worker < 1 else gpus // int(per_worker)


def gpus_for(workers: int, per_worker: float) -> int:
    return -(-workers // workers_on(1, per_worker)) if per_worker < 1 else workers * int(per_worker)


def assign_gpus(gpus: Sequence[str], workers: int, per_worker: float) -> list[str]:
    """The value of `VISIBLE` for each worker. Workers share a GPU only once all are in use."""
    if per_worker < 1:
        return [gpus[worker % len(gpus)] for worker in range(workers)]
    count = int(per_worker)
    return [",".join(gpus[worker * count : (worker + 1) * count]) for worker in range(workers)]
