"""What a worker lends to the task that it runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from unskew.operators.rows import Instances
from unskew.shuffle.stream import Groups

# A larger table would only miss the cache more often.
_LARGEST_TABLE = 192 << 20


class TaskContext:
    def __init__(
        self,
        functions: Sequence[Any],
        instances: Instances,
        memory: int,
        attempt: int,
        may_retry: bool,
        report_work: Callable[[float], None],
        announce: Callable[[Any], None],
        trace: Callable[[object], None] | None,
    ) -> None:
        # The job's operations. Tasks name them by their place in this list.
        self.functions = functions
        self.instances = instances
        # A task may merge one shuffle and fill the next one's table at once.
        self.table_memory = min(_LARGEST_TABLE, int(memory * 0.6))
        self.merge_memory = int(memory * 0.25)
        self.may_retry = may_retry
        self.report_work = report_work
        self.announce = announce
        # Names the record or the key that user code is at, for an error's message.
        self.place: Callable[[], object] = lambda: None
        self._trace = trace
        self._attempt = attempt
        self._files = 0

    def new_path(self, folder: str) -> str:
        self._files += 1
        return f"{folder}/{self._attempt}-{self._files}"

    def traced(self, records: Iterator[Any]) -> Iterator[Any]:
        """On a task's last chance, leaves word of each record in case it kills the worker."""
        return records if self._trace is None else self._tracing(records, self._trace)

    def traced_groups(self, groups: Groups) -> Groups:
        if (trace := self._trace) is not None:
            groups.on_key = lambda: trace(self.place())
        return groups

    def _tracing(self, records: Iterator[Any], trace: Callable[[object], None]) -> Iterator[Any]:
        for record in records:
            trace(self.place())
            yield record
        trace(None)
