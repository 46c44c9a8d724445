"""One job from start to end, in a thread of its own."""

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from unskew.errors import Cancelled, ConfigError, storage_errors
from unskew.operators.sinks import ToSpool, ToText
from unskew.operators.work import Close
from unskew.reporting.progress import PhaseProgress
from unskew.reporting.report import Report
from unskew.runtime.commit import Output
from unskew.runtime.coordinator import Channel, Submission
from unskew.runtime.embedded import Embedded
from unskew.runtime.execution import Execution
from unskew.runtime.feeds import Feed
from unskew.runtime.messages import Brief
from unskew.runtime.phases import Phases
from unskew.runtime.program import Program
from unskew.runtime.scratch import note_output

_SMALLEST_PART = 4 << 20


class Job:
    """Writes its records to `output`, or without one collects them into `records`."""

    def __init__(self, engine: Embedded, program: Program, output: Output | None) -> None:
        self._engine, self._program, self._output = engine, program, output
        self._started_s = time.monotonic()
        self.id = engine.next_job_id()
        self.records: list[Any] = []
        self.report: Report | None = None
        self.error: BaseException | None = None
        self.finished = threading.Event()
        self._cancelled = False
        self._cleanup = contextlib.ExitStack()

    def start(self, on_finish: Callable[["Job"], None]) -> None:
        """Takes in the caller's thread all that the caller might change afterwards."""
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(on_finish, self)
            self._folder = os.path.join(self._engine.scratch, f"job-{self.id}")
            with storage_errors(self._folder):
                os.mkdir(self._folder)
            cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
            self._channel = Channel(self._brief())
            self._phases = Phases(self._engine.coordinator, self._channel)
            if self._output is not None:
                note = note_output(self._engine.scratch, self.id, self._output.path)
                cleanup.callback(_remove_note, note)
                self._staging = cleanup.enter_context(self._output.staged())
            self._cleanup = cleanup.pop_all()
        threading.Thread(target=self._run, name=f"unskew job {self.id}", daemon=True).start()

    def cancel(self) -> None:
        self._cancelled = True
        self._channel.inbox.put(Cancelled("the job was cancelled"))

    def progress(self) -> list[PhaseProgress]:
        return self._phases.progress()

    def _brief(self) -> Brief:
        return Brief(
            self.id,
            self._program.ship(self._folder),
            self._engine.worker_memory,
            os.getcwd(),
            list(sys.path),
            list(sys.argv),
            self._engine.node.environment(),
        )

    def _run(self) -> None:
        coordinator = self._engine.coordinator
        try:
            with self._cleanup:
                options = self._program.options
                coordinator.start_job(self._channel, options.retries, options.backups)
                try:
                    self._execute()
                finally:
                    coordinator.end_job(self._channel)
        except RecursionError:
            self.error = ConfigError("the job chains too many shuffles; write one of them out")
        except BaseException as error:
            self.error = error
        finally:
            self.finished.set()

    def _execute(self) -> None:
        engine, program = self._engine, self._program
        execution = Execution(
            program, self._phases, self._folder, engine.workers, engine.worker_memory
        )
        feeds = execution.feeds(program.branches)
        name = "reduce" if any(feed.step for feed in feeds) else "map"
        if self._output is None:
            written = execution.drain(name, feeds, ToSpool(execution.new_folder(), divisible=False))
        else:
            written = execution.drain(name, feeds, ToText(self._staging))
        if program.needs_closing:
            workers = sorted(self._phases.workers_used)
            self._phases.run("close", [Submission(Close(), 1, worker) for worker in workers])
        if self._output is None:
            for _, spool in written:
                for batch in spool.batches():
                    self._stop_if_cancelled()
                    self.records += batch
            self.report = self._report(execution, len(self.records))
            return
        parts = _parts(written, has_reducers=program.options.partitioner != "auto")
        report = self._report(execution, sum(count for _, (_, count) in written))
        self._stop_if_cancelled()
        self._output.publish(self._staging, parts, report.to_json())
        self.report = report

    def _stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise Cancelled("the job was cancelled")

    def _report(self, execution: Execution, records: int) -> Report:
        return Report(
            name=self._program.options.name,
            seconds=time.monotonic() - self._started_s,
            records=records,
            incidents=self._channel.incidents,
            counters=self._phases.counters,
            steps=[step.to_dict() for step in execution.steps],
        )


def _parts(written: Sequence[tuple[Feed, tuple[str, int]]], has_reducers: bool) -> list[list[str]]:
    """The files that make up each part. Cuts must not leave a trail of tiny parts behind."""
    parts: list[list[str]] = []
    last_feed = None
    for feed, (path, count) in written:
        # A fixed reducer has exactly one part, even if that is empty.
        is_reducer = has_reducers and feed.step is not None
        if feed is last_feed and (is_reducer or os.path.getsize(path) < _SMALLEST_PART):
            parts[-1].append(path)
        elif count or is_reducer:
            parts.append([path])
            last_feed = feed
    return parts


def _remove_note(note: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(note)
