"""Workers that take the same kinds of task, and the jobs that hold or want them.

After `matches`, no idle worker could take any waiting task. So the next call need look only at the
workers that were freed and the queues that grew since, however large the cluster is.
"""

from collections.abc import Iterator

from unskew.scheduling.attempts import Attempt
from unskew.scheduling.members import Members
from unskew.scheduling.policies import Policy
from unskew.scheduling.queues import Entry
from unskew.scheduling.ranking import Ranking
from unskew.scheduling.state import Stake


class Pool:
    def __init__(self, members: Members, policy: Policy) -> None:
        self.members, self.rank, self._policy = members, policy.rank, policy
        # With the speed of each against the mean, in the last phase that measured it.
        self.workers: dict[int, float] = {}
        self.running: dict[int, tuple[Attempt, Stake]] = {}  # by worker
        self.idle: Ranking[int] = Ranking()  # the fastest first
        self.waiting: Ranking[Stake] = Ranking()  # by the claim to one more worker
        self.holding: Ranking[Stake] = Ranking()  # by the claim to the last one
        # Since when the attempts on these workers have been asked to give way.
        self.yielding_s: dict[int, float] = {}
        self._delay_s = 0.0
        self._idle_on: dict[int, set[int]] = {}
        self._freed: dict[int, float] = {}  # with the delay for which jobs may pass each up
        self._grown: dict[Stake, None] = {}

    def add_workers(self, workers: range) -> None:
        self._delay_s = self._policy.delay_s(len(self.members.nodes))
        for worker in workers:
            self.workers[worker] = 1.0
            self._make_idle(worker)
            self._freed[worker] = self._delay_s

    def remove_node(self, node: int) -> None:
        """Its workers must be idle."""
        self._delay_s = self._policy.delay_s(len(self.members.nodes))
        for worker in self._idle_on.pop(node, ()):
            del self.workers[worker]
            self.idle.discard(worker)
            self._freed.pop(worker, None)

    def set_speed(self, worker: int, speed: float) -> None:
        self.workers[worker] = speed
        if worker in self.idle.ranks:
            self._make_idle(worker)

    def enqueue(self, stake: Stake, entry: Entry) -> None:
        stake.queue.add(entry)
        self._grown[stake] = None
        self.rerank(stake)

    def seat(self, stake: Stake, attempt: Attempt) -> None:
        worker, node = attempt.worker, self.members.node_of(attempt.worker)
        self.running[worker], stake.running[attempt.id] = (attempt, stake), attempt
        self.idle.discard(worker)
        self._idle_on[node].remove(worker)
        if not self._idle_on[node]:
            del self._idle_on[node]
        self.rerank(stake)

    def unseat(self, attempt: Attempt) -> None:
        _, stake = self.running.pop(attempt.worker)
        del stake.running[attempt.id]
        self._make_idle(attempt.worker)
        # A job that passed up a worker that was cleared for it would only preempt again.
        was_cleared = self.yielding_s.pop(attempt.worker, None) is not None
        self._freed[attempt.worker] = 0 if was_cleared else self._delay_s
        self.rerank(stake)

    def rerank(self, stake: Stake) -> None:
        held = len(stake.running)
        if stake.queue:
            self.waiting.put(stake, self.rank(stake, held + 1))
        else:
            self.waiting.discard(stake)
        if held:
            self.holding.put(stake, self.rank(stake, held))
        else:
            self.holding.discard(stake)

    def withdraw(self, stake: Stake) -> None:
        self.waiting.discard(stake)

    def end_delays(self) -> None:
        """Has `matches` look at every queue, since time alone can let a task leave home."""
        self._grown = dict.fromkeys(self.waiting)

    def matches(self, now_s: float) -> Iterator[tuple[Entry, int]]:
        """What should start, and on which worker. The caller seats each as it comes."""
        if not self._freed and not self._grown:
            return
        freed, grown = self._freed, self._grown
        self._freed, self._grown = {}, {}
        for worker in sorted(freed, key=self.idle.ranks.__getitem__):
            if entry := self._entry_for(worker, freed[worker], now_s):
                yield entry, worker
        ranks = self.waiting.ranks
        for stake in sorted((each for each in grown if each in ranks), key=ranks.__getitem__):
            if self.idle:
                yield from self._workers_for(stake, now_s)

    def _entry_for(self, worker: int, delay_s: float, now_s: float) -> Entry | None:
        node = self.members.node_of(worker)
        for stake in self.waiting:
            queue = stake.queue
            entry = queue.take_pinned(worker) or queue.take_local(node)
            if entry := entry or queue.take_any(delay_s, now_s):
                return entry
        return None

    def _workers_for(self, stake: Stake, now_s: float) -> Iterator[tuple[Entry, int]]:
        queue = stake.queue
        for worker in sorted(queue.by_worker.keys() & self.idle.ranks.keys()):
            if entry := queue.take_pinned(worker):
                yield entry, worker
        for node in sorted(queue.by_node.keys() & self._idle_on.keys()):
            while node in self._idle_on and (entry := queue.take_local(node)):
                yield entry, min(self._idle_on[node], key=self.idle.ranks.__getitem__)
        while self.idle and (entry := queue.take_any(self._delay_s, now_s)):
            yield entry, next(iter(self.idle))

    def _make_idle(self, worker: int) -> None:
        self.idle.put(worker, (-self.workers[worker], worker))
        self._idle_on.setdefault(self.members.node_of(worker), set()).add(worker)
