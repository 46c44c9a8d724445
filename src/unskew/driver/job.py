"""One job from start to end, in a thread of its own."""

import contextlib
import logging
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from unskew.caller.environment import JobEnvironment
from unskew.driver.blob_store import BlobStore, StoredBlob
from unskew.driver.caches import Cache, CacheUse
from unskew.driver.channel import Channel
from unskew.driver.coordinator import Coordinator
from unskew.driver.files import ScratchFiles
from unskew.driver.graph_runner import GraphRunner
from unskew.driver.history import JobHistory, StagePhases
from unskew.driver.job_handle import JobHandle
from unskew.driver.job_payload import JobPayload, unload
from unskew.driver.job_report import JobReports
from unskew.driver.log_relay import LogRelay
from unskew.driver.outputs import Delivery
from unskew.driver.publishing import FinishedOutput, publish
from unskew.driver.reading import file_checks
from unskew.driver.recovery import StartOver
from unskew.driver.rejects import Rejects
from unskew.driver.restarts import Restarts
from unskew.driver.resume.journal import Journal, discard_journal, opened_journal
from unskew.driver.resume.runner import ResumableTaskRunner
from unskew.driver.stage_runner import JobResources, StageResult, StageRunner, reads_inputs
from unskew.driver.staging import Publication, StagedOutput, staged
from unskew.driver.task_inputs import NodeOutput
from unskew.driver.task_runner import TaskRunner
from unskew.errors import (
    Cancelled,
    ConfigError,
    Error,
    InputError,
    storage_errors,
)
from unskew.operators.materialize import Persist
from unskew.operators.reads import ReadFiles
from unskew.plan.job_plan import JobPlan
from unskew.plan.nodes import PlanNode
from unskew.plan.stages import Stage
from unskew.reporting.report import Report
from unskew.reporting.status import JobProgress
from unskew.storage.output import Output
from unskew.storage.parts import OutputFile, Part, table_parts
from unskew.worker.job_spec import JobSpec
from unskew.worker.sinks import Upload

# More stages at once keep more workers busy, but hold more scratch.
_LEAST_STAGES_AT_ONCE, _MOST_STAGES_AT_ONCE = 4, 32


class JobBackend(Protocol):
    """What a job needs of its back end."""

    blobs: BlobStore
    coordinator: Coordinator
    files: ScratchFiles
    scratch: str
    worker_memory: int

    def next_job_id(self) -> int: ...
    def prepared(self, environment: JobEnvironment) -> JobEnvironment: ...


class Job(JobHandle):
    """It has an output for each end of its plan that writes, and then one for any rejects."""

    def __init__(
        self, backend: JobBackend, plan: JobPlan, outputs: Sequence[Output], cache: Cache
    ) -> None:
        super().__init__(plan)
        self._backend, self._plan, self._outputs = backend, plan, outputs
        self.id, self.started_s = backend.next_job_id(), time.monotonic()
        relay = LogRelay(backend.scratch, lambda note: self.notify(note))
        self.channel = Channel(relay, plan.options.name)
        self._results: Mapping[Stage, StageResult] = {}  # of the stages' latest pass
        self._cache = CacheUse(cache, self.id, is_private=plan.options.resume)
        self._cache.waits_for_commit = plan.options.rejects is not None
        self._blobs: list[StoredBlob] = []
        self._journal: Journal | None = None
        self._history = JobHistory(
            plan.graph, backend.coordinator, self.channel, backend.files, plan.options.retries
        )
        self._interruption: Error | None = None
        self._staged_rejects: StagedOutput | None = None
        self._file_fault: InputError | None = None  # the first that a task met
        self._restarts = Restarts(self._history)
        self._times_freed = Counter[int]()  # by the number of a stage
        self._folder = os.path.join(backend.scratch, f"job-{self.id}")
        if plan.options.rejects is not None:
            self.channel.rejects = Rejects(self._folder, plan.options.max_rejects, plan.input_files)

    def cancel(self) -> None:
        self.interrupt(Cancelled("the job was cancelled"))

    def interrupt(self, error: Error) -> None:
        self._interruption = self._interruption or error
        self.channel.fail(self._interruption)

    def progress(self) -> JobProgress:
        return self._history.progress()

    def _load(self, payload: JobPayload) -> None:
        store = self._backend.blobs
        try:
            with storage_errors(self._folder):
                os.mkdir(self._folder)
            self._data, self._callers_environment = unload(
                payload, self._folder, lambda blob: self._blobs.append(store.hold(blob))
            )
            blobs = {stored.digest: stored.extent for stored in self._blobs}
            environment = self._backend.prepared(replace(self._callers_environment, blobs=blobs))
        except BaseException:
            store.release(self._blobs)
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        self.channel.job_spec = JobSpec(
            job=self.id,
            memory=self._backend.worker_memory,
            needs_closing=self._plan.needs_closing,
            environment=environment,
            folder=self._folder,
            resumes=self._plan.options.resume,
            tolerance=self._plan.options.tolerance,
            libraries=self._plan.libraries,
        )

    def _run(self) -> None:
        try:
            self._run_and_clean_up()
        except Error as error:
            if error is not self._backend.coordinator.breakdown:  # which all its jobs share
                error.report = self._failure_report()
            raise
        finally:
            self._results = {}
            self._history.release()
            self.channel.relay.close()

    def _failure_report(self) -> Report:
        incidents = dict(self.channel.incidents)
        reports = JobReports(self._plan.options, self._results, self.channel.recorder, incidents)
        return reports.report(0, time.monotonic() - self.started_s, self.progress().counters)

    def _run_and_clean_up(self) -> None:
        files = self._backend.files
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
            cleanup.callback(self._backend.blobs.release, self._blobs)
            # Staged in this thread, where no signal can come between a folder and its removal.
            outputs = [
                cleanup.enter_context(staged(output, self._backend.scratch, f"{self.id}-{number}"))
                for number, output in enumerate(self._outputs)
            ]
            self._staged_rejects = outputs.pop() if self.channel.rejects else None
            if self._plan.identity is not None:
                self._journal = cleanup.enter_context(self._opened_journal(outputs))
                self._take_over(self._journal)
            cleanup.callback(self._close_cache)
            cleanup.callback(files.remove, self._folder)
            self._cache.claim(self._missing_caches, self._stop_if_interrupted)
            by_end = dict(zip(self._plan.graph.ends, outputs, strict=False))
            resources = JobResources(
                folder=self._folder,
                data=self._data,
                cache=self._cache,
                outputs=by_end,
                bad_files=self.channel.rejects.bad_files if self.channel.rejects else (),
            )
            while not self._run_pass(resources):
                self.channel.error = None  # of a task that no stage waits for any more
                if self._journal is not None:
                    self._journal.rewind()
            for output in self._outputs[self._journal is not None :]:
                if output.store is None:
                    discard_journal(output.path)

    def _shared_with_nodes(
        self, outputs: Iterable[StagedOutput]
    ) -> contextlib.AbstractContextManager[None]:
        folders = [output.local_staging for output in outputs if output.local_staging]
        folders += [self._journal.folder] if self._journal is not None else []
        return self._backend.files.shared_with_nodes(self._plan.input_files, folders)

    def _opened_journal(
        self, outputs: Sequence[StagedOutput]
    ) -> contextlib.AbstractContextManager[Journal]:
        """It lies beside the first output, and its parts are moved from there to all of them."""
        assert self._plan.identity is not None
        if len({os.stat(output.staging).st_dev for output in outputs}) > 1:
            raise ConfigError(
                "resume needs all the outputs of `one_pass` on one file system; "
                "write them there, or leave `resume` out"
            )
        path, environment = self._outputs[0].path, self._callers_environment
        notify = partial(self.channel.log, logging.WARNING)
        return opened_journal(path, self._plan.identity, environment, notify)

    def _take_over(self, journal: Journal) -> None:
        self._history.on_reads = journal.add_reads
        if self.channel.rejects is not None:
            self.channel.rejects.bad_files.update(journal.bad_files)
        elif journal.has_rejects:
            raise ConfigError(
                "the job cannot be resumed without `rejects`, as its finished work has left some "
                "records out; give that option again, or run the job without `resume`"
            )

    def _needed_stages(self) -> list[Stage]:
        return self._plan.graph.needed(partial(reads_inputs, cache=self._cache))

    def _missing_caches(self) -> set[str]:
        lasts = (stage.last.operator for stage in self._needed_stages())
        return {last.token for last in lasts if isinstance(last, Persist)} - set(self._cache.stored)

    def _close_cache(self) -> None:
        self._cache.close()
        self.cached = self._cache.known_tokens

    def _run_pass(self, resources: JobResources) -> bool:
        """False if the stages must run anew, because something was lost."""
        coordinator, options = self._backend.coordinator, self._plan.options
        self._stop_if_interrupted()
        stages = self._needed_stages()
        self._history.begin_pass(len(stages))
        run_stage = partial(self._run_stage, resources)
        runner = GraphRunner(stages, run_stage, self._free, self._abort)
        self._results = runner.results
        coordinator.start_job(self.channel, options.retries, options.backups)
        try:
            with self._shared_with_nodes(resources.outputs.values()):
                if (fault := self._file_fault) and fault.path not in resources.bad_files:
                    self._find_bad_files(stages, fault)
                runner.run(self._most_stages_at_once())
            if runner.losses:
                self._start_over(runner.losses)
                return False
            if (closing_counters := self._history.close_objects()) is None:
                return False
            self._finish(runner.results, resources.outputs, closing_counters)
            # Before the job's end lets Python collect as usual, or it would search all the tasks.
            self._history.release()
            return True
        except InputError as error:
            if not error.blames_file or self.channel.rejects is None or self._file_fault:
                raise
            self._file_fault = error
            return False
        finally:
            coordinator.end_job(self.channel)

    def _find_bad_files(self, stages: Sequence[Stage], fault: InputError) -> None:
        """The rows that one has given are mixed with others by now, so the job begins again.

        It looks for all such files first, so that it need do that only once.
        """
        assert self.channel.rejects is not None
        self.channel.log(logging.WARNING, f"the job checks its files and begins again, as {fault}")
        workers = len(self._backend.files.cluster_view().nodes)
        found = self._history.bad_files(list(file_checks(stages, workers)))
        if fault.path not in found:
            raise fault
        self.channel.rejects.bad_files.update(found)
        self._history.void_all()
        if self._journal is not None:
            self._journal.leave_out(found)

    def _most_stages_at_once(self) -> int:
        if self._journal is not None:  # which numbers the phases in the order in which they run
            return 1
        workers = len(self._backend.files.cluster_view().nodes)
        return min(_MOST_STAGES_AT_ONCE, max(_LEAST_STAGES_AT_ONCE, workers))

    def _run_stage(
        self, resources: JobResources, stage: Stage, earlier: Mapping[PlanNode, NodeOutput]
    ) -> StageResult:
        kind = partial(ResumableTaskRunner, journal=self._journal) if self._journal else TaskRunner
        phases, folder = self._history.of_stage(stage.number), self._folder_of(stage)
        tasks = kind(self._plan, phases, self._backend.files, folder, self._backend.worker_memory)
        result = StageRunner(stage, tasks, resources).run(earlier)
        if self.channel.rejects is not None:
            for node in stage.nodes if reads_inputs(stage, self._cache) else ():
                if isinstance(node.operator, ReadFiles):
                    self.channel.rejects.add_files(
                        node.operator, phases.tallies, phases.reject_files
                    )
            self.channel.rejects.judge(phases.tallies, phases.reject_files)
        phases.is_finished = True
        return result

    def _folder_of(self, stage: Stage) -> str:
        """A freed stage runs again in a new one, since nodes store nothing in a removed folder."""
        return f"{self._folder}/stage-{stage.number}-{self._times_freed[stage.number]}"

    def _free(self, stage: Stage) -> None:
        if not self._history.keeps_inputs:
            self._history.freed.add(stage.number)
            self._backend.files.remove(self._folder_of(stage))
            self._times_freed[stage.number] += 1

    def _abort(self) -> None:
        self.channel.fail(Cancelled("another stage of the job has failed"))

    def _start_over(self, losses: Sequence[StartOver]) -> None:
        self._restarts.prepare(losses)
        if self._journal is not None:  # whose later units rest on what is now made anew
            self._history.void_all()
            self._journal.forget()

    def _finish(
        self,
        results: Mapping[Stage, StageResult],
        outputs: Mapping[PlanNode, StagedOutput],
        closing_counters: Counter[str],
    ) -> None:
        incidents = dict(self.channel.incidents)
        phases = [results[stage].tasks.phases for stage in sorted(results, key=lambda s: s.number)]
        retries = sum(tally.retries for each in phases for tally in each.tallies.values())
        incidents["retries"] += self._history.repeated_tasks + self._restarts.count + retries
        rejects, incidents["rejected"] = self._reject_parts(phases)
        options, recorder = self._plan.options, self.channel.recorder
        reports = JobReports(options, results, recorder, incidents)
        counters = closing_counters.copy()
        counters.update(self.progress().counters)
        by_end = {stage.last: result.output for stage, result in results.items()}
        finished, written = [], []
        for end in self._plan.graph.ends:
            result = by_end[end]
            assert isinstance(result, Delivery | Publication)
            records = self._deliver(result) if isinstance(result, Delivery) else result.records
            report = reports.report(records, time.monotonic() - self.started_s, counters)
            finished.append(report)
            if isinstance(result, Publication):
                text = reports.stored_text(report, end)
                written.append(FinishedOutput(outputs[end], result, text))
        finished_rejects = None
        if (rejects_output := self._staged_rejects) is not None:
            seconds = time.monotonic() - self.started_s
            report = reports.report(incidents["rejected"], seconds, counters)
            publication = Publication(records=incidents["rejected"], files=rejects)
            finished_rejects = FinishedOutput(
                rejects_output, publication, report.to_stored_json(())
            )
        warn = partial(self.channel.log, logging.WARNING)
        publish(written, finished_rejects, self._journal, self._stop_if_interrupted, warn)
        if rejected := incidents["rejected"]:
            assert rejects_output is not None
            assert self.channel.rejects is not None
            warn(self.channel.rejects.summary(rejected, rejects_output.output.path))
        else:  # a later job would miss those records without knowing
            self._cache.commit()
        self.reports = finished

    def _reject_parts(self, stages: Sequence[StagePhases]) -> tuple[list[OutputFile], int]:
        if (rejects := self.channel.rejects) is None or (
            rejects_output := self._staged_rejects
        ) is None:
            return [], 0
        files = (path for phases in stages for path in phases.reject_files)
        paths, count = rejects.write(files, rejects_output.local_staging or self._folder)
        if (store := rejects_output.output.store) is not None:
            paths = list(map(Upload(store, rejects_output.staging).move, paths))
        return table_parts([Part("", path, 0) for path in paths], ".jsonl"), count

    def _deliver(self, delivery: Delivery) -> int:
        """Returns the number of records."""
        lines = 0
        for block in delivery.blocks:
            self._stop_if_interrupted()
            self.deliver(block)
            lines += block.count(b"\n") if delivery.records is None else 0
        return lines if delivery.records is None else delivery.records

    def _stop_if_interrupted(self) -> None:
        if self._interruption is not None:
            raise self._interruption
