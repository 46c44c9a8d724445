"""Results with no `schema` wait for their types: in memory if they are few, or else in scratch."""

import os
import signal
import time

import numpy as np
import pyarrow as pa
import pytest

import unskew
from tests.support.processes import is_alone, paths_in, size_of
from unskew import RecordError, from_arrow

RUNS_ON_RAY = True


def numbers(count):
    return from_arrow(pa.table({"n": np.arange(count)}))


def halved_at(row):
    def halved(batch):
        return {"n": batch["n"] / 2 * 2 if row in batch["n"] else batch["n"]}

    return halved


def spooled_bytes(scratch):
    """Of the files that tasks have written, whose names start with an attempt's number."""
    return size_of(paths_in(scratch, "*/job-*/**/[0-9]*-*"))


def measured(data, scratch, **options):
    """The most that any call of a last step finds in scratch, while it reads its input."""
    last = data.map_batches(lambda _: {"size": spooled_bytes(scratch)}, schema={"size": int})
    last.write_parquet(scratch / "out", overwrite=True, **options)
    return max(row["size"] for row in unskew.read_parquet(scratch / "out").collect())


def test_only_a_large_result_goes_through_scratch(tmp_path):
    def chain(count, kept):
        data = numbers(count).map_batches(
            lambda b: {"n": b["n"][b["n"] % kept == 0]}, format="numpy"
        )
        return data.map_batches(lambda batch: batch).map_batches(lambda batch: batch)

    with unskew.Engine(workers=2, scratch_dir=tmp_path):
        assert measured(chain(5000, 1), tmp_path) == 0
        assert measured(chain(400_000, 1000), tmp_path) == 0
        # Each link would fit alone, but they share the job's room.
        assert measured(chain(80_000, 1), tmp_path) >= 8 * 80_000


def test_what_a_slow_step_hands_to_other_workers_is_not_held_beyond_the_room(tmp_path):
    def slow(n):
        time.sleep(0.01)
        return {"text": f"{n:20000}"}

    with unskew.Engine(workers=2, scratch_dir=tmp_path):
        data = unskew.from_items([200]).flat_map(range).map(slow)
        assert measured(data, tmp_path) >= 200 * 20_000 - 2**20


@pytest.mark.parametrize("count", [1000, 300_000])
def test_each_link_gets_one_schema_and_each_row_once(engine, tmp_path, count):
    def logged(batch):
        with (tmp_path / "log").open("a") as log:
            log.write(f"{batch['n'].type} {len(batch)}\n")
        return batch

    data = numbers(count).map_batches(halved_at(count - 1), format="numpy", batch_size=count // 10)
    assert data.map_batches(logged).to_arrow()["n"].to_pylist() == list(range(count))
    kinds, lengths = zip(*map(str.split, (tmp_path / "log").read_text().splitlines()), strict=True)
    assert (set(kinds), sum(map(int, lengths))) == ({"double"}, count)


def test_held_and_spooled_results_keep_their_order(engine):
    def repeated(batch):
        return {"n": batch["n"].repeat(np.where(batch["n"] == 500, 200_000, 1))}

    data = numbers(1000).map_batches(repeated, format="numpy").map_batches(lambda batch: batch)
    expected = repeated({"n": np.arange(1000)})["n"]
    assert np.array_equal(data.to_arrow(split_size=1000)["n"], expected)


def test_a_slow_later_link_is_shared_by_all_workers(engine, tmp_path):
    def slow(batch):
        time.sleep(0.05 * len(batch) * is_alone(tmp_path))
        return {"n": batch["n"], "pid": os.getpid()}

    few = numbers(1).map_batches(lambda _: {"n": np.arange(200)})
    got = few.map_batches(slow, format="numpy", batch_size=2).to_arrow(split_size="1GB")
    assert got["n"].to_pylist() == list(range(200))
    assert len(set(got["pid"].to_pylist())) > 1


def test_held_rows_outlive_the_worker_that_reads_them(engine, tmp_path):
    def dying(batch):
        if 700 in batch["n"] and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    data = numbers(1000).map_batches(lambda batch: batch).map_batches(dying, format="numpy")
    assert data.to_arrow()["n"].to_pylist() == list(range(1000))
    assert (tmp_path / "died").exists()


def test_a_conflict_of_types_fails_the_task_at_once(engine, tmp_path):
    def conflicting(batch):
        (tmp_path / str(batch["n"][0])).touch()
        return {"n": "text" if batch["n"][0] else 0}

    data = numbers(100).map_batches(conflicting, format="numpy", batch_size=1).select("n")
    with pytest.raises(RecordError, match="int64 in some rows and string in others"):
        data.collect(split_size="1GB", partitioner="hash")
    assert not (tmp_path / "99").exists()
