"""The timeline tells what each worker did, within a bounded size, and the bounds are bounds."""

import json
import os
import signal
import time
from collections import Counter
from itertools import groupby, pairwise

import pytest

import unskew
from tests.support.processes import Gate, is_alone, is_first, wait_until
from unskew.reporting.overlaps import covered_s, lanes_of, lower_bound_s
from unskew.reporting.timeline import MOST_ITEMS, MOST_ROWS, Bar, Event, Timeline

RUNS_ON_RAY = True


def report_of(data, folder, **options):
    return checked(data.write_text(folder / "out", **options))


def checked(run):
    """With what must hold of every job."""
    job = run.report.to_dict()
    bars, phases = job["timeline"]["bars"], job["phases"]
    for bar in bars:
        phase = phases[bar["phase"]]
        assert phase["start_s"] - 1e-6 <= bar["start_s"] <= bar["end_s"] <= phase["end_s"] + 1e-6
    for _, worker_bars in groupby(
        sorted(bars, key=lambda bar: bar["worker"]), lambda bar: bar["worker"]
    ):
        lasting = [bar for bar in worker_bars if bar["busy_s"]]
        assert all(one["end_s"] <= other["start_s"] for one, other in pairwise(lasting))
    assert all(phase["bound_s"] <= phase["end_s"] - phase["start_s"] for phase in phases)
    assert phases[-1]["end_s"] <= job["seconds"]
    kinds = Counter(event["kind"] for event in job["timeline"]["events"])
    assert (kinds["steal"], kinds["checkpoint"]) == (job["steals"], job["checkpoints"])
    assert kinds["pause"] + kinds["preemption"] == job["preemptions"]
    assert (kinds["backup"], kinds["lost"] + kinds["failed"]) == (job["backups"], job["retries"])
    return job


def bars_with(job, **fields):
    return [bar for bar in job["timeline"]["bars"] if bar.items() >= fields.items()]


def once(folder, fault):
    """A mapper that calls `fault` on the first try of the record 0."""

    def mapper(number):
        if number == 0 and is_first(folder / "tried"):
            fault()
        return number

    return mapper


def test_phases_have_their_steps_and_a_whole_key_sets_its_bound(engine, tmp_path):
    def slow_when_hot(key, values):
        time.sleep(0.3 * (key == 0))
        yield key

    pairs = unskew.from_items([(n % 9, n) for n in range(90)])
    job = report_of(pairs.reduce_groups(slow_when_hot).sort(), tmp_path)
    named = [(phase["name"], phase["steps"]) for phase in job["phases"]]
    assert named == [("map", []), ("reduce and map", [1]), ("reduce", [2])]
    first, second, _ = job["phases"]
    assert first["bound_s"] == first["work_s"] / 3 > 0
    key = second["whole_key"]
    assert key["key"] == "0" and second["bound_s"] >= key["seconds"] >= 0.3
    assert any(bar["busy_s"] >= 0.3 for bar in bars_with(job, phase=1, worker=key["worker"]))
    assert len(job["timeline"]["rows"]) == 3
    assert {bar["ended"] for bar in job["timeline"]["bars"]} == {"committed"}


def test_the_maps_of_independent_stages_are_recorded_side_by_side(engine, tmp_path):
    def side(name, other):
        def meet(pair):
            (tmp_path / name).touch()
            wait_until((tmp_path / other).exists)
            time.sleep(0.2)
            return pair

        return unskew.from_items([(name, 1)]).map(meet).reduce_by_key(max)

    job = report_of(side("left", "right").union(side("right", "left")), tmp_path)
    first, second = [phase for phase in job["phases"] if phase["name"] == "map"]
    assert first["start_s"] <= second["start_s"] < first["end_s"]
    for number, phase in enumerate((first, second)):
        assert sum(bar["busy_s"] for bar in bars_with(job, phase=number)) >= phase["work_s"] >= 0.2
    assert lanes_of(job["phases"])[:2] == [0, 1]
    assert lower_bound_s(job["phases"]) <= covered_s(job["phases"]) <= job["seconds"]


def test_a_stolen_tail_names_its_victim(engine, tmp_path):
    def slow_at_first(n):
        return n < 100 and time.sleep(0.1 if is_alone(tmp_path) else 0.01)

    job = report_of(unskew.from_items(range(300)).map(slow_at_first), tmp_path)
    victims = [event["worker"] for event in job["timeline"]["events"] if event["kind"] == "steal"]
    assert victims
    assert sorted(bar["from_worker"] for bar in bars_with(job, began="steal")) == sorted(victims)


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        (lambda: {}["oops"], "failed", "KeyError: 'oops'"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "lost", "was killed by SIGKILL"),
    ],
    ids=["error", "death"],
)
def test_a_retry_has_its_cause(engine, tmp_path, fault, kind, cause):
    fail = once(tmp_path, fault)

    class Late:
        """Its fault is outside any call, so its whole task runs again."""

        def __call__(self, number):
            return number

        def flush(self):
            fail(0)

    job = report_of(unskew.from_items(range(9)).map(Late), tmp_path, retries=1)
    [event] = [event for event in job["timeline"]["events"] if event["cause"]]
    [ended], [retry] = bars_with(job, ended=kind), bars_with(job, began="retry")
    assert event["kind"] == kind and cause in event["cause"]
    assert event["worker"] == ended["worker"] == retry["from_worker"]
    assert job["phases"][0]["lost_s"] == pytest.approx(ended["busy_s"], abs=1e-5)


def test_a_silent_worker_is_lost_once(tmp_path):
    stop = once(tmp_path, lambda: os.kill(os.getpid(), signal.SIGSTOP))
    with unskew.Engine(workers=1, heartbeat_timeout_s=1):
        job = report_of(unskew.from_items([0]).map(stop), tmp_path)
    assert {event["cause"] for event in job["timeline"]["events"]} == {"the worker fell silent"}
    assert job["timeline"]["bars"][-1]["began"] == "retry" and not bars_with(job, ended="killed")


@pytest.mark.embedded_only
def test_a_backup_that_wins_stops_its_twin(engine, tmp_path):
    hanging = unskew.from_items(range(9)).map(once(tmp_path, lambda: time.sleep(100)))
    job = report_of(hanging, tmp_path, backups=True)
    assert bars_with(job, began="backup", ended="committed") and bars_with(job, ended="killed")
    assert job["phases"][0]["work_s"] < sum(bar["busy_s"] for bar in job["timeline"]["bars"]) - 0.9


def test_a_pause_leaves_a_gap_and_the_wait_is_put_down_to_the_other_job(tmp_path):
    gate = Gate(tmp_path)
    with unskew.Engine(workers=1, checkpoint_s=1e6):
        run = unskew.from_items([1]).map(gate).write_text(tmp_path / "out", wait=False)
        gate.wait_for()
        unskew.from_items([0.7]).map(time.sleep).collect()
        gate.open()
        job = checked(run)
    paused, resumed = bars_with(job, ended="paused")[0], bars_with(job, began="resume")[-1]
    assert resumed["start_s"] > paused["end_s"] and resumed["ended"] == "committed"
    assert job["phases"][0]["denied_s"] > 0
    assert "for workers that other jobs had" in str(run.report)


def test_a_checkpoint_s_tail_is_marked(tmp_path):
    class SlowInItsFirstTask:
        """Uncut, that task would take many seconds."""

        pause_s = 0.01

        def __call__(self, _):
            time.sleep(self.pause_s)

        def flush(self):
            self.pause_s = 0

    with unskew.Engine(workers=1, checkpoint_s=0.1):
        slow = unskew.from_items(range(2000)).map(SlowInItsFirstTask)
        job = report_of(slow, tmp_path, split_size="1GB")
    assert len(bars_with(job, began="checkpoint")) == job["checkpoints"] > 0


@pytest.mark.parametrize(("workers", "waves"), [(2, 30_000), (200, 150), (5000, 6)])
def test_neighbours_merge_and_the_totals_stay(workers, waves):
    timeline = Timeline()
    timeline.add_bar(Bar(workers, 0, 0.0, waves / 2, waves / 2, "new", "committed"))
    for wave in range(waves):
        for worker in range(workers):
            phase = int(wave >= waves / 2)
            timeline.add_bar(Bar(worker, phase, wave + 0.0, wave + 0.5, 0.5, "new", "committed"))
        timeline.add_event(Event("steal", wave + 0.0, wave % workers))
        assert len(timeline._bars) <= 2 * MOST_ITEMS
    merged = timeline.to_dict(range(workers + 1), waves)
    bars, events, rows = merged["bars"], merged["events"], merged["rows"]
    assert len(bars) + len(events) <= MOST_ITEMS and len(rows) <= MOST_ROWS
    assert len(json.dumps(merged, indent=2)) < 1 << 20
    assert merged["grain_s"] > 0 or merged["workers_per_row"] > 1
    assert (merged["workers_per_row"] > 1) == (workers > MOST_ROWS)
    assert sum(bar["merged"] for bar in bars) == workers * waves + 1
    assert sum(event["merged"] for event in events) == waves
    assert sum(row["workers"] for row in rows) == workers + 1
    for items in bars, rows:
        assert sum(item["busy_s"] for item in items) == (workers + 1) * waves / 2
    assert all((bar["start_s"] >= waves / 2) == bar["phase"] for bar in bars)
