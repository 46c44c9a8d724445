"""Several jobs on one real engine: what one may not do to another."""

import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from operator import add

import psutil
import pytest

import unskew
from tests.support.processes import (
    Gate,
    is_running,
    names_in,
    output_of,
    python_process,
    wait_until,
    worker_processes,
    write_script,
)

KEYS = 400


def run_tiny_job(**options):
    pairs = unskew.from_items([("a", 1), ("b", 2), ("a", 3)])
    assert sorted(pairs.reduce_by_key(add).collect(**options)) == [("a", 4), ("b", 2)]


class CallLog:
    """Notes each call. Once `hold` exists, calls crawl until it is gone."""

    def __init__(self, folder):
        self.path, self.hold = folder / "log", folder / "hold"
        self.path.touch()

    def __call__(self, name):
        with self.path.open("a") as file:
            file.write(f"{name}\n")
        if self.hold.exists():
            time.sleep(0.03)
        return name

    def calls(self):
        return Counter(self.path.read_text().split())


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def stopped_among(pids):
    """Once there is one: a process stops only when it next gets a core."""
    stopped = []
    wait_until(lambda: stopped.extend(filter(is_stopped, pids)) or stopped)
    return stopped


def start_giant_job(gate, tmp_path, **options):
    """A job whose two workers are each inside a call that ends only when the gate opens."""

    def total(key, values):
        yield key, sum(map(gate, values))

    pairs = unskew.from_items([(n % 2, n) for n in range(100)])
    run = pairs.reduce_groups(total).write_text(tmp_path / "giant", wait=False, **options)
    gate.wait_for(2)
    return run


def giants_output(tmp_path):
    return sorted(output_of(tmp_path / "giant").splitlines())


GIANTS = [b"0\t2450", b"1\t2500"]


@pytest.fixture
def two_worker_engine():
    # With no checkpoints, only a preemption frees a worker.
    with unskew.Engine(workers=2, checkpoint_s=1e6) as engine:
        yield engine


@pytest.mark.parametrize("scheduler", ["fifo", "fair", "fcs"])
def test_jobs_from_many_threads_each_get_their_own_answer(scheduler):
    def job(size):
        def slow(number):
            time.sleep(0.001)
            return number % 7, number

        pairs = unskew.from_items(range(size)).map(slow)
        return dict(pairs.reduce_by_key(add).collect(engine=engine))

    sizes = [1500, 10, 300, 7, 900, 40, 8, 100]
    engine = unskew.Engine(workers=2, scheduler=scheduler, memory="1MB")
    with engine, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(job, sizes))
    assert answers == [{key: sum(range(key, size, 7)) for key in range(7)} for size in sizes]


@pytest.mark.parametrize("partitioner", ["auto", "hash", "range", "bdcp", lambda key, n: key % n])
def test_a_preempted_reduce_repeats_nothing_and_gives_the_same_files(
    two_worker_engine, tmp_path, partitioner
):
    log = CallLog(tmp_path)

    def total(key, values):
        values = list(values)
        if len(values) == 20:  # a rehearsal sees only a sample
            log(key)
        yield key, sum(values)

    pairs = unskew.from_items([(n % KEYS, n) for n in range(20 * KEYS)]).reduce_groups(total)
    log.hold.touch()
    run = pairs.write_text(tmp_path / "out", wait=False, partitioner=partitioner)
    for _ in range(3):
        seen = len(log.calls())
        wait_until(lambda seen=seen: len(log.calls()) >= seen + 12)
        run_tiny_job()
    assert len(log.calls()) < KEYS
    log.hold.unlink()
    report = run.report.to_dict()
    assert report["preemptions"] >= 3 and report["retries"] == 0
    assert log.calls() == Counter(map(str, range(KEYS)))
    expected = [f"{key}\t{total}".encode() for key, total in pairs.collect(partitioner=partitioner)]
    lines = output_of(tmp_path / "out").splitlines()
    # BDCP's placement depends on the speeds that it measures.
    assert sorted(lines) == sorted(expected) if partitioner == "bdcp" else lines == expected
    assert partitioner == "auto" or len(list((tmp_path / "out").glob("part-*"))) == 2


def test_a_long_map_is_cut_and_needs_no_other_process(two_worker_engine, tmp_path):
    log = CallLog(tmp_path)
    log.hold.touch()
    run = unskew.from_items(range(KEYS)).map(log).write_text(tmp_path / "out", wait=False)
    wait_until(lambda: len(log.calls()) >= 12)
    run_tiny_job()
    assert len(log.calls()) < KEYS
    log.hold.unlink()
    assert run.report.to_dict()["preemptions"] >= 1
    assert output_of(tmp_path / "out").split() == [b"%d" % n for n in range(KEYS)]
    assert set(log.calls().values()) == {1}


def test_a_process_inside_an_indivisible_key_is_paused_and_goes_on(two_worker_engine, tmp_path):
    gate = Gate(tmp_path)
    run = start_giant_job(gate, tmp_path)
    pids = gate.pids()
    [stopped] = unskew.from_items([0]).map(lambda _: len(stopped_among(pids))).collect()
    assert stopped == 1
    wait_until(lambda: not any(map(is_stopped, pids)))
    gate.open()
    report = run.report.to_dict()
    assert report["preemptions"] >= 1 and report["retries"] == 0
    assert giants_output(tmp_path) == GIANTS and gate.pids() == pids


def test_a_call_that_holds_the_gil_from_its_start_gives_way(tmp_path):
    entered = tmp_path / "entered"

    def endless(number):
        entered.touch()
        return sum(range(number))

    with unskew.Engine(workers=1):
        run = unskew.from_items([10**15]).map(endless).write_text(tmp_path / "out", wait=False)
        wait_until(entered.exists)
        run_tiny_job()
        run.cancel()


def test_a_job_that_is_still_importing_its_functions_gives_way(tmp_path):
    gate = Gate(tmp_path)

    class SlowToLoad:
        def __reduce__(self):
            return gate, (abs,)

        def __call__(self, number): ...

    with unskew.Engine(workers=1):
        run = unskew.from_items([-7]).map(SlowToLoad()).write_text(tmp_path / "out", wait=False)
        gate.wait_for()
        run_tiny_job()
        gate.open()
        assert run.report.to_dict()["preemptions"] >= 1 and output_of(tmp_path / "out") == b"7\n"


def test_a_long_pause_is_neither_silence_nor_the_jobs_own_time(tmp_path):
    gate = Gate(tmp_path)
    with unskew.Engine(workers=2, heartbeat_timeout_s=1):
        run = start_giant_job(gate, tmp_path)
        time.sleep(1.5)  # so that the giants have the more remaining throughout
        unskew.from_items([1.2]).map(time.sleep).collect()
        gate.open()
        report = run.report.to_dict()
    [step] = report["steps"]
    less_s, more_s = sorted(worker["reduce_s"] for worker in step["workers"])
    assert report["retries"] == 0 and less_s < step["reduce_s"] - 1 and more_s >= 1.5 + 1.2


@pytest.mark.parametrize("fate", ["cancelled", "killed"])
def test_a_paused_process_may_be_cancelled_or_die(two_worker_engine, tmp_path, fate):
    (tmp_path / "small").mkdir()
    gate, small_gate = Gate(tmp_path), Gate(tmp_path / "small")
    run = start_giant_job(gate, tmp_path)
    time.sleep(1)
    small = unskew.from_items([7]).map(small_gate).write_text(tmp_path / "out", wait=False)
    small_gate.wait_for()
    [paused] = stopped_among(gate.pids())
    if fate == "cancelled":
        run.cancel()
    else:
        os.kill(paused, signal.SIGKILL)
    wait_until(lambda: not is_running(paused))
    gate.open()
    small_gate.open()
    assert small.report.to_dict()["retries"] == 0 and output_of(tmp_path / "out") == b"7\n"
    if fate == "killed":
        assert run.report.to_dict()["retries"] == 1 and giants_output(tmp_path) == GIANTS


def test_a_failing_job_and_one_that_kills_its_workers_leave_another_alone(
    two_worker_engine, tmp_path
):
    gate = Gate(tmp_path)
    run = start_giant_job(gate, tmp_path)
    with pytest.raises(unskew.UserCodeError, match="ZeroDivisionError"):
        unskew.from_items([0]).map(lambda n: 1 / n).collect()
    with pytest.raises(unskew.WorkerError):
        unskew.from_items([3]).map(os._exit).collect()
    gate.open()
    assert run.report.to_dict()["retries"] == 0 and giants_output(tmp_path) == GIANTS


def test_classes_are_closed_although_another_job_took_their_workers(two_worker_engine, tmp_path):
    log = CallLog(tmp_path)

    class Counted:
        def __init__(self):
            log("built")

        def __call__(self, number):
            return number % 2, number

        def close(self):
            log("closed")

    (tmp_path / "first").mkdir()
    gate, first_gate = Gate(tmp_path), Gate(tmp_path / "first")
    pairs = unskew.from_items(range(100)).map(first_gate).map(Counted).reduce_by_key(add)
    first = pairs.write_text(tmp_path / "out", wait=False)
    first_gate.wait_for(2)
    with ThreadPoolExecutor(1) as pool:
        giant = pool.submit(copy_context().run, start_giant_job, gate, tmp_path)
        gate.wait_for(2)
        first_gate.open()
        first.wait()
        assert log.calls() == {"built": 2, "closed": 2}
        gate.open()
        giant.result().wait()


def test_a_failed_job_that_is_slow_to_close_holds_up_no_other(tmp_path):
    gate = Gate(tmp_path)

    class Failing:
        def __call__(self, number):
            return 1 / number

        def close(self):
            gate(None)

    with unskew.Engine(workers=1, scheduler="fifo"):
        with pytest.raises(unskew.UserCodeError):
            unskew.from_items([0]).map(Failing).collect()
        gate.wait_for()
        run_tiny_job()
        assert is_running(*gate.pids())
        gate.open()
        wait_until(lambda: not is_running(*gate.pids()))


def test_a_newcomer_works_in_the_little_memory_that_a_pause_leaves(tmp_path):
    gate = Gate(tmp_path)

    def hold(key, values):
        yield gate(key), 1

    with unskew.Engine(workers=1, memory="128KB"):
        twice = unskew.from_items([(1, 1)]).reduce_groups(hold).reduce_by_key(add)
        run = twice.write_text(tmp_path / "out", wait=False)
        gate.wait_for()
        assert unskew.from_items(range(5000)).sort(descending=True).collect()[0] == 4999
        gate.open()
    assert run.report.to_dict()["preemptions"] >= 1


def test_many_preemptions_leave_few_processes(two_worker_engine, tmp_path):
    gate = Gate(tmp_path)
    run = start_giant_job(gate, tmp_path)
    for _ in range(12):
        run_tiny_job()
    gate.open()
    assert run.report.to_dict()["preemptions"] >= 12
    wait_until(lambda: len(worker_processes()) <= 4)  # a spare may be on its way out


def test_a_killed_driver_leaves_no_paused_process(tmp_path):
    source = """
        import os, pathlib, time, unskew

        def hang(name):
            pathlib.Path(name).write_text(str(os.getpid()))
            time.sleep(100)

        with unskew.Engine(workers=1):
            unskew.from_items(["first"]).map(hang).write_text("out", wait=False)
            while not os.path.exists("first"):
                time.sleep(0.01)
            time.sleep(1)
            unskew.from_items(["second"]).map(hang).collect()
    """
    with python_process(tmp_path, write_script(tmp_path, source)) as driver:
        wait_until(lambda: "second" in names_in(tmp_path))
        workers = [worker.pid for worker in worker_processes(driver.pid)]
        wait_until(lambda: sorted(map(is_stopped, workers)) == [False, True])
        driver.kill()
        wait_until(lambda: not any(map(is_running, workers)))
