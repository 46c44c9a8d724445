"""One job from start to end, in a thread of its own."""

import contextlib
import os
import shutil
import time

from unskew.errors import Cancelled, ConfigError, Error, storage_errors
from unskew.operators.work import Close
from unskew.reporting.progress import PhaseProgress
from unskew.reporting.report import Report
from unskew.runtime.caches import Cache
from unskew.runtime.cargo import Cargo, unload
from unskew.runtime.commit import Output
from unskew.runtime.coordinator import Channel, Submission
from unskew.runtime.embedded import Embedded
from unskew.runtime.endings import Delivery, Publication, delivery, table_output, text_output
from unskew.runtime.execution import Execution
from unskew.runtime.handle import Handle
from unskew.runtime.messages import Brief
from unskew.runtime.phases import Phases
from unskew.runtime.program import Program
from unskew.runtime.scratch import note_output
from unskew.runtime.walking import Walk


class Job(Handle):
    """Writes its records to `output`, or without one delivers them."""

    def __init__(
        self, engine: Embedded, program: Program, output: Output | None, cache: Cache
    ) -> None:
        super().__init__(program.destination)
        self._cache = cache
        self._engine, self._program, self._output = engine, program, output
        self.id, self.started_s = engine.next_job_id(), time.monotonic()
        self.channel = Channel()
        self._phases = Phases(engine.coordinator, self.channel)
        self._interruption: Error | None = None
        self._folder = os.path.join(engine.scratch, f"job-{self.id}")

    def cancel(self) -> None:
        self.interrupt(Cancelled("the job was cancelled"))

    def interrupt(self, error: Error) -> None:
        self._interruption = self._interruption or error
        self.channel.inbox.put(self._interruption)

    def progress(self) -> list[PhaseProgress]:
        return self._phases.progress()

    def _load(self, cargo: Cargo) -> None:
        try:
            with storage_errors(self._folder):
                os.mkdir(self._folder)
            self._items, setting = unload(cargo, self._folder)
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        engine = self._engine
        setting = setting._replace(environment=engine.node.environment(setting.environment))
        self.channel.brief = Brief(
            self.id, engine.worker_memory, self._program.needs_closing, setting
        )

    def _run(self) -> None:
        coordinator, options = self._engine.coordinator, self._program.options
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
            # Staged in this thread, where no signal can come between a folder and its removal.
            if self._output is not None:
                note = note_output(self._engine.scratch, self.id, self._output.path)
                cleanup.callback(_remove_note, note)
                self._staging = cleanup.enter_context(self._output.staged())
            coordinator.start_job(self.channel, options.retries, options.backups)
            cleanup.callback(coordinator.end_job, self.channel)
            try:
                self._execute()
            except RecursionError:
                raise ConfigError("the job chains too many shuffles; write one out") from None

    def _execute(self) -> None:
        engine, program = self._engine, self._program
        execution = Execution(
            program, self._phases, self._folder, engine.workers, engine.worker_memory
        )
        walk = Walk(execution, self._items, self._cache)
        self.cached = walk.cached
        flow = walk.flow(program.strands)
        ending: Delivery | Publication
        if self._output is None:
            ending = delivery(walk, execution, flow)
        else:
            write = text_output if program.destination.kind == "lines" else table_output
            ending = write(walk, execution, flow, self._output, self._staging)
        if self.channel.processes_to_close:
            self._phases.run("close", [Submission(Close(), 1)] * self.channel.processes_to_close)
        for block in ending.blocks if isinstance(ending, Delivery) else ():
            self._stop_if_interrupted()
            self.deliver(block)
        report = self._report(execution, ending.records)
        if isinstance(ending, Publication):
            self._stop_if_interrupted()
            ending.publish(report.to_json())
        self.report = report

    def _stop_if_interrupted(self) -> None:
        if self._interruption is not None:
            raise self._interruption

    def _report(self, execution: Execution, records: int) -> Report:
        return Report(
            name=self._program.options.name,
            seconds=time.monotonic() - self.started_s,
            records=records,
            incidents=self.channel.incidents,
            counters=self._phases.counters,
            steps=[step.to_dict() for step in execution.steps],
        )


def _remove_note(note: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(note)
