"""Usage: INPUT OUTPUT MEMORY

Runs a trivial job that writes a line for each worker it used. Then prints a line, and keeps the
engine idle until standard input closes.
"""

import operator
import os
import sys
import time

import unskew


def dawdle(line: str) -> tuple[int, int]:
    time.sleep(0.002)  # Or the first worker to start could take every split.
    return os.getpid(), 1


source, output, memory = sys.argv[1:]
with unskew.Engine(memory=memory):
    lines_by_worker = unskew.read_text(source).map(dawdle).reduce_by_key(operator.add)
    lines_by_worker.write_text(output, split_size="4KB")
    print("idle", flush=True)
    sys.stdin.read()
