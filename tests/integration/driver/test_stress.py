"""Mixed jobs under random faults, each compared with its sequential answer. See `make stress`."""

import contextlib
import gc
import os
import random
import resource
import shutil
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import psutil

import unskew
from tests.support.processes import names_in, wait_until, worker_processes
from tests.support.stress_jobs import KINDS, Inputs
from unskew import Cancelled, InputError, OutputError, StorageError

MB = 1 << 20
DEADLINE_S = 2
# Any of these may end a job with its error. All other faults must not show in the answer.
ERRORS = {
    "cancellation": Cancelled,
    "full disk": StorageError,
    "damaged run": StorageError,
    "changed input": InputError,
    "race": OutputError,
}
HARMLESS = ["kill", "kill", "kill", "pause", "pause", "freeze", "none"]
FAULTS = [*ERRORS, *HARMLESS]
# pyarrow opens one pipe for signals when a process first reads CSV, which may be late in the run.
LEEWAY = {"driver's files": 2, "a worker's files": 2, "driver's MB": 40, "a worker's MB": 40}


class WatchedEngine:
    """An engine, and what it holds between jobs."""

    def __init__(self, scratch, workers, memory):
        self.scratch, self.size = scratch, workers
        scratch.mkdir()
        settings = {"heartbeat_timeout_s": DEADLINE_S, "checkpoint_s": 0.1, "scratch_dir": scratch}
        self.engine = unskew.Engine(workers=workers, memory=memory, **settings)

    def workers(self):
        found = []
        for child in worker_processes():
            with contextlib.suppress(psutil.Error):
                found += [child] * any(str(self.scratch) in f.path for f in child.open_files())
        return found

    def job_files(self):
        """`os.walk` skips a folder that is freed meanwhile, where a glob would raise."""
        walks = (os.walk(job) for job in self.scratch.glob("*/job-*"))
        return [Path(top, name) for walk in walks for top, _, names in walk for name in names]


class Wave:
    """A few jobs at once on one engine, and one fault."""

    def __init__(self, chance, watched, fault, folder, jobs):
        self.chance, self.watched, self.fault, self.folder = chance, watched, fault, folder
        self.inputs, self.cases = [], []
        for number in range(jobs):
            (folder / str(number)).mkdir(parents=True)
            self.inputs.append(Inputs(chance, folder / str(number)))
            self.cases.append(chance.choice(KINDS)(self.inputs[-1]))
        self.outputs = [inputs.folder / "out" for inputs in self.inputs]

    def outcomes(self):
        options = {"engine": self.watched.engine, "progress": False}
        with contextlib.ExitStack() as self.repairs:
            if self.fault == "full disk":
                self.fill_disk()
            self.runs = [
                c.start(o, **options) for c, o in zip(self.cases, self.outputs, strict=True)
            ]
            if self.fault == "race":
                with contextlib.suppress(OutputError):  # the first may have finished
                    self.runs.append(self.cases[0].start(self.outputs[0], **options))
            self.strike()
            outcomes = list(map(self.outcome_of, self.runs))
        if len(outcomes) > len(self.cases):
            rivals = outcomes[0], outcomes.pop()
            assert [isinstance(rival, OutputError) for rival in rivals].count(True) == 1
            outcomes[0] = next(rival for rival in rivals if isinstance(rival, dict))
            yield OutputError()
        for case, output, outcome in zip(self.cases, self.outputs, outcomes, strict=True):
            if isinstance(outcome, dict):
                assert case.is_answer(output)
            assert output.exists() == isinstance(outcome, dict)
            assert not [name for name in names_in(output.parent) if name.startswith(".")]
            yield outcome

    def outcome_of(self, run):
        assert run._job.finished.wait(120), "a job hangs"
        try:
            return run.report.to_dict()
        except ERRORS.get(self.fault, ()) as error:
            return error

    def is_over(self):
        return all(run._job.finished.is_set() for run in self.runs)

    def strike(self):
        if self.fault == "damaged run":
            return self.damage_runs()
        if self.fault == "changed input":
            with open(self.inputs[-1].path, "ab") as file:
                return file.write(b"late\t1\n")
        # Twice at most: a task that costs four workers is meant to fail.
        for _ in range(2):
            self.runs[-1]._job.finished.wait(self.chance.expovariate(1 / 0.08))
            if self.fault == "cancellation":
                return self.chance.choice(self.runs).cancel()
            if self.fault in ("kill", "pause", "freeze") and (workers := self.watched.workers()):
                self.harm(self.chance.choice(workers))

    def harm(self, worker):
        send_signal(worker, signal.SIGKILL if self.fault == "kill" else signal.SIGSTOP)
        if self.fault == "pause":
            time.sleep(self.chance.uniform(0, 0.3))
            send_signal(worker, signal.SIGCONT)
        self.repairs.callback(send_signal, worker, signal.SIGCONT)

    def fill_disk(self):
        """To a process, a limit on its files' sizes is a full disk."""
        for worker in self.watched.workers():
            self.repairs.callback(limit_files, worker, resource.RLIM_INFINITY)
            limit_files(worker, self.chance.choice([0, 5000]))

    def damage_runs(self):
        while not self.is_over():
            with contextlib.suppress(OSError):
                for path in self.watched.job_files():
                    with open(path, "r+b") as file:
                        # Only those in blocks. The others are copies of the input.
                        if file.read(6) == b"unskew":
                            file.seek(self.chance.randrange(path.stat().st_size))
                            file.write(self.chance.randbytes(1))
            time.sleep(0.002)


def send_signal(worker, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        worker.send_signal(number)


def limit_files(worker, size):
    with contextlib.suppress(psutil.NoSuchProcess):
        worker.rlimit(psutil.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def resources_held(engines, calm):
    """What should not grow. The driver has two pipes to each process, and their number varies."""
    wait_until(lambda: all(len(watched.workers()) <= 2 * watched.size for watched in engines))
    wait_until(lambda: not any(list(watched.scratch.glob("*/job-*")) for watched in engines))
    wait_until(lambda: "unskew job" not in (thread.name for thread in threading.enumerate()))
    gc.collect()
    driver, workers = (
        psutil.Process(),
        [worker for watched in engines for worker in watched.workers()],
    )
    # An engine adds one of these open files whenever it has more processes than ever before.
    heartbeats = [len(list(watched.scratch.glob("*/heartbeats-*"))) for watched in engines]
    assert all(1 <= count <= 3 for count in heartbeats)
    return {
        "strays": len(driver.children(recursive=True)) - len(workers),
        "threads": threading.active_count(),
        "driver's files": driver.num_fds() - 2 * len(workers) - sum(heartbeats),
        "a worker's files": max(worker.num_fds() for worker in calm.workers()),
        "scratch files": sum(len(list(watched.scratch.glob("*/*"))) for watched in engines)
        - sum(heartbeats),
        "driver's MB": driver.memory_info().rss // MB,
        "a worker's MB": max(map(heap_size, calm.workers())) // MB,
    }


def heap_size(process):
    """Without the libraries' code, which a fork maps page by page as it first runs it."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def settled_resources(engines, calm):
    """The least of a few looks, since a process may be on its way out."""
    looks = [(time.sleep(0.1), resources_held(engines, calm))[1] for _ in range(3)]
    return {name: min(look[name] for look in looks) for name in looks[0]}


def test_no_fault_changes_an_answer_or_leaves_anything_behind(tmp_path, request):
    jobs, seed = map(request.config.getoption, ["stress_jobs", "stress_seed"])
    chance, tally, early = random.Random(seed), Counter(), None
    faults = [fault for fault in FAULTS if fault != "full disk" or hasattr(psutil, "RLIMIT_FSIZE")]
    # The workers of the last are never killed, so that their growth would show.
    sizes = {"roomy": (3, "256MB"), "tiny": (2, "1MB"), "calm": (2, "8MB")}
    *harmed, calm = engines = [
        WatchedEngine(tmp_path / name, *size) for name, size in sizes.items()
    ]
    with contextlib.ExitStack() as cleanup:
        for watched in engines:
            cleanup.enter_context(watched.engine)
        # Or a worker would seem to grow when it first imports pandas, which may be late in the run.
        unskew.from_items([{"n": 1}]).map_batches(len, format="pandas").count(engine=calm.engine)
        while tally["jobs"] < jobs:
            fault = faults[tally["waves"] % len(faults)]
            watched = calm if fault in ("none", "race", "pause") else chance.choice(harmed)
            count = min(jobs - tally["jobs"], chance.randint(1, 4))
            for outcome in Wave(chance, watched, fault, tmp_path / "wave", count).outcomes():
                if isinstance(outcome, dict):
                    tally["right"] += 1
                    tally.update({n: outcome[n] for n in ("retries", "steals", "preemptions")})
                else:
                    tally[fault] += 1
            shutil.rmtree(tmp_path / "wave")
            tally.update(jobs=count, waves=1)
            if early is None and tally["jobs"] >= jobs / 2 and tally["waves"] >= len(faults):
                early = settled_resources(engines, calm)
        late = settled_resources(engines, calm)
    print(dict(tally), f"halfway: {early}", f"at the end: {late}", sep="\n")
    for name, amount in late.items():
        assert amount <= early[name] + LEEWAY.get(name, 0), name
    # A fault may miss its moment, but in a long run each kind must strike.
    struck = [*(fault for fault in ERRORS if fault in faults), "retries", "steals", "preemptions"]
    assert (all if jobs >= 500 else any)(tally[name] for name in struck)
    assert tally["right"] > jobs / 2
