"""A job that fails or is cancelled leaves the next one the workers that are slow to replace."""

import os
import time

import pytest

import unskew
from tests.support.processes import Gate, is_running, names_in, wait_until, worker_processes


class SlowToLoad:
    """Like a function whose module imports a large library."""

    def __init__(self, function):
        self.function = function

    def __setstate__(self, state):
        time.sleep(0.15)
        vars(self).update(state)

    def __call__(self, record):
        return self.function(record)


def steady(folder):
    """Notes each call in a file of its process's, and takes minutes over `many_records`."""
    folder.mkdir()

    def note(record):
        with open(folder / str(os.getpid()), "a") as calls:
            calls.write(".")
        time.sleep(0.001)
        return record

    return note


def many_records():
    return unskew.from_items(range(200_000))


def calls_in(folder):
    return {int(name): (folder / name).stat().st_size for name in names_in(folder)}


def wait_for_calls(folder, workers):
    wait_until(lambda: sum(calls > 100 for calls in calls_in(folder).values()) >= workers)


def cancel(run):
    run.cancel()
    with pytest.raises(unskew.Cancelled):
        run.wait()


@pytest.fixture
def _long_grace(monkeypatch):
    """On a busy machine, a task that does stop may be too late for the usual one."""
    monkeypatch.setattr("unskew.node.node._GRACE_S", 30)


@pytest.mark.usefixtures("_long_grace")
def test_a_failed_job_stops_its_other_tasks_and_keeps_their_workers(tmp_path):
    note, gate = steady(tmp_path / "calls"), Gate(tmp_path)

    def fail_once_both_work(record):
        if record == 0:
            wait_for_calls(tmp_path / "calls", workers=1)
            raise ValueError("bad record")
        return note(record)

    def pid(_):
        gate.opened_by(2)
        return os.getpid()

    with unskew.Engine(workers=2, scratch_dir=tmp_path / "scratch"):
        with pytest.raises(unskew.UserCodeError, match="bad record"):
            many_records().map(SlowToLoad(fail_once_both_work)).write_text(
                tmp_path / "out", retries=0
            )
        calls, pids = calls_in(tmp_path / "calls"), {worker.pid for worker in worker_processes()}
        assert len(pids) == 2 and calls.keys() < pids
        assert set(unskew.from_items(range(100)).map(pid).collect()) == pids
        assert calls_in(tmp_path / "calls") == calls
        assert not list(tmp_path.glob("scratch/*/job-*"))
    assert sorted(os.listdir(tmp_path)) == ["calls", "gate", "scratch"]


@pytest.mark.usefixtures("_long_grace")
def test_a_cancelled_job_keeps_a_worker_that_has_imported_much(tmp_path):
    note = steady(tmp_path / "calls")

    def with_polars(record):
        import polars  # noqa: F401

        return note(record)

    with unskew.Engine(workers=1):
        run = many_records().map(with_polars).write_text(tmp_path / "out", wait=False)
        wait_for_calls(tmp_path / "calls", workers=1)
        cancel(run)
        calls = calls_in(tmp_path / "calls")
        assert unskew.from_items([0]).map(lambda _: os.getpid()).collect() == list(calls)
        assert calls_in(tmp_path / "calls") == calls


def test_a_function_that_hangs_is_killed_before_its_job_ends(tmp_path):
    gate = Gate(tmp_path)
    with unskew.Engine(workers=1):
        run = unskew.from_items([1]).map(SlowToLoad(gate)).write_text(tmp_path / "out", wait=False)
        gate.wait_for()
        time.sleep(0.2)  # for its worker to say that it is warm
        cancel(run)
        assert not is_running(*gate.pids())
        assert unskew.from_items([1]).collect() == [1]


def test_what_a_cancelled_task_did_to_its_process_does_not_reach_the_next_job(tmp_path):
    note = steady(tmp_path / "calls")

    def with_umask(record):
        os.umask(0o77)
        return note(record)

    os.umask(umask := os.umask(0))
    with unskew.Engine(workers=1):
        run = many_records().map(SlowToLoad(with_umask)).write_text(tmp_path / "out", wait=False)
        wait_for_calls(tmp_path / "calls", workers=1)
        cancel(run)
        assert not is_running(*calls_in(tmp_path / "calls"))
        assert unskew.from_items([0]).map(os.umask).collect() == [umask]
