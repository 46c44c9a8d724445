"""`timeout`, `retries`, `concurrency` and `async def`, for functions that wait on a service."""

import asyncio
import itertools
import os
import signal
import time
from collections import Counter

import numpy as np
import psutil
import pyarrow as pa
import pytest

import unskew
from tests.support.failing import calls_so_far, misbehave, rejects_in
from tests.support.processes import is_alone, names_in, wait_until
from unskew import ConfigError, UserCodeError

RUNS_ON_RAY = True


def groups(count, rows=2):
    numbers = np.arange(count * rows)
    return unskew.from_arrow(pa.table({"k": numbers % count, "n": numbers}))


@pytest.mark.parametrize("how", ["hang", "hang with the GIL"])
@pytest.mark.parametrize("concurrency", [None, 4])
def test_a_timeout_fails_the_job_and_names_the_key_or_the_line(engine, how, concurrency, tmp_path):
    def fit(group):
        return misbehave(group["k"][0] == 7 and how)

    with pytest.raises(UserCodeError, match=r"`timeout` of 0.4 s.*the key 7"):
        groups(20).map_groups("k", fit, format="numpy", concurrency=concurrency).collect(
            timeout=0.4
        )
    (tmp_path / "in").write_text("a\nb\nc\n")
    lines = unskew.read_text(tmp_path / "in")
    with pytest.raises(UserCodeError, match=r"`timeout` of 0.4 s.*line 2"):
        lines.map(lambda s: misbehave(s == "b" and how), concurrency=concurrency).collect(
            timeout="400ms"
        )


def test_only_the_time_inside_one_call_counts(engine):
    def numbers(count):
        yield from range(count)

    job = unskew.from_items([70]).flat_map(numbers).map(lambda n: time.sleep(0.02) or n)
    assert job.collect(timeout=1, partitioner="hash", split_size="1MB") == list(range(70))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_pause_does_not_count(is_async, tmp_path):
    def wait(n):
        (tmp_path / str(os.getpid())).touch()
        os.kill(os.getpid(), signal.SIGSTOP)  # or the call could time out before the test pauses it
        while not (tmp_path / "resumed").exists():
            yield

    async def awaiting(n):
        for _ in wait(n):
            await asyncio.sleep(0.01)

    function = awaiting if is_async else lambda n: [time.sleep(0.01) for _ in wait(n)] and None
    with unskew.Engine(workers=1) as engine:
        run = unskew.from_items([1]).map(function).write_text(tmp_path / "o", wait=False, timeout=1)
        wait_until(lambda: any(name.isdigit() for name in names_in(tmp_path)))
        [pid] = filter(str.isdigit, names_in(tmp_path))
        wait_until(lambda: psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED)
        node, coordinator = engine._backend._node, engine._backend.coordinator
        [process] = node._by_attempt.values()
        # It is woken first, so that only the engine's own pause holds it.
        coordinator._request(lambda: [process.pause(), process.resume(), process.pause()])
        time.sleep(1.5)
        (tmp_path / "resumed").touch()
        coordinator._request(process.resume)
        assert run.report.to_dict()["retries"] == 0


@pytest.mark.parametrize("contract", [{}, {"lookback": 1}, {"gap": 10**6}])
def test_groups_behind_a_slow_call_go_to_other_workers(engine, contract, tmp_path):
    """The slow call ends only once all the others have, wherever it lies in its task's claim."""

    def fit(group):
        if calls_so_far(tmp_path, "all") == 1500:
            wait_until(lambda: (tmp_path / "calls-all").stat().st_size >= 2000)
        return group

    # A key of several rows might be divided, and would then wait for a later phase.
    job = groups(2000, 1).map_groups("k", fit, order_by="n", format="numpy", **contract)
    run = job.write_parquet(tmp_path / "out", check_merge=False, reducers=1)
    assert calls_so_far(tmp_path, "all") == 2001
    assert sum(w["records"] for w in run.report.to_dict()["steps"][0]["workers"]) == 2000
    got = unskew.read_parquet(tmp_path / "out").to_arrow()
    assert got.equals(job.to_arrow(check_merge=False))


def flaky_jobs(service):
    def changing(record):
        record["n"] += 1
        service(record["k"])
        return record["n"]

    def yielding(n):
        yield n
        service(n)

    def total(key, values):
        yield sum(values)
        service(key)

    def doubling(group):
        group["n"] *= 2
        service(group["k"][0])
        return group["n"].sum()

    def batch(rows):
        for key in rows["k"]:
            service(key)
        return {"value": rows["n"]}

    numbers, pairs = unskew.from_items(range(200)), [(n % 200, n) for n in range(400)]
    return {
        "map": (numbers.map(lambda n: {"k": n, "n": 0}).map(changing), [1] * 200),
        "flat_map": (numbers.flat_map(yielding), range(200)),
        "concurrent": (numbers.flat_map(yielding, concurrency=8), range(200)),
        "reduce": (unskew.from_items(pairs).reduce_groups(total), range(200, 600, 2)),
        "groups": (groups(200).map_groups("k", doubling, format="numpy"), range(400, 1200, 4)),
        "batches": (groups(200, 1).map_batches(batch, format="numpy", batch_size=10), range(200)),
    }


@pytest.mark.parametrize("name", flaky_jobs(None))
def test_retries_count_for_each_record_or_group(engine, name, tmp_path):
    def service(key):
        unskew.increment("served")
        misbehave(key % 20 == 3 and calls_so_far(tmp_path, key) <= 2 and "raise")

    job, expected = flaky_jobs(service)[name]
    job = job.map(lambda row: row["value"]) if name in ("groups", "batches") else job
    report = job.write_text(tmp_path / "out", retries=2).report.to_dict()
    got = unskew.read_text(tmp_path / "out").map(int).collect()
    assert sorted(got) == list(expected)
    assert (report["retries"], report["counters"]) == (20, {"served": 200})


@pytest.mark.parametrize("how", ["raise", "hang"])
def test_a_call_is_given_up_after_its_retries(engine, how, tmp_path):
    def fail(n):
        misbehave(n == 5 and calls_so_far(tmp_path, n) and how)

    job = unskew.from_items(range(20)).map(fail)
    assert len(job.collect(retries=2, timeout=0.3, rejects=tmp_path / "bad")) == 19
    assert calls_so_far(tmp_path, 5) == 4
    with pytest.raises(UserCodeError, match="item 5"):
        job.collect(retries=2, timeout=0.3)
    assert calls_so_far(tmp_path, 5) == 8


class Peak:
    """Counts the calls in flight, and lets none end before `wanted` of them have been."""

    def __init__(self, wanted):
        self.wanted, self.now, self.peak = wanted, [], 0

    def begin(self):
        self.now.append(None)
        self.peak = max(self.peak, len(self.now))

    def end(self):
        self.now.pop()
        unskew.increment("calls")
        return self.peak


def waiting(kind, wanted):
    peak = Peak(wanted)

    def in_thread(n):
        peak.begin()
        wait_until(lambda: peak.peak >= wanted)
        time.sleep(n % 3 / 1000)
        return peak.end()

    async def in_loop(n):
        peak.begin()
        while peak.peak < wanted:
            await asyncio.sleep(0.001)
        await asyncio.sleep(n % 3 / 1000)
        return peak.end()

    return in_loop if kind == "async" else in_thread


@pytest.mark.parametrize("kind", ["threads", "async"])
@pytest.mark.parametrize("step", ["map", "flat_map", "filter", "filter rows", "map_groups"])
def test_so_many_calls_are_in_flight_and_their_order_is_kept(engine, kind, step, tmp_path):
    wait, numbers = waiting(kind, 8), unskew.from_items(range(300))

    def shaped(shape):
        async def awaiting(given):
            return shape(given, await wait(hash(str(given))))

        return awaiting if kind == "async" else lambda given: shape(given, wait(hash(str(given))))

    rows = groups(300, 1)
    job, expected = {
        "map": (numbers.map(shaped(lambda n, peak: n + peak), concurrency=8), range(8, 308)),
        "flat_map": (numbers.flat_map(shaped(lambda n, peak: [n] * peak), concurrency=8), None),
        "filter": (numbers.filter(shaped(lambda n, peak: n % peak), concurrency=8), None),
        "filter rows": (rows.filter(shaped(lambda r, peak: r["n"] % peak), concurrency=8), None),
        "map_groups": (rows.map_groups("k", shaped(lambda _, peak: peak), concurrency=8), None),
    }[step]
    if step == "flat_map":
        expected = [n for n in range(300) for _ in range(8)]
    elif step == "filter":
        expected = [n for n in range(300) if n % 8]
    elif step == "filter rows":
        expected = [{"k": n, "n": n} for n in range(300) if n % 8]
    elif step == "map_groups":
        expected = rows.map_groups("k", lambda _: 8).collect(partitioner="hash", reducers=1)
    options = {"partitioner": "hash", "reducers": 1, "split_size": "1MB"}
    report = job.map(str).write_text(tmp_path / "out", **options).report.to_dict()
    assert unskew.read_text(tmp_path / "out").collect() == list(map(str, expected))
    assert report["counters"] == {"calls": 300}


def test_calls_in_flight_are_cut_exactly(engine, tmp_path):
    def slow_at_first(n):
        time.sleep(0.04 if is_alone(tmp_path) else 0.02 * (n < 500))
        unskew.increment("calls")
        return n

    job = unskew.from_items(range(3000)).map(slow_at_first, concurrency=10)
    report = job.write_text(tmp_path / "out", split_size="1MB").report.to_dict()
    assert unskew.read_text(tmp_path / "out").map(int).collect() == list(range(3000))
    assert report["steals"] and report["counters"] == {"calls": 3000}


def test_few_results_wait_behind_a_slow_call(engine):
    begun = Counter()

    def first_is_slow(n):
        begun["calls"] += 1
        if n == 0:
            wait_until(lambda: begun["calls"] >= 20)
            time.sleep(0.3)  # in which no more may begin
        return begun["calls"]

    job = unskew.from_items(range(1000)).map(first_is_slow, concurrency=5)
    assert job.collect(partitioner="hash", split_size="1MB")[0] == 20


@pytest.mark.parametrize("how", ["raise", "hang", "hang with the GIL", "crash", "await"])
def test_only_the_guilty_one_of_the_calls_in_flight_is_rejected(engine, how, tmp_path):
    def call(n):
        time.sleep(0.02)
        return misbehave(n == 23 and how) or n

    async def awaiting(n):
        await asyncio.sleep(3600 if n == 23 else 0.02)
        return n

    job = unskew.from_items(range(100)).map(awaiting if how == "await" else call, concurrency=6)
    assert job.collect(rejects=tmp_path / "bad", timeout=0.5) == [n for n in range(100) if n != 23]
    assert [each["record"] for each in rejects_in(tmp_path / "bad")] == [23]


@pytest.mark.parametrize(("blocks_s", "rejected"), [(0.7, []), (3600, [3])])
def test_a_call_that_blocks_the_loop_is_not_held_against_the_others(
    engine, blocks_s, rejected, tmp_path
):
    async def call(n):
        await asyncio.sleep(0.01 if n == 3 else 0.05)
        time.sleep(blocks_s * (n == 3))

    job = unskew.from_items(range(12)).map(call, concurrency=8)
    job.count(rejects=tmp_path / "bad", timeout=0.5, split_size="1MB")
    assert [each["record"] for each in rejects_in(tmp_path / "bad")] == rejected


def test_a_generator_in_flight_runs_only_so_far_ahead(engine):
    endless = unskew.from_items([1, 2]).flat_map(itertools.repeat, concurrency=2)
    assert endless.limit(3).collect() == [1, 1, 1]
    job = groups(3).map_groups("k", lambda g: itertools.repeat(g, 3000), concurrency=2)
    assert job.count() == 18_000 and job.limit(3).count() == 3


def test_any_awaitable_is_awaited(engine):
    class Answer:
        def __await__(self):
            return asyncio.sleep(0, False).__await__()

    assert unskew.from_items([1]).filter(lambda _: Answer(), concurrency=2).collect() == []


def test_an_object_s_coroutines_all_run_on_one_loop(engine, tmp_path):
    class Client:
        loop = None

        async def __call__(self, n):
            self.loop = self.loop or asyncio.get_running_loop()
            for copy in range(2):
                yield n, copy, self.loop is asyncio.get_running_loop()

        async def close(self):
            calls_so_far(tmp_path, self.loop is asyncio.get_running_loop())

    got = unskew.from_items(range(50)).flat_map(Client).collect(split_size=20)
    assert got == [(n, copy, True) for n in range(50) for copy in range(2)]
    assert names_in(tmp_path) == ["calls-True"]


def test_an_error_in_flight_names_its_own_record_and_comes_after_the_earlier_ones(engine):
    job = unskew.from_items(range(100)).map(lambda n: 1 // (n - 9), concurrency=20)
    assert len(job.limit(9).collect()) == 9
    with pytest.raises(UserCodeError, match="ZeroDivisionError at item 9,"):
        job.collect()


@pytest.mark.parametrize("concurrency", [0, 1.5, 5000])
def test_a_bad_concurrency_is_refused(concurrency):
    with pytest.raises(ConfigError, match="concurrency is"):
        unskew.from_items([]).map(str, concurrency=concurrency)
