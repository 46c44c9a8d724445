"""The coordinator: one thread that feeds the scheduler and carries out its commands.

    job threads --submit--> coordinator <--events, commands--> scheduler
         ^                    |     ^
         '------inbox---------'     '--> node --> workers

It decides nothing itself, and does nothing slow: jobs list, plan and publish in their own threads.

So no job can delay a heartbeat. It notes each command in the job's timeline, on any back end.
"""

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import cast

from unskew.driver.channel import Blocked, Channel, Committed, Divided, Submission
from unskew.driver.node_interface import (
    Cause,
    InputLost,
    NodeDeparted,
    NodeEvent,
    NodeMessage,
    Nodes,
    NodeStatuses,
    QueueingNodes,
)
from unskew.errors import Error, WorkerError
from unskew.node.heartbeat import AttemptStatus
from unskew.node.node import Died
from unskew.node.protocol import Announcement, CutAnswer, CutRequest, Done, Failed
from unskew.operators.failures import Failure
from unskew.scheduling import events, pacing
from unskew.scheduling.job_state import MOST_LOSSES
from unskew.scheduling.scheduler import Scheduler
from unskew.worker.tasks import Pipeline, is_replay


class Coordinator:
    def __init__(self, node: Nodes, scheduler: Scheduler) -> None:
        self._node, self._scheduler = node, scheduler
        self._requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._task_ids = itertools.count(1)
        self._channels: dict[int, Channel] = {}
        # These three are by attempt.
        self._launches: dict[int, events.Task] = {}
        self._queued: dict[int, events.Task] = {}
        self._beats: dict[int, AttemptStatus] = {}
        self._now_s, self._clock_s = 0.0, time.monotonic()
        self._stopping = False
        self.breakdown: Error | None = None
        self._thread = threading.Thread(target=self._serve, name="unskew", daemon=True)
        self._thread.start()

    def start_job(self, channel: Channel, retries: int, backups: bool) -> None:
        def start() -> None:
            job = channel.job_spec.job
            self._channels[job] = channel
            # An attempt that ends but does not commit must take such objects with it. It could
            # not, once its process had gone on to the next.
            may_queue = not channel.job_spec.needs_closing
            self._handle(
                events.JobStarted(job=job, retries=retries, backups=backups, may_queue=may_queue)
            )

        channel.ended.clear()
        self._request(start)

    def submit(self, channel: Channel, phase: int, submissions: Sequence[Submission]) -> list[int]:
        job = channel.job_spec.job
        tasks = tuple(each.task(next(self._task_ids), job, phase) for each in submissions)
        channel.works.update(
            (task.id, submission.work) for task, submission in zip(tasks, submissions, strict=True)
        )
        added = events.TasksAdded(tasks=tasks, later_stages=channel.later_stages)
        self._request(lambda: self._handle(added))
        return [task.id for task in tasks]

    def end_job(self, channel: Channel) -> None:
        """Returns once no worker is running any of the job's tasks."""

        def end() -> None:
            try:
                self._handle(events.JobEnded(job=channel.job_spec.job))
                self._node.forget(channel.job_spec.job)
            finally:
                del self._channels[channel.job_spec.job]
                channel.works.clear()
                channel.ended.set()

        self._request(end)
        channel.ended.wait()
        while channel.stopping:
            channel.stopping.pop().wait()

    def backlog_s(self) -> float:
        """The worker-seconds of work that more workers could take on."""
        answer: SimpleQueue[float] = SimpleQueue()
        self._request(lambda: answer.put(self._scheduler.backlog_s()))
        return answer.get()

    def stop(self) -> None:
        self._request(lambda: setattr(self, "_stopping", True))
        self._thread.join()

    def _request(self, request: Callable[[], None]) -> None:
        self._requests.put(request)
        self._node.wake()

    def _serve(self) -> None:
        ticked_s = 0.0
        while not self._stopping:
            try:
                for message in self._node.poll(pacing.SHORTEST_TICK_S if self._launches else None):
                    self._read_clock()
                    self._dispatch(message)
                self._read_clock()
                with contextlib.suppress(Empty):
                    while True:
                        self._requests.get_nowait()()
                if self._now_s - ticked_s >= pacing.tick_s(len(self._launches)):
                    self._tick(self._now_s - ticked_s)
                    ticked_s = self._now_s
            except Exception as error:
                self._break_down(error)

    def _read_clock(self) -> None:
        before_s, self._clock_s = self._clock_s, time.monotonic()
        self._now_s += min(pacing.LONGEST_STEP_S, self._clock_s - before_s)

    def _break_down(self, error: Exception) -> None:
        """Something such as a process that cannot be started: every job fails, none hangs."""
        self.breakdown = Error(f"the engine failed: {type(error).__name__}: {error}")
        self.breakdown.__cause__ = error
        self._node.kill_all()
        self._launches.clear()
        self._queued.clear()
        self._node.wake()
        for channel in self._channels.values():
            channel.fail(self.breakdown)

    def _tick(self, elapsed_s: float) -> None:
        self._relay_heartbeats()
        self._handle(events.Tick())
        for job, channel in self._channels.items():
            channel.activity = self._scheduler.activity(job)
            channel.forget_calls(but_of=self._launches)
        running = sum(channel.activity.running for channel in self._channels.values())
        for channel in self._channels.values():
            its_running = channel.activity.running
            waiting = len(channel.works) - its_running
            channel.recorder.share(elapsed_s, running - its_running, waiting)

    def _relay_heartbeats(self) -> None:
        for heartbeat in self._heartbeats(self._node.statuses()):
            self._handle(heartbeat)

    def _heartbeats(
        self, statuses: Iterable[tuple[int, AttemptStatus]]
    ) -> list[events.HeartbeatReceived]:
        """For the attempts whose status has changed."""
        heartbeats = []
        for attempt, status in statuses:
            if attempt in self._launches and status != self._beats.get(attempt):
                self._beats[attempt] = status
                has_begun = status.attempt == attempt  # or else they are its process's last totals
                heartbeat = events.HeartbeatReceived(
                    attempt=attempt,
                    work=status.work if has_begun else 0,
                    busy_s=status.busy_s if has_begun else 0,
                    unreported_s=status.unreported_s if has_begun else 0,
                    fetched=status.fetched,
                    fetch_s=status.fetch_s,
                )
                heartbeats.append(heartbeat)
        return heartbeats

    def _refresh(self, attempt: int) -> None:
        """Its worker may steal at once, so the others' progress counts too, if they are few."""
        if len(self._launches) <= pacing.FEW_ATTEMPTS:
            self._relay_heartbeats()
        if status := self._node.status(attempt):
            for heartbeat in self._heartbeats([(attempt, status)]):
                self._handle(heartbeat)

    def _dispatch(self, message: NodeMessage) -> None:
        if isinstance(message, NodeEvent):
            self._handle(message)
        elif isinstance(message, NodeStatuses):
            heartbeats = self._heartbeats(message.statuses.items())
            self._handle(events.NodeReported(heartbeats=heartbeats, lag_s=message.lag_s))
        elif isinstance(message, NodeDeparted):
            for channel in self._channels.values():
                channel.recorder.lose_node(loss := f"{message.name} {message.cause}")
                channel.log(logging.WARNING, f"{loss}, so the work that it held runs again")
            died = Died(attempt=0, cause=f"was on {message.name}, which {message.cause}")
            self._handle(events.NodeLost(node=message.node), died)
        elif isinstance(message, Error):
            for channel in self._channels.values():
                channel.fail(message)
        else:
            self._receive(message)

    def _receive(self, message: Cause | Announcement) -> None:
        attempt = message.attempt
        if (task := self._launches.get(attempt)) is None:
            return
        channel = self._channels[task.job]
        if isinstance(message, Done):
            self._refresh(attempt)
            output = message.shuffled_cost
            self._handle(events.AttemptFinished(attempt=attempt, output=output), message)
        elif isinstance(message, CutAnswer):
            self._refresh(attempt)
            self._handle(self._cut_event(message), message)
        elif isinstance(message, Announcement):
            channel.receive(task, message)
        elif isinstance(message, InputLost):
            self._handle(events.AttemptBlocked(attempt=attempt), message)
        elif channel.sets_back(task.id, message):
            self._handle(events.AttemptSetBack(attempt=attempt), message)
        elif isinstance(message, Died):
            self._handle(events.AttemptLost(attempt=attempt), message)
        else:
            retryable = message.failure.is_retryable
            self._handle(events.AttemptFailed(attempt=attempt, retryable=retryable), message)

    def _cut_event(self, answer: CutAnswer) -> events.CutAccepted | events.CutRefused:
        attempt, number = answer.attempt, answer.number
        if answer.halves is None:
            return events.CutRefused(
                attempt=attempt, number=number, for_good=not answer.is_too_early
            )
        head, tail = answer.halves.head, answer.halves.tail
        return events.CutAccepted(
            attempt=attempt,
            number=number,
            head_cost=head.cost,
            tail=next(self._task_ids),
            tail_cost=tail.cost,
        )

    def _handle(self, event: events.Event, cause: Cause | None = None) -> None:
        if self.breakdown is not None:
            for channel in self._channels.values():
                channel.fail(self.breakdown)
            return
        ends_job = isinstance(event, events.JobEnded)
        for command in self._scheduler.handle(event, self._now_s):
            ends_job |= isinstance(command, events.FailJob) and not isinstance(event, events.Tick)
            match command:
                case events.Launch():
                    self._launch(command)
                case events.Commit():
                    self._conclude(command, cause)
                case events.Queue():
                    self._queue(command)
                case events.Dequeue():
                    self._dequeue(command)
                case events.Recall(node=node):
                    cast(QueueingNodes, self._node).recall(node)
                case events.RequestCut(attempt=attempt, number=number, share=share):
                    self._node.request_cut(CutRequest(attempt=attempt, number=number, share=share))
                case events.Divide():
                    self._divide(command, cause)
                case events.Pause(attempt=attempt):
                    self._channel_of(attempt).incidents["preemptions"] += 1
                    self._channel_of(attempt).recorder.pause(attempt)
                    self._node.pause(attempt)
                case events.Resume(attempt=attempt, worker=worker):
                    self._channel_of(attempt).recorder.resume(attempt, worker)
                    self._node.resume(attempt, worker)
                case events.Kill(attempt=attempt) if attempt in self._queued:  # its job has ended
                    channel = self._channels[self._queued.pop(attempt).job]
                    channel.stopping.append(self._node.abandon(attempt))
                case events.Kill(attempt=attempt) if ends_job:
                    channel = self._channel_of(attempt)
                    channel.recorder.kill(attempt)
                    self._forget(attempt)
                    channel.stopping.append(self._node.abandon(attempt))
                case events.Kill(attempt=attempt):
                    if not isinstance(event, events.Tick):  # or else it is concluded as lost
                        self._channel_of(attempt).recorder.kill(attempt)
                    self._forget(attempt)
                    killed = self._node.kill(attempt)
                    if isinstance(event, events.Tick):
                        cause = replace(killed, cause="fell silent")
                case _:
                    self._conclude(command, cause)

    def _channel_of(self, attempt: int) -> Channel:
        return self._channels[self._launches[attempt].job]

    def _divide(self, command: events.Divide, cause: Cause | None) -> None:
        channel = self._channels[command.head.job]
        whole = channel.works[command.head.id]
        assert isinstance(whole, Pipeline) and isinstance(cause, CutAnswer) and cause.halves
        channel.works[command.head.id] = whole._replace(source=cause.halves.head)
        channel.works[command.tail.id] = whole._replace(source=cause.halves.tail)
        channel.incidents[command.reason] += 1
        channel.recorder.divide(cause.attempt, command)
        channel.tell(command.head, Divided(head=command.head, tail=command.tail))

    def _launch(self, launch: events.Launch) -> None:
        channel = self._channels[launch.task.job]
        self._begin(launch.attempt, launch.task, launch.worker, launch.is_backup)
        assignment = channel.assignment(launch, launch.memory_share)
        self._node.assign(launch.worker, channel.job_spec, assignment)

    def _queue(self, queue: events.Queue) -> None:
        task, channel = queue.task, self._channels[queue.task.job]
        self._queued[queue.attempt] = task
        # A bound task has no other node to go to, so it passes those that have.
        cast(QueueingNodes, self._node).queue(
            queue.node, channel.job_spec, channel.assignment(queue, 1.0), first=task.is_bound
        )

    def _dequeue(self, dequeue: events.Dequeue) -> None:
        task = self._queued.pop(dequeue.attempt)
        if dequeue.worker is None:
            self._channels[task.job].launches[task.id] -= 1
            self._node.release(dequeue.attempt)
        else:
            self._begin(dequeue.attempt, task, dequeue.worker, is_backup=False)

    def _begin(self, attempt: int, task: events.Task, worker: int, is_backup: bool) -> None:
        self._launches[attempt], channel = task, self._channels[task.job]
        channel.incidents["backups"] += is_backup
        channel.phase_of_attempt[attempt] = task.phase
        channel.recorder.launch(attempt, task, worker, is_backup, is_replay(channel.works[task.id]))

    def _forget(self, attempt: int) -> None:
        self._launches.pop(attempt, None)
        self._beats.pop(attempt, None)

    def _conclude(
        self,
        command: events.Commit | events.Retry | events.Withdraw | events.FailJob,
        cause: Cause | None,
    ) -> None:
        self._forget(command.attempt)
        self._node.release(command.attempt)
        task, channel = command.task.id, self._channels[command.task.job]
        worker = channel.recorder.conclude(command, cause)
        if isinstance(command, events.Retry):
            channel.note_retry(worker, cause)
        elif isinstance(command, events.Commit):
            assert isinstance(cause, Done)
            if channel.job_spec.needs_closing:
                channel.nodes_with_open_objects = self._node.nodes_with_open_objects(
                    command.task.job
                )
            if len(self._launches) <= pacing.FEW_ATTEMPTS:
                channel.activity = self._scheduler.activity(command.task.job)
            committed = Committed(
                task=task,
                worker=command.worker,
                done=cause,
                work=command.work,
                busy_s=command.busy_s,
                ran=channel.works.pop(task),
            )
            channel.tell(command.task, committed)
        elif isinstance(cause, InputLost):
            channel.tell(
                command.task, Blocked(task=task, work=channel.works.pop(task), lost=cause.lost)
            )
        elif isinstance(cause, Failed):
            channel.fail_task(command.task, cause.failure)
        else:
            assert isinstance(cause, Died)
            where = cause.place.text or channel.works[task]
            text = f"{MOST_LOSSES} workers in a row died on {where}; the last one {cause.cause}"
            channel.fail(Failure(WorkerError, text, place=cause.place).error())
