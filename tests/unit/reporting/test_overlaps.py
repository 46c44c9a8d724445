"""Bounds, advice, the page and the progress bars, for a job whose phases run side by side."""

import io
import re
import threading
from random import Random

import pytest

from unskew.reporting.advice import advice_on
from unskew.reporting.drawing import Drawing
from unskew.reporting.notebook import status_html
from unskew.reporting.overlaps import concurrent_work_s, covered_s, lanes_of, lower_bound_s
from unskew.reporting.page import page_of
from unskew.reporting.phases import PhaseLog
from unskew.reporting.progress import show_until
from unskew.reporting.report import Report
from unskew.reporting.status import JobProgress, PhaseProgress
from unskew.reporting.steps import StepLog
from unskew.reporting.text import text_of
from unskew.reporting.timeline import Bar, Timeline

WORKERS = range(2)


def job_of(*phases, key_s=0.0, partitioner="auto"):
    """Each phase is a list of (worker, start_s, end_s). The first reduces the job's only step.

    With `key_s`, worker 0 spends that long there on one key.
    """
    timeline, logs = Timeline(), []
    for number, tasks in enumerate(phases):
        log = PhaseLog("map", min(task[1] for task in tasks), may_cut=True, may_steal=True)
        log.end_s, log.workers = max(task[2] for task in tasks), set(WORKERS)
        for worker, start_s, end_s in tasks:
            log.add_work([(worker, end_s - start_s)])
            bar = Bar(worker, number, start_s, end_s, end_s - start_s, "new", "committed")
            timeline.add_bar(bar)
        logs.append(log)
    step = StepLog("reduce_groups", partitioner, WORKERS, descending=False)
    step.add_map(10, 1, [], 0, 0)
    for worker, start_s, end_s in phases[0]:
        step.add_reduce(worker, 10, 100, end_s - start_s, end_s)
    logs[0].steps.add(1)
    step.add_whole_key(key_s, 10, "whale", None)
    logs[0].add_whole_key(key_s, "whale", 0)
    seconds = max(log.end_s for log in logs)
    history = {
        "phases": [log.to_dict() for log in logs],
        "timeline": timeline.to_dict(WORKERS, seconds),
    }
    incidents = dict.fromkeys(["retries", "steals", "backups", "checkpoints", "preemptions"], 0)
    return Report(None, seconds, 1, incidents, {}, [step.to_dict()], history).to_dict()


@pytest.mark.parametrize(
    ("phases", "bound_s"),
    [
        pytest.param([[(0, 0, 10)], [(1, 10, 14)]], 12, id="in turn"),
        pytest.param([[(0, 0, 10)], [(1, 0, 4)]], 10, id="hidden behind the key"),
        pytest.param([[(0, 0, 10)], [(1, 0, 16), (0, 10, 16)]], 16, id="more work than the key"),
        pytest.param([[(0, 0, 10)], [(1, 9, 11)], [(0, 10, 18)]], 14, id="a chain in a group"),
    ],
)
def test_the_bound_of_a_job_with_a_key_of_ten_seconds(phases, bound_s):
    job = job_of(*phases, key_s=10)
    assert lower_bound_s(job["phases"]) == bound_s <= job["seconds"]
    assert f"lower bound: {bound_s}.00 s" in text_of(job)
    assert f"Lower bound</dt><dd>{bound_s}.00 s" in page_of(job)


def test_a_phase_that_started_over_adds_nothing_to_the_bound():
    phases = job_of([(0, 0, 4)], [(1, 0, 10)])["phases"]
    phases[1] |= {"is_void": True, "bound_s": 0}
    assert lower_bound_s(phases) == 2


def test_the_time_between_phases_is_when_none_ran():
    job = job_of([(0, 0, 6)], [(1, 1, 3)], [(1, 4, 5)], [(0, 9, 10)])
    assert covered_s(job["phases"]) == 7
    assert "between phases: 3.00 s" in page_of(job)


def test_overlapping_phases_are_drawn_apart_and_named_apart():
    job = job_of([(0, 0, 6)], [(1, 1, 3)], [(1, 4, 5)], [(0, 6, 10)])
    assert lanes_of(job["phases"]) == [0, 1, 1, 0]
    assert [box.label for box in Drawing(job).phases()] == [f"map ({n} of 4)" for n in (1, 2, 3, 4)]
    page = page_of(job)
    boxes = re.findall(r'class="phase bar [^>]* y="(\d+)" height="(\d+)"', page)
    (top, height), (second_top, _), *_ = [map(int, box) for box in boxes]
    workers_top = int(re.search(r'id="attempts" transform="translate\(0 (\d+)', page)[1])
    assert top + height <= second_top <= workers_top - height
    assert "side by side" in page and "side by side" not in page_of(job_of([(0, 0, 1)]))


@pytest.mark.parametrize(
    ("options", "finding"),
    [
        ({"key_s": 10}, "The key 'whale' held"),
        ({"partitioner": "hash"}, "Uneven reducers held"),
        ({}, "One worker held"),
    ],
)
def test_a_worker_that_runs_another_phase_is_not_counted_as_waiting(options, finding):
    [alone] = advice_on(job_of([(0, 0, 10)], **options))
    assert alone.finding.startswith(finding) and alone.delay_s == 5
    assert "Meanwhile" not in alone.finding
    [partly] = advice_on(job_of([(0, 0, 10)], [(1, 3, 7)], **options))
    assert partly.finding.startswith(finding) and partly.delay_s == 3
    assert "ran other phases for 2.00 s" in partly.finding
    assert advice_on(job_of([(0, 0, 10)], [(1, 0, 10)], **options)) == []


def test_a_wait_for_other_jobs_counts_once_however_many_phases_shared_it():
    job = job_of([(0, 0, 10)], [(1, 0, 10)], [(0, 10, 20), (1, 10, 20)])
    for phase, denied_s in zip(job["phases"], (8, 8, 2), strict=True):
        phase["denied_s"] = denied_s
    [advice] = advice_on(job)
    assert "other jobs had" in advice.finding and advice.delay_s == (8 + 2) / len(WORKERS)


def test_a_phase_with_a_task_left_is_not_shown_as_done():
    phases = [
        PhaseProgress("map", 3, 3),
        PhaseProgress("sort", 1, 2, 4),
        PhaseProgress("x", 3, 3, 1),
    ]
    shown = re.findall(
        r"(\w+) +<progress.*> +(.*%[^<\n]*)", status_html(None, JobProgress(phases), None)
    )
    assert shown == [("map", "100%"), ("sort", "50%, 4 tasks left"), ("x", "99%, 1 task left")]


def test_finished_phases_do_not_push_an_unfinished_one_off_the_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    finished = threading.Event()

    def phases():
        finished.set()
        quick = [PhaseProgress(f"quick{n}", 1, 1) for n in range(9)]
        return JobProgress([PhaseProgress("slow", 1, 2), *quick])

    show_until(finished, phases, None)
    shown = set(re.findall(r"slow|quick\d", terminal.getvalue()))
    assert shown == {"slow", *(f"quick{n}" for n in range(2, 9))}


@pytest.mark.parametrize("seed", range(5))
def test_concurrent_work_is_what_the_other_phases_bars_share_with_a_phase(seed):
    random = Random(seed)

    def interval():
        return {
            "start_s": (start_s := random.randrange(60)),
            "end_s": start_s + random.randrange(9),
        }

    phases = [interval() for _ in range(20)]
    bars = [interval() | {"phase": random.randrange(20)} for _ in range(50)]
    bars = [bar | {"busy_s": (bar["end_s"] - bar["start_s"]) * random.random()} for bar in bars]
    expected = [
        sum(
            bar["busy_s"] / (bar["end_s"] - bar["start_s"])
            for bar in bars
            for second in range(bar["start_s"], bar["end_s"])
            if bar["phase"] != number and phase["start_s"] <= second < phase["end_s"]
        )
        for number, phase in enumerate(phases)
    ]
    job = {"phases": phases, "timeline": {"bars": bars}}
    assert concurrent_work_s(job) == pytest.approx(expected, abs=1e-6)


def test_a_long_merge_of_runs_is_not_met_with_advice_that_makes_more_runs():
    job = job_of([(0, 4, 5), (1, 4, 5)], [(0, 0, 4)])
    job["phases"][1].update(name="merge runs", may_cut=False, may_steal=False)
    [advice] = advice_on(job)
    assert "held the merge runs phase up" in advice.finding and "raise `memory`" in advice.remedy
