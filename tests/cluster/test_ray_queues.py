"""Three nodes are run as a large cluster's are: with queues of their own, and in batches."""

import os
import time
from collections import Counter

import pytest

import unskew
from tests.cluster.test_ray_failures import NUMBERS, SUMS, CallGate, sums, written_sums
from tests.support.processes import output_of, wait_until
from unskew.scheduling import events, pacing
from unskew.scheduling.scheduler import Scheduler


@pytest.fixture(scope="module")
def engine(shared_ray):
    with shared_ray.engine(heartbeat_timeout_s=5, checkpoint_s=0.1) as started:
        yield started


@pytest.fixture(autouse=True)
def commands(shared_ray, engine, monkeypatch):
    """All that the scheduler orders."""
    shared_ray.cluster.restore()
    wait_until(lambda: engine._backend.workers == 3)
    ordered, handle = [], Scheduler.handle

    def noting(scheduler, event, now_s):
        ordered.extend(commands := handle(scheduler, event, now_s))
        return commands

    monkeypatch.setattr(pacing, "FEW_NODES", 1)
    monkeypatch.setattr(Scheduler, "handle", noting)
    return ordered


def dequeued(commands):
    """How many queued attempts have started, and how many have come back."""
    back = Counter(each.worker is None for each in commands if isinstance(each, events.Dequeue))
    return back[False], back[True]


def noted(path, wait_s):
    def note(number):
        with open(path, "a") as file:
            file.write(f"{number}\n")
        time.sleep(wait_s)
        return number

    return note


def test_queued_tasks_keep_the_order_through_checkpoints(commands, tmp_path):
    numbers = unskew.from_items(range(900)).map(noted(tmp_path / "seen", 0.004))
    groups = numbers.map(lambda number: (number % 3, number))
    groups = groups.reduce_groups(lambda key, values: [(key, list(values))])
    assert dict(groups.collect(split_size=400)) == {n: list(range(n, 900, 3)) for n in range(3)}
    assert sorted(map(int, (tmp_path / "seen").read_text().split())) == list(range(900))
    assert dequeued(commands)[0]
    assert any(isinstance(c, events.Divide) and c.reason == "checkpoints" for c in commands)


def test_another_job_has_the_queues_recalled_and_no_record_is_seen_twice(commands, tmp_path):
    numbers = unskew.from_items(range(400)).map(noted(tmp_path / "seen", 0.01))
    run = numbers.write_text(tmp_path / "out", split_size=40, wait=False)
    wait_until(lambda: dequeued(commands)[0])
    assert unskew.from_items([1, 2]).map(str).collect() == ["1", "2"]
    assert run.report.to_dict()["retries"] == 0
    assert sorted(map(int, (tmp_path / "seen").read_text().split())) == list(range(400))
    assert any(isinstance(command, events.Recall) for command in commands)


def test_a_failure_ends_the_queued_tasks_too(commands, tmp_path):
    numbers = unskew.from_items(range(400)).map(noted(tmp_path / "seen", 0.01))
    with pytest.raises(unskew.UserCodeError, match="ZeroDivisionError"):
        numbers.map(lambda number: 1 / (number - 150)).collect(split_size=40)
    seen = (tmp_path / "seen").read_text()
    assert dequeued(commands)[0]
    assert unskew.from_items(range(50)).map(abs).collect(split_size=10) == list(range(50))
    assert (tmp_path / "seen").read_text() == seen


def test_a_worker_that_dies_costs_one_retry(commands, tmp_path):
    def die_once(number):
        if number == 200 and not os.path.exists(tmp_path / "died"):
            (tmp_path / "died").touch()
            os._exit(1)
        return number

    run = unskew.from_items(range(400)).map(die_once).write_text(tmp_path / "out", split_size=40)
    assert list(map(int, output_of(tmp_path / "out").split())) == list(range(400))
    assert run.report.to_dict()["retries"] == 1 and dequeued(commands)[0]


@pytest.mark.stress
def test_a_node_is_killed_with_tasks_in_its_queue(commands, shared_ray, tmp_path):
    witness = CallGate(tmp_path / "calls", "map", 20)
    run = sums(witness).write_text(tmp_path / "out", wait=False, split_size=500)
    with witness.waiting() as node:
        shared_ray.cluster.kill(node)
    assert run.report.to_dict()["counters"] == {"mapped": NUMBERS}
    assert written_sums(tmp_path / "out") == SUMS
    assert dequeued(commands)[1]
