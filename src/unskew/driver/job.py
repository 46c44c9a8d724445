"""One job from start to end, in a thread of its own."""

import contextlib
import os
import shutil
import time
from typing import Protocol

from unskew.caller.environment import JobEnvironment
from unskew.driver.caches import Cache, CacheUse
from unskew.driver.channel import Channel
from unskew.driver.coordinator import Coordinator
from unskew.driver.execution import Execution
from unskew.driver.files import ScratchFiles
from unskew.driver.handle import Handle
from unskew.driver.job_payload import JobPayload, unload
from unskew.driver.outputs import OUTPUTS, Delivery, Publication, delivery, stored_report
from unskew.driver.phases import Phases
from unskew.driver.recovery import StartOver
from unskew.driver.resume.journal import Journal, discard_journal, opened_journal
from unskew.driver.walking import Walk
from unskew.errors import Cancelled, Error, WorkerError, depth_errors, storage_errors
from unskew.node.scratch import note_output
from unskew.plan.program import Program
from unskew.reporting.progress import PhaseProgress
from unskew.reporting.report import Report
from unskew.storage.output import Output
from unskew.worker.job_spec import JobSpec

# For files that are lost with their copies.
_MOST_NEW_STARTS = 4


class Cluster(Protocol):
    """What a job needs of its back end."""

    coordinator: Coordinator
    files: ScratchFiles
    scratch: str
    worker_memory: int

    def next_job_id(self) -> int: ...
    def prepared(self, setting: JobEnvironment) -> JobEnvironment: ...


class Job(Handle):
    """Writes its records to `output`, or without one delivers them."""

    def __init__(
        self, engine: Cluster, program: Program, output: Output | None, cache: Cache
    ) -> None:
        super().__init__(program.destination)
        self._engine, self._program, self._output = engine, program, output
        self.id, self.started_s = engine.next_job_id(), time.monotonic()
        self.channel = Channel()
        self._cache = CacheUse(cache, self.id, is_private=program.options.resume)
        self._journal: Journal | None = None
        self._phases = Phases(
            engine.coordinator, self.channel, engine.files, program.options.retries
        )
        self._interruption: Error | None = None
        self._new_starts: list[StartOver] = []
        self._staging: str | None = None
        self._folder = os.path.join(engine.scratch, f"job-{self.id}")

    def cancel(self) -> None:
        self.interrupt(Cancelled("the job was cancelled"))

    def interrupt(self, error: Error) -> None:
        self._interruption = self._interruption or error
        self.channel.inbox.put(self._interruption)

    def progress(self) -> list[PhaseProgress]:
        return self._phases.progress()

    def _load(self, payload: JobPayload) -> None:
        try:
            with storage_errors(self._folder):
                os.mkdir(self._folder)
            self._items, self._callers_setting = unload(payload, self._folder)
            setting = self._engine.prepared(self._callers_setting)
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        memory, program = self._engine.worker_memory, self._program
        self.channel.job_spec = JobSpec(
            job=self.id,
            memory=memory,
            needs_closing=program.needs_closing,
            environment=setting,
            resumes=program.options.resume,
        )

    def _run(self) -> None:
        files = self._engine.files
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
            # Staged in this thread, where no signal can come between a folder and its removal.
            is_local = self._output is not None and self._output.store is None
            if self._output is not None:
                if is_local:
                    note = note_output(self._engine.scratch, self.id, self._output.path)
                    cleanup.callback(_remove_note, note)
                self._staging = cleanup.enter_context(self._output.staged())
                if (identity := self._program.identity) is not None:
                    self._journal = cleanup.enter_context(
                        opened_journal(
                            self._output.path, identity, self._callers_setting, self.notify
                        )
                    )
                    self._phases.on_reads = self._journal.add_reads
            cleanup.callback(self._cache.clean_up)
            cleanup.callback(files.remove, self._folder)
            files.require_visible(self._program.input_files, self._staging if is_local else None)
            while not self._tried():
                self._cache.rewind()
                if self._journal is not None:
                    self._journal.rewind()
            if self._output is not None and is_local and self._journal is None:
                discard_journal(self._output.path)

    def _tried(self) -> bool:
        """False if the plan must be walked again, because something was lost."""
        coordinator, options = self._engine.coordinator, self._program.options
        self._stop_if_interrupted()
        coordinator.start_job(self.channel, options.retries, options.backups)
        try:
            with depth_errors():
                if self._executed():
                    return True
        except StartOver as start:
            self._allow(start)
            self._phases.rewind(0 if self._journal else start.phase)
            if self._journal is not None:  # whose later units rest on what is now made anew
                self._journal.forget()
        finally:
            coordinator.end_job(self.channel)
        while not self.channel.inbox.empty():
            self.channel.inbox.get()
        return False

    def _allow(self, start: StartOver) -> None:
        if start.differing and any(
            s.differing and s.phase == start.phase for s in self._new_starts
        ):
            raise WorkerError(
                f"map output was lost twice, and replaying {start.differing} gave other output; "
                "make the job's functions deterministic, or run it on steadier machines"
            )
        if len(self._new_starts) == _MOST_NEW_STARTS:
            raise WorkerError(f"the job lost its scratch files {_MOST_NEW_STARTS + 1} times")
        self._new_starts.append(start)

    def _executed(self) -> bool:
        engine, program = self._engine, self._program
        staging = self._staging if self._output is not None and self._output.store is None else None
        surroundings = self._phases, engine.files, self._folder, engine.worker_memory
        execution = Execution(program, *surroundings, self._journal, staging)
        walk = Walk(execution, self._items, self._cache)
        flow = walk.flow(program.strands)
        ending: Delivery | Publication
        if self._output is None or self._staging is None:
            ending = delivery(walk, execution, flow)
        else:
            write = OUTPUTS[program.destination.kind]
            ending = write(walk, execution, flow, self._output, self._staging)
        if not self._phases.close_objects():
            return False
        records = ending.records
        for block in ending.blocks if isinstance(ending, Delivery) else ():
            self._stop_if_interrupted()
            self.deliver(block)
            records += block.count(b"\n") if program.destination.kind == "blocks" else 0
        report = self._report(execution, records)
        if isinstance(ending, Publication):
            self._stop_if_interrupted()
            assert self._output is not None and self._staging is not None
            text = stored_report(report, walk, execution)
            self._output.prepare(self._staging, ending.files, text)
            self._output.publish(self._staging)
        self.report, self.cached = report, self._cache.commit()
        return True

    def _stop_if_interrupted(self) -> None:
        if self._interruption is not None:
            raise self._interruption

    def _report(self, execution: Execution, records: int) -> Report:
        incidents = dict(self.channel.incidents)
        incidents["retries"] += self._phases.recovery.replays + self._phases.reruns
        incidents["retries"] += len(self._new_starts)
        history = self.channel.recorder.to_dict()
        return Report(
            name=self._program.options.name,
            seconds=time.monotonic() - self.started_s,
            records=records,
            incidents=incidents,
            counters=self._phases.counters,
            steps=[step.to_dict() for step in execution.steps],
            history=history,
        )


def _remove_note(note: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(note)
