"""The report tells the truth, to programs and to people."""

import json
import operator
import time

import numpy as np
import pytest

import unskew

pytestmark = pytest.mark.usefixtures("engine")
RUNS_ON_RAY = True

SKEWED = unskew.from_items([("hot" if n % 5 < 3 else f"key {n}", 1) for n in range(5000)])


def total(key, values):
    yield key, sum(values)


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=lambda name: pytest.fail(f"holds {name}"))


@pytest.mark.parametrize("partitioner", ["auto", "hash", "range", "bdcp"])
def test_the_saved_report_has_every_field_and_adds_up(engine, tmp_path, partitioner):
    totals = SKEWED.reduce_groups(total)
    run = totals.write_text(tmp_path / "out", partitioner=partitioner, report_keys=True)
    report = strict_json(tmp_path / "out" / "_report.json")
    assert report == run.report.to_dict()
    assert report.keys() >= {"version", "seconds", "retries", "steals", "backups", "preemptions"}
    assert (report["records"], report["counters"]) == (2001, {})
    [step] = report["steps"]
    assert step["partitioner"] == partitioner
    assert (step["sample_s"] > 0) == (partitioner in ("range", "bdcp"))
    assert min(step["map_s"], step["reduce_s"]) > 0
    assert step["sample_s"] + step["map_s"] + step["reduce_s"] <= report["seconds"]
    workers = step["workers"]
    assert len({worker["id"] for worker in workers}) == 3
    assert sum(worker["records"] for worker in workers) == 5000
    shuffled = step["local_bytes"] + step["remote_bytes"]
    assert sum(worker["bytes"] for worker in workers) == shuffled > 0
    assert all(worker["reduce_s"] > 0 for worker in workers if worker["records"])
    assert (step["remote_bytes"] > 0) == engine._backend.files.can_be_lost
    assert step["hot_keys"][0].items() >= {"key": "hot", "records": 3000, "share": 0.6}.items()


def test_there_is_a_step_for_each_shuffle_in_order(tmp_path):
    chained = SKEWED.reduce_by_key(operator.add).map(lambda pair: pair[1]).distinct().sort()
    steps = chained.write_text(tmp_path / "chained").report.to_dict()["steps"]
    assert [step["operation"] for step in steps] == ["reduce_by_key", "distinct", "sort"]
    assert [step["records"] for step in steps] == [5000, 2001, 2]
    assert SKEWED.write_text(tmp_path / "plain").report.to_dict()["steps"] == []


def test_time_is_put_down_to_the_worker_that_spent_it(tmp_path):
    def slow_when_hot(key, values):
        time.sleep(0.3 * (key == "hot"))
        return []

    run = SKEWED.reduce_groups(slow_when_hot).write_text(tmp_path / "out")
    [step] = run.report.to_dict()["steps"]
    assert step["reduce_s"] >= 0.3
    assert max(step["workers"], key=lambda worker: worker["records"])["reduce_s"] >= 0.3


@pytest.mark.parametrize("partitioner", ["auto", "bdcp"])
def test_counters_leave_out_samples_and_rehearsals(tmp_path, partitioner):
    def count(pair):
        unskew.increment("records")
        unskew.increment("halves", 0.5)
        unskew.increment("from numpy", np.int64(2))
        return pair

    unskew.increment("in the driver")
    counted = SKEWED.map(count).reduce_groups(lambda key, _: unskew.increment("groups") or [])
    counted.write_text(tmp_path / "out", partitioner=partitioner)
    expected = {"records": 5000, "halves": 2500, "from numpy": 10_000, "groups": 2001}
    assert strict_json(tmp_path / "out" / "_report.json")["counters"] == expected


def test_the_text_shows_phases_workers_hot_keys_and_counters(tmp_path):
    counted = SKEWED.map(lambda pair: unskew.increment("seen") or pair).reduce_groups(total)
    text = str(counted.write_text(tmp_path / "out", name="census", partitioner="bdcp").report)
    assert text.startswith("census: 2,001 records")
    for part in "sample", "map", "reduce", "worker 2", "'hot' 60.0%", "seen: 5,000":
        assert part in text


@pytest.mark.parametrize(
    "key",
    ["\x1b[2J\x07\r\x9b", "\udc80", b"\xff\x1b", ("\x1b", None), float("nan"), "k" * 10_000],
    ids=lambda key: ascii(key)[:20],
)
def test_any_key_is_shown_as_plain_text(tmp_path, key):
    pairs = unskew.from_items([(key, 1)] * 500)
    counted = pairs.reduce_groups(lambda *_: unskew.increment("\x1b[31m") or [])
    report = counted.write_text(tmp_path / "out", name="\x1b]0;title\x07", report_keys=True).report
    assert "hottest keys" in str(report)
    assert all(line.isprintable() and len(line) < 200 for line in str(report).split("\n"))
    assert strict_json(tmp_path / "out" / "_report.json") == report.to_dict()


def test_a_job_with_no_records_has_a_report(tmp_path):
    report = unskew.from_items([]).distinct().write_text(tmp_path / "out").report
    assert "0 records" in str(report)
    assert strict_json(tmp_path / "out" / "_report.json")["steps"][0]["hot_keys"] == []
