"""The MapReduce that a careful user writes over `multiprocessing`, with everything in memory."""

import gc
import marshal
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from multiprocessing.connection import wait
from multiprocessing.synchronize import Barrier
from typing import Any

Table = dict[str, Any]


def run(
    source: str,
    output: str,
    tabulate: Callable[[Iterator[str]], Table],
    absorb: Callable[[Table, Iterable[tuple[str, Any]]], None],
    render: Callable[[Table], Iterable[str]],
) -> None:
    """Each worker tabulates a share of the lines, swaps keys with the rest, and writes a part."""
    workers = int(os.environ["BENCHMARK_CORES"])
    context = multiprocessing.get_context("fork")

    def work(me: int, scratch: str, all_sent: Barrier) -> None:
        table = tabulate(chain.from_iterable(blocks(source, me, workers)))
        # Forked workers share the seed of hash(), so they agree on who owns a key.
        for owner in set(range(workers)) - {me}:
            keys = [key for key in table if hash(key) % workers == owner]
            with open(f"{scratch}/{me}-{owner}", "wb") as file:
                file.write(marshal.dumps((keys, list(map(table.pop, keys))), 2))
        all_sent.wait()
        for sender in set(range(workers)) - {me}:
            with open(f"{scratch}/{sender}-{me}", "rb") as file:
                absorb(table, zip(*marshal.loads(file.read()), strict=True))
        with open(f"{output}/part-{me:05}", "w", encoding="utf-8") as file:
            file.write("".join(render(table)))
        os._exit(0)  # Freeing millions of objects one by one would only waste time.

    gc.disable()  # Nothing here makes cycles.
    os.mkdir(output)
    with tempfile.TemporaryDirectory() as scratch:
        all_sent = context.Barrier(workers)
        processes = [
            context.Process(target=work, args=(me, scratch, all_sent), daemon=True)
            for me in range(workers)
        ]
        for process in processes:
            process.start()
        running = {process.sentinel: process for process in processes}
        while running:
            for sentinel in wait(list(running)):
                process = running.pop(sentinel)
                process.join()
                if process.exitcode:
                    raise SystemExit(f"a worker ended with status {process.exitcode}")


def blocks(path: str, share: int, shares: int) -> Iterator[list[str]]:
    """The lines that start in one of `shares` equal parts of a file, a block at a time."""
    size = os.path.getsize(path)
    start, stop = size * share // shares, size * (share + 1) // shares
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        while (left := stop - file.tell()) > 0:
            yield (file.read(min(left, 1 << 16) - 1) + file.readline()).decode().splitlines()
