"""The partitioners on the real engine: where keys go, and what a rehearsal leaves behind."""

import os
import time
from collections import Counter

import pytest

import unskew
from tests.support.sequential import lines_by_part, sum_values
from unskew import from_items
from unskew.errors import ConfigError, RecordError, UserCodeError
from unskew.planning import plan

pytestmark = pytest.mark.usefixtures("engine")
RUNS_ON_RAY = True


def ones(keys):
    return from_items((key, 1) for key in keys)


def counts_by_part(data, folder, **options):
    data.reduce_groups(sum_values).write_text(folder, **options)
    return [dict(map(int, line.split("\t")) for line in part) for part in lines_by_part(folder)]


@pytest.mark.parametrize("partitioner", ["hash", "range", "bdcp", lambda key, count: key % count])
@pytest.mark.parametrize(("keys", "reducers"), [(500, None), (500, 1), (500, 7), (3, 16)])
def test_each_reducer_writes_its_own_part(tmp_path, partitioner, keys, reducers):
    data, options = ones(n % keys for n in range(3000)), {"partitioner": partitioner}
    found = counts_by_part(data, tmp_path / "out", reducers=reducers, **options)
    assert sorted(key for part in found for key in part) == list(range(keys))
    assert len(found) == (reducers or 3)
    assert keys == 3 or all(found)


def test_hash_places_keys_as_the_planner_says_and_sorts_each_part(tmp_path):
    found = counts_by_part(ones(range(200)), tmp_path / "out", partitioner="hash", reducers=5)
    planned = plan({}, 5, partitioner="hash")
    assert [list(part) for part in found] == [
        [key for key in range(200) if planned.partition(key) == reducer] for reducer in range(5)
    ]


def test_a_function_is_obeyed_however_lopsided(tmp_path):
    def last_unless_zero(key, count):
        return count - 1 if key else 0

    data = ones(range(1000))
    found = counts_by_part(data, tmp_path / "out", partitioner=last_unless_zero, reducers=4)
    assert [list(part) for part in found] == [[0], [], [], list(range(1, 1000))]


@pytest.mark.parametrize("answer", [-1, 3, 1.0, None])
def test_a_function_must_name_a_reducer(answer):
    with pytest.raises(RecordError, match=f"returned {answer} for the key 'k'.*0 to 2"):
        ones("k").reduce_groups(sum_values).collect(partitioner=lambda key, count: answer)


@pytest.mark.parametrize("partitioner", ["hash", "bdcp", lambda key, count: 0])
def test_a_sort_refuses_a_partitioner_that_scatters_keys(partitioner):
    with pytest.raises(ConfigError, match="'auto' or 'range'"):
        from_items([1]).sort().collect(partitioner=partitioner)


def test_range_gives_consecutive_keys_of_about_equal_weight(tmp_path):
    # The input is sorted, so a sample of each split's head would put the cuts far off.
    data = ones(int(n**0.5) for n in range(40_000))
    found = counts_by_part(
        data, tmp_path / "out", partitioner="range", reducers=4, split_size="1GB"
    )
    assert [key for part in found for key in part] == list(range(200))
    assert [sum(part.values()) for part in found] == pytest.approx([10_000] * 4, rel=0.2)


def test_bdcp_parts_heavy_keys_that_hash_puts_together(tmp_path):
    hashed = plan({}, 4, partitioner="hash")
    heavy = [key for key in range(100) if hashed.partition(key) == 0][:4]
    data = ones(heavy * 2000 + list(range(100, 2100)))
    heaviest = {}
    for partitioner in "hash", "bdcp":
        # Reducers on one worker have one speed, so the sizes alone decide.
        with unskew.Engine(workers=1):
            found = counts_by_part(
                data, tmp_path / partitioner, partitioner=partitioner, reducers=4
            )
        heaviest[partitioner] = max(sum(part.values()) for part in found)
    assert heaviest["hash"] > 8000
    assert heaviest["bdcp"] < 3000


def test_bdcp_hashes_the_keys_that_its_sample_missed(tmp_path):
    def noted(pair):
        with open(tmp_path / "seen", "a") as seen:
            seen.write(f"{pair[0]}\n")
        return pair

    data = ones(range(1000)).map(noted)
    found = counts_by_part(data, tmp_path / "out", partitioner="bdcp", reducers=5, sample_ratio=0.2)
    sightings = Counter(map(int, (tmp_path / "seen").read_text().split()))
    sampled = {key for key, count in sightings.items() if count == 2}
    assert len(sampled) == pytest.approx(200, abs=20)
    hashed = plan({}, 5, partitioner="hash")
    moved = {key for n, part in enumerate(found) for key in part if hashed.partition(key) != n}
    assert len(moved) > 100
    assert moved <= sampled


@pytest.mark.parametrize("noise", ["a cold start", "a heavy key"])
def test_bdcp_gives_equal_workers_even_loads(noise, tmp_path):
    def reduce(key, values):
        if noise == "a heavy key":  # whose records look like work, though they take no time
            time.sleep(0.015)
        elif key % 50 == 0 and not (warm := tmp_path / str(os.getpid())).exists():
            warm.touch()
            time.sleep(0.5)
        yield os.getpid()

    keys = [n % 100 for n in range(4000)] + [0] * 1200 * (noise == "a heavy key")
    with unskew.Engine(workers=4):
        data = ones(keys).reduce_groups(reduce)
        run = data.write_text(tmp_path / "out", partitioner="bdcp", sample_ratio=0.9)
    workers = run.report.to_dict()["steps"][0]["workers"]
    assert [worker["speed"] for worker in workers] == [1] * 4


def test_bdcp_gives_a_slow_worker_less():
    with unskew.Engine(workers=2):
        processes = set()
        while len(processes) < 2:
            processes.update(from_items(range(20)).map(lambda _: os.getpid()).collect())
        slow = min(processes)

        def reduce(key, values):
            time.sleep(0.01 if os.getpid() == slow else 0.001)
            yield os.getpid()

        data = ones(n % 150 for n in range(15_000)).reduce_groups(reduce)
        keys = Counter(data.collect(partitioner="bdcp"))
    assert keys.total() == 150
    assert 0 < keys[slow] < 50


@pytest.mark.parametrize("partitioner", ["bdcp", "range"])
def test_a_rehearsals_exceptions_are_ignored(tmp_path, partitioner):
    def strict(key, values):
        if (count := sum(values)) != 100:
            (tmp_path / "reducer failed").touch()
            raise ValueError("a part of the group is missing")
        yield key, count

    def fails_once(pair):
        if not (tmp_path / "mapper failed").exists():
            (tmp_path / "mapper failed").touch()
            raise ValueError("only in the sample")
        return pair

    data = ones(n % 20 for n in range(2000)).map(fails_once).reduce_groups(strict)
    assert dict(data.collect(partitioner=partitioner)) == dict.fromkeys(range(20), 100)
    assert (tmp_path / "mapper failed").exists()
    assert partitioner == "range" or (tmp_path / "reducer failed").exists()


@pytest.mark.parametrize("partitioner", ["bdcp", "range"])
def test_an_exception_that_recurs_after_the_rehearsal_fails_the_job(partitioner):
    with pytest.raises(UserCodeError, match="ZeroDivisionError"):
        ones(range(99)).map(lambda _: 1 / 0).distinct().collect(partitioner=partitioner)


@pytest.mark.parametrize("partitioner", ["bdcp", "range"])
def test_counters_and_loads_leave_out_the_rehearsal(tmp_path, partitioner):
    def mapped(pair):
        unskew.increment("mapped")
        return pair

    def reduced(key, values):
        unskew.increment("reduced")
        yield key % 5, sum(values)

    data = ones(n % 50 for n in range(1000)).map(mapped).reduce_groups(reduced)
    run = (
        data.map(mapped).reduce_groups(reduced).write_text(tmp_path / "o", partitioner=partitioner)
    )
    report = run.report.to_dict()
    assert report["counters"] == {"mapped": 1050, "reduced": 55}
    for step, records in zip(report["steps"], [1000, 50], strict=True):
        assert (step["partitioner"], step["sample_s"] > 0) == (partitioner, True)
        assert sum(worker["records"] for worker in step["workers"]) == records


@pytest.mark.parametrize("partitioner", ["auto", "hash"])
def test_without_sampling_user_code_sees_each_record_once(tmp_path, partitioner):
    def once(pair):
        (tmp_path / str(pair[0])).touch(exist_ok=False)
        return pair

    found = ones(range(300)).map(once).reduce_groups(sum_values).collect(partitioner=partitioner)
    assert len(found) == len(os.listdir(tmp_path)) == 300


def test_a_function_that_differs_by_process_is_refused_even_on_light_keys(engine):
    def slowly(pair):
        time.sleep(0.0001)
        return pair

    # Each third of the input has its own heavy keys, and all share the light ones.
    pairs = [
        (key, 1)
        for third in range(3)
        for key in [*range(500), *[f"{third}-{heavy}" for heavy in range(40)] * 3]
    ]
    counts = unskew.from_items(pairs).map(slowly).reduce_by_key(max)
    with pytest.raises(unskew.RecordError, match="two reducers"):
        counts.collect(
            partitioner=lambda key, count: os.getpid() % count if isinstance(key, int) else 0,
            reducers=1009,
        )
