"""`cache` keeps a data set's records for its engine's life."""

from dataclasses import dataclass

import pyarrow as pa
import pytest

import unskew

RUNS_ON_RAY = True


class Calls:
    def __init__(self, folder):
        self.path = folder / "calls"
        self.path.touch()

    def __call__(self, record):
        with open(self.path, "a") as file:
            file.write(".")
        return record

    @property
    def count(self):
        return len(self.path.read_text())


def test_records_are_computed_once_for_each_engine(tmp_path):
    calls = Calls(tmp_path)
    data = unskew.from_items(range(100)).map(calls).cache()
    for engines in 1, 2:
        with unskew.Engine(workers=2, scratch_dir=tmp_path / "scratch"):
            assert data.union(data).collect() == [*range(100)] * 2
            assert data.sort(descending=True).limit(1).collect(partitioner="range") == [99]
        assert calls.count == 100 * engines
        assert not list((tmp_path / "scratch").iterdir())


def test_a_cached_table_outlives_its_files_and_keeps_every_column(engine, tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("k,v\na,1\nb,2\n")
    data = unskew.read_csv(path).cache()
    assert data.select("k").collect() == [{"k": "a"}, {"k": "b"}]
    path.unlink()
    assert data.to_arrow() == pa.table({"k": ["a", "b"], "v": [1, 2]})
    assert data.schema.names == ["k", "v"]


def test_cached_records_keep_the_classes_of_the_job_that_made_them(engine):
    @dataclass
    class Point:
        x: int

    points = unskew.from_items(range(3)).map(Point).cache()
    assert points.collect() == [Point(0), Point(1), Point(2)]
    assert points.map(lambda point: point.x).collect() == [0, 1, 2]


def test_a_job_that_fails_caches_nothing(engine, tmp_path):
    data = (
        unskew.from_items(range(50)).map(lambda n: n < 49 or (tmp_path / "f").read_text()).cache()
    )
    with pytest.raises(unskew.UserCodeError):
        data.collect()
    (tmp_path / "f").write_text("mended")
    assert data.collect() == [True] * 49 + ["mended"]


def test_jobs_that_race_to_store_a_cache_agree(engine, tmp_path):
    data = unskew.from_items(range(1000)).cache()
    runs = [data.write_text(tmp_path / str(n), wait=False) for n in range(4)]
    assert [run.report.to_dict()["records"] for run in runs] == [1000] * 4
    assert data.collect() == list(range(1000))
