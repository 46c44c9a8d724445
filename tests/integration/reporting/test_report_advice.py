"""Advice is true to the job that it is about, and absent when nothing is wrong."""

import operator
import time
from pathlib import Path

import pytest

import unskew
from tests.support.adapter_commands import run_command, run_streaming, stored_report, write_file
from unskew.cli import adapters
from unskew.reporting.advice import advice_on

pytestmark = pytest.mark.usefixtures("engine")

# Hadoop's hash sends all of these to one of three reducers.
COLLIDING = "adgjmp"
SLOW_REDUCER = "-mapper cat -reducer \"sh -c 'while read line; do sleep 0.05; done'\""


@pytest.fixture(autouse=True)
def started_workers(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unskew.from_items(range(30)).distinct().collect(split_size=1)


def slowly(key, values):
    yield key, sum(time.sleep(0.01) or value for value in values)


def advised(data, **options):
    return advice_on(data.write_text("out", **options).report.to_dict())


def on_reducing(advice):
    """A worker that is starved as it maps earns true advice on that phase too."""
    return [each for each in advice if "held the map phase up" not in each.finding]


def lines_of(keys):
    return "".join(f"{key}\t1\n" for key in keys).encode()


@pytest.mark.parametrize("partitioner", ["auto", "hash"])
def test_the_key_that_held_a_job_up_is_named_with_its_delay(partitioner):
    data = unskew.from_items([("whale", 1)] * 70 + [("minnow", 1)]).reduce_groups(slowly)
    run = data.write_text("out", partitioner=partitioner, report_keys=True)
    [advice], [step] = on_reducing(advice_on(stored_report())), stored_report()["steps"]
    even_s = sum(load["reduce_s"] for load in step["workers"]) / 3
    assert advice.delay_s == pytest.approx(step["held_up_by"]["seconds"] - even_s)
    assert f"'whale' held the job up for {advice.delay_s:.2f} s: its 70 records" in advice.finding
    assert "a `merge`" in advice.remedy and ("auto" in advice.remedy) == (partitioner == "hash")
    assert f"advice: {advice.finding} {advice.remedy}" in str(run.report)


def test_no_merge_is_advised_for_one_record():
    data = unskew.from_items([(0.6, 1)]).reduce_groups(lambda s, _: [time.sleep(s)])
    [advice] = on_reducing(advised(data))
    assert "its 1 record took" in advice.finding and "merge" not in advice.remedy


def test_a_job_that_has_a_merge_is_told_of_the_partitioner_that_uses_it():
    data = unskew.from_items([("whale", 1)] * 70)
    data = data.reduce_groups(slowly, merge=lambda key, sums: [sum(sums)])
    [advice] = on_reducing(advised(data, partitioner="hash", check_merge=False))
    assert "'whale' has 100%" in advice.finding
    assert "auto" in advice.remedy and "merge" not in advice.remedy


def test_a_map_that_no_one_may_steal_from_is_told_so():
    slow = unskew.from_items([0.1] * 18).map(time.sleep)
    [advice] = advised(slow, partitioner="hash", split_size=1 << 20)
    assert "held the map phase up" in advice.finding and "auto" in advice.remedy


def test_a_sound_job_gets_none():
    even = unskew.from_items([(n % 30, 1) for n in range(150)])
    assert advised(even.reduce_groups(slowly)) == []
    hot = unskew.from_items([("hot", 1)] * 1000).reduce_by_key(operator.add)
    assert advised(hot, overwrite=True) == []
    assert "advice" not in str(unskew.from_items([]).write_text("empty").report)


@pytest.mark.parametrize(
    ("keys", "reducers", "remedy"),
    [
        (COLLIDING * 2, 1, "`-D mapreduce.job.reduces=3`"),
        (COLLIDING * 2, 3, "`--balance`"),
        ("a" * 12, 3, "gets a key whole"),
    ],
)
def test_streaming_gets_its_own_remedies(keys, reducers, remedy):
    result = run_streaming(f"-numReduceTasks {reducers} {SLOW_REDUCER}", lines_of(keys))
    [advice] = on_reducing(advice_on(stored_report()))
    assert remedy in advice.remedy and advice.remedy in result.stderr
    assert "merge" not in result.stderr and "partitioner=" not in result.stderr


def test_balance_cures_what_it_is_advised_for():
    run_streaming(f"-numReduceTasks 3 --balance {SLOW_REDUCER}", lines_of(COLLIDING * 2))
    assert advice_on(stored_report()) == []


def test_mrjob_gets_its_own_flag():
    source = """
        import time
        from mrjob.job import MRJob

        class Slow(MRJob):
            def mapper(self, _, line):
                yield line, 1

            def reducer(self, key, values):
                yield key, time.sleep(0.1)

        if __name__ == "__main__":
            Slow.run()
    """
    Path("in").write_bytes(lines_of("abcdefgh"))
    flags = ["in", "--output-dir", "out", "--jobconf", "mapreduce.job.reduces=1"]
    result = run_command(adapters.mrjob, [write_file("slow.py", source), *flags])
    assert "`--jobconf mapreduce.job.reduces=3`" in result.stderr and "merge" not in result.stderr
