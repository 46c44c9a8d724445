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
        self.is_awaited = False
        self.finished = threading.Event()
        self._cancelled = False
        self._folder = os.path.join(engine.scratch, f"job-{self.id}")

    def start(self, on_finish: Callable[["Job"], None]) -> None:
        """Takes in the caller's thread all that the caller might change afterwards."""
        try:
            with storage_errors(self._folder):
                os.mkdir(self._folder)
            self._channel = Channel(self._brief())
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            on_finish(self)
            raise
        self._phases = Phases(self._engine.coordinator, self._channel)
        name = f"unskew job {self.id}"
        threading.Thread(target=self._run, args=(on_finish,), name=name, daemon=True).start()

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

    def _run(self, on_finish: Callable[["Job"], None]) -> None:
        coordinator, options = self._engine.coordinator, self._program.options
        try:
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
                # Staged in this thread, where no signal can come between a folder and its removal.
                if self._output is not None:
                    note = note_output(self._engine.scratch, self.id, self._output.path)
                    cleanup.callback(_remove_note, note)
                    self._staging = cleanup.enter_context(self._output.staged())
                coordinator.start_job(self._channel, options.retries, options.backups)
                cleanup.callback(coordinator.end_job, self._channel)
                self._execute()
        except RecursionError:
            self.error = ConfigError("the job chains too many shuffles; write one of them out")
        except BaseException as error:
            self.error = error
        finally:
            on_finish(self)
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
