"""Usage: MEGABYTES WORKERS

Runs two jobs whose function holds an array, which every worker reads in full. Prints, as JSON, the
seconds of each and the peak memory over that of the idle engine. Memory is the proportional set
size summed over all processes, which counts a shared page once.
"""

import json
import os
import sys
import tempfile
import time

import numpy as np
import psutil

import unskew

megabytes, workers = map(int, sys.argv[1:])
caller = os.getpid()


def family_bytes() -> int:
    root = psutil.Process(caller)
    return sum(each.memory_full_info().pss for each in [root, *root.children(recursive=True)])


def meet(folder: str) -> None:
    """Waits for all the workers, so that each has exactly one record."""
    open(f"{folder}/{os.getpid()}", "w").close()
    while len(os.listdir(folder)) < workers:
        time.sleep(0.002)


def run(array: np.ndarray, weighs: bool) -> tuple[float, int]:
    """The seconds, and the memory while every worker holds the array, if asked."""
    with tempfile.TemporaryDirectory() as read, tempfile.TemporaryDirectory() as weighed:

        def task(number: int) -> tuple[float, int]:
            total = array[::512].sum()  # a cell of each page
            meet(read)
            size = family_bytes() if weighs and number == 0 else 0
            meet(weighed)
            return total, size

        started_s = time.perf_counter()
        results = unskew.from_items(range(workers)).map(task).collect(split_size=1, backups=False)
        seconds = time.perf_counter() - started_s
    if {total for total, _ in results} != {array[::512].sum()}:
        sys.exit("a worker saw another array")
    return seconds, results[0][1]


with unskew.Engine(workers=workers):
    _, idle = run(np.zeros(1), weighs=True)
    large = np.random.default_rng(0).random((megabytes << 20) // 8)
    (first_s, _), (second_s, _), (_, peak) = (run(large, weighs) for weighs in (False, False, True))
print(json.dumps({"first_s": first_s, "second_s": second_s, "over_idle": peak - idle}))
