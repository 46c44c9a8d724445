"""Dask bag on its process pool, set up for one small machine."""

import os

import dask.bag


def lines(path: str) -> dask.bag.Bag:
    """One partition per core, which combines the most. Lines keep their endings."""
    cores = int(os.environ["BENCHMARK_CORES"])
    # By default tasks go out six at a time, which would give them all to one worker.
    dask.config.set({"num_workers": cores, "chunksize": 1, "multiprocessing.context": "fork"})
    return dask.bag.read_text(path, blocksize=os.path.getsize(path) // cores + 1)
