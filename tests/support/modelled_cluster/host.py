"""A modelled host, and the handle through which the driver calls it with pickles."""

import pickle
from collections import Counter, defaultdict
from functools import partial
from types import SimpleNamespace

from tests.support.modelled_cluster import LINK_BYTES_PER_S, WORKER_MEMORY
from tests.support.modelled_cluster.tasks import task_of
from unskew.backends.ray import protocol
from unskew.backends.ray.host_queue import HostQueue
from unskew.node.heartbeat import AttemptStatus
from unskew.node.protocol import CutAnswer, CutRequest, Done
from unskew.operators.context import SpillConditions
from unskew.scheduling.events import AttemptsRecalled, AttemptStarted, Kill, Recall
from unskew.scratch_paths import folder_under
from unskew.worker.job_spec import JobSpec

_LATENCY_S = 0.001  # each way
# What a task takes beyond its records, and so what it has left once it has given up the rest.
_OVERHEAD_S = 0.02
# Of an attempt's speed, either way.
_JITTER = 0.1


class Log:
    """What all the hosts have seen."""

    def __init__(self):
        self.counts = Counter()
        self.busy_s = 0.0
        self.waits = []  # a worker's idle times that ended with a task, and that task's kind
        self.ended_s = defaultdict(float)  # when the last task of each kind did
        self.reducing_s = {}  # since when each node has been


class Call:
    """Stands for both Ray's reference to an answer and its future."""

    _answer = None

    def future(self):
        return self

    def add_done_callback(self, callback):
        self._callback = callback

    def answer(self, _, pickled=None):
        self._answer = pickled
        self._callback(self)

    def exception(self):
        return None

    def result(self, timeout=None):
        return self._answer


class Handle:
    def __init__(self, host):
        for name in ("carry_out", "report", "first_unseen", "remove"):
            setattr(self, name, SimpleNamespace(remote=partial(host.call, name)))

    def __reduce__(self):
        return bytes, ()


class _Attempt:
    def __init__(self, task, worker, started_s, slowness):
        self.task, self.worker, self.started_s, self._slowness = task, worker, started_s, slowness
        self.is_done = False
        self.measure()

    def measure(self):
        self.cost, self.fetched = self.task.cost, self.task.fetched
        self._reading_s = self.task.seconds * self._slowness
        self.ends_s = self.started_s + self.task.opening_s + self._reading_s + _OVERHEAD_S

    def share_read(self, now_s):
        read_s = max(0, now_s - self.started_s - self.task.opening_s)
        return min(1, read_s / max(self._reading_s, 1e-9))

    def status(self, number, now_s):
        share, busy_s = self.share_read(now_s), min(now_s, self.ends_s) - self.started_s
        return AttemptStatus(
            beats=int(now_s * 100),
            attempt=number,
            work=int(self.cost * share),
            busy_s=busy_s,
            unreported_s=0.0,
            fetched=int(self.fetched * share),
            fetch_s=self.fetched * share / LINK_BYTES_PER_S,
        )


class ModelledHost:
    def __init__(self, root, workers, clock, ledger, log):
        self._root, self._clock, self._ledger, self._log = root, clock, ledger, log
        self._queue, self._free_since_s = HostQueue(workers), [0.0] * workers
        self._attempts, self._outbox, self._early_batches = {}, [], {}
        self._carried_out, self._confirmations = 0, {}
        self._open_call, self._waits, self._is_urgent = None, None, False
        self._speed = None

    def call(self, name, *arguments):
        is_routine, call = name in ("carry_out", "report"), Call()
        pickled = arguments[0] if is_routine else pickle.dumps(arguments)
        self._charge(calls=1, sent=len(pickled))
        if is_routine:
            due_s = self._clock.now_s() + _LATENCY_S
            self._clock.at(due_s, self._take_call, name, call, pickled)
        return call

    def _charge(self, calls=0, sent=0, received=0):
        costs = self._ledger.costs
        self._clock.ray_s += calls * costs.call_s + (sent + received) * costs.byte_s
        self._log.counts["calls"] += calls

    def _take_call(self, now_s, name, call, pickled):
        if name == "carry_out":
            batch = pickle.loads(pickled)
            self._confirmations[batch.number] = call
        else:
            (self._waits, batch), self._open_call = pickle.loads(pickled), call
            wait_s = self._waits.busy_s if self._attempts else self._waits.idle_s
            self._report_at(now_s + (self._waits.linger_s if self._is_urgent else wait_s))
        if batch is not None:
            self._early_batches[batch.number] = batch
        told = len(self._outbox)
        while due := self._early_batches.pop(self._carried_out + 1, None):
            self._carried_out = due.number
            for order in due.orders:
                self._carry_out(now_s, order)
            if confirmation := self._confirmations.pop(due.number, None):
                self._clock.at(now_s + _LATENCY_S, confirmation.answer)
        self._go_on(now_s, told)

    def _carry_out(self, now_s, order):
        match order:
            case protocol.StartAttempt(worker=None):
                self._queue.add(order.assignment.attempt, order, order.is_first)
            case protocol.StartAttempt():
                self._start(now_s, order, order.worker)
            case Recall():
                self._outbox.append(AttemptsRecalled(attempts=self._queue.recall()))
            case CutRequest():
                self._cut(now_s, order)
            case protocol.ReleaseAttempt() | Kill() | protocol.AbandonAttempt():
                self._queue.remove(order.attempt)
                if (attempt := self._attempts.pop(order.attempt, None)) and not attempt.is_done:
                    self._free(now_s, attempt)
                if isinstance(order, protocol.AbandonAttempt):
                    self._outbox.append(protocol.AttemptStopped(attempt=order.attempt))
            case protocol.UpdatePeers() | JobSpec() | protocol.ForgetJob():
                pass
            case protocol.Discard():
                assert self._ledger.runs.keys().isdisjoint(order.paths)
            case _:
                raise NotImplementedError(order)

    def _go_on(self, now_s, told):
        """`told` is how many messages were there before this moment's."""
        for number, attempt in self._attempts.items() if self._queue else ():
            if attempt.is_done:
                self._queue.remove(number)
        for order, worker in self._queue.starts():
            self._outbox.append(AttemptStarted(attempt=order.assignment.attempt, worker=worker))
            self._log.counts["queued_tasks"] += 1
            self._start(now_s, order, worker)
        if not self._is_urgent and protocol.is_urgent(self._outbox[told:], bool(self._queue)):
            self._is_urgent = True
            if self._open_call is not None:
                self._report_at(now_s + self._waits.linger_s)

    def _start(self, now_s, order, worker):
        number, log = order.assignment.attempt, self._log

        def path_in(folder, nth):
            return f"{folder_under(self._root, folder)}/{number}-{nth}"

        task = task_of(order.assignment.work, self._ledger, path_in)
        if not self._attempts and self._open_call is not None:
            self._report_at(now_s + self._waits.busy_s)
        slowness = 1 + self._ledger.chance.uniform(-_JITTER, _JITTER)
        attempt = self._attempts[number] = _Attempt(task, worker, now_s, slowness)
        self._queue.occupy(number, worker)
        self._clock.at(attempt.ends_s, self._finish, number)
        if now_s > self._free_since_s[worker]:
            log.waits.append((self._free_since_s[worker], now_s, task.kind))
        if task.kind == "reduce":
            log.reducing_s.setdefault(self._root, now_s)

    def _cut(self, now_s, request):
        attempt, halves = self._attempts[request.attempt], None
        if 0 < (read := attempt.share_read(now_s)) < 1:
            halves = attempt.task.cut(1 - (1 - read) * request.share)
        if halves is not None:
            attempt.measure()
            self._clock.at(attempt.ends_s, self._finish, request.attempt)
        self._outbox.append(
            CutAnswer(
                attempt=request.attempt, number=request.number, halves=halves, is_too_early=not read
            )
        )

    def _finish(self, now_s, number):
        if (attempt := self._attempts.get(number)) is None or attempt.is_done:
            return
        task, told, attempt.is_done = attempt.task, len(self._outbox), True
        result = task.finish()
        stores = task.kind == "map"
        done = Done(
            attempt=number,
            result=result,
            counters={},
            seconds=now_s - attempt.started_s,
            shuffled_cost=task.shuffled_cost,
            conditions=SpillConditions(number, WORKER_MEMORY // 10, [], stores_spills=stores),
            fetch_s=attempt.fetched / LINK_BYTES_PER_S,
            remote_share=float(attempt.fetched > 0),
            peak_memory=WORKER_MEMORY // 4,
        )
        self._outbox.append(done)
        self._log.counts[f"{task.kind}_tasks"] += 1
        self._log.ended_s[task.kind] = now_s
        self._free(now_s, attempt)
        self._go_on(now_s, told)

    def _free(self, now_s, attempt):
        self._free_since_s[attempt.worker] = now_s
        self._log.busy_s += now_s - attempt.started_s

    def _report_at(self, time_s):
        self._clock.at(time_s, self._report, self._open_call)

    def _report(self, now_s, call):
        if call is not self._open_call:
            return
        if any(attempt.fetched for attempt in self._attempts.values()):
            self._speed = LINK_BYTES_PER_S * self._ledger.chance.uniform(1 - _JITTER, 1)
        report = protocol.HostReport(
            messages=self._outbox,
            statuses={n: attempt.status(n, now_s) for n, attempt in self._attempts.items()},
            instance_holders={1: 0},
            bytes_per_s=self._speed,
            carried_out=self._carried_out,
        )
        self._charge(received=len(pickled := pickle.dumps(report)))
        self._outbox, self._open_call, self._is_urgent = [], None, False
        self._clock.at(now_s + _LATENCY_S, call.answer, pickled)
