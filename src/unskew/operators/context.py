"""What a worker lends to the task that it runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.operators.batch_pacing import BatchPacer
from unskew.operators.fault_tolerance import Setback
from unskew.operators.instances import Instances
from unskew.operators.reader import SplittableReader
from unskew.scratch_paths import writable
from unskew.shuffle.stream import Groups

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.operators.guards.steps import TaskGuard

# A larger sort buffer would only miss the cache more often.
_LARGEST_BUFFER = 192 << 20
# Shares of a worker's memory. A task may merge one shuffle while it fills the next one's buffer.
BUFFER_PERCENT = 60
MERGE_PERCENT = 25
# For one batch of a table, of which a task holds a few.
BATCH_PERCENT = 3
_LARGEST_BATCH = 4 << 20


class SpillConditions(NamedTuple):
    """All that decides the bytes of a task's runs, besides its records. A replay repeats them."""

    seed: int
    buffer_memory: int
    # How many rows an aggregate folded each time.
    folds: list[int]
    # If it handed records over: before which operator, and how many it had passed to that.
    handovers: tuple[tuple[int, int], ...] = ()
    # Those of its earlier attempts, and whether any task of the job has had one.
    setbacks: tuple[Setback, ...] = ()
    is_careful: bool = False
    stores_spills: bool = False  # for its node to merge


class TaskContext:
    def __init__(
        self,
        functions: Sequence[Any],
        instances: Instances,
        memory: int,
        memory_share: float,
        clock_s: Callable[[], float],
        attempt: int,
        may_retry: bool,
        announce: Callable[[Any], None],
        trace: Callable[[object], None] | None,
    ) -> None:
        # The user's functions. Operators name them by their slots in this list.
        self.functions = functions
        self.instances = instances
        # A limit that decides whether the job succeeds must not shrink beside paused tasks.
        self.worker_memory, memory = memory, int(memory * memory_share)
        self.batch_memory = min(_LARGEST_BATCH, memory * BATCH_PERCENT // 100)
        self.buffer_memory = min(_LARGEST_BUFFER, memory * BUFFER_PERCENT // 100)
        self.conditions = SpillConditions(attempt, self.buffer_memory, [])
        self.is_replay = self.reads_backlog = False
        self.merge_memory = memory * MERGE_PERCENT // 100
        self.may_retry = may_retry
        # The task's attempts before this one, and how many of those raised.
        self.earlier_attempts = self.failures = 0
        # Files for the output besides its parts: the name of each, and where it is staged.
        self.side_files: list[tuple[str, str]] = []
        # By field, those of the durations that it has written as bare counts.
        self.duration_units: dict[tuple[str, ...], str] = {}
        # The task's reader, which knows its progress. It is None until the source is open.
        self.reading: SplittableReader | None = None
        self.clock_s, self.started_s = clock_s, clock_s()
        self.shuffled_cost = 0
        # When the part of the task that measures its worker's speed ended, if before the task did.
        self.measured_s: float | None = None
        self.announce = announce
        # Names the record or the key that user code is at, for an error's message.
        self.location: Callable[[], object] = lambda: None
        # The same for the call that has been in flight the longest, while a pool waits for it.
        self.oldest_call: Callable[[], object] | None = None
        # The same for a row of the latest batch. It gives None if that is unknown.
        self.location_of_row: Callable[[int], object] = lambda row: None
        # The schemas of the batches that the task's records were made from, if the driver cannot
        # know them, as before a `limit`. Whatever takes those records takes this list too.
        self.source_schemas: list[pa.Schema] = []
        self.source_cost = 0.0
        self.first_ordinal = 0  # of the source's records, if they are numbered
        # By operator, for those that get a table's rows through a gate.
        self.batch_pacers: dict[object, BatchPacer] = {}
        # It is there if the job tolerates failures, or once a step with `concurrency` needs it.
        self.guard: TaskGuard | None = None
        # Whether the task runs in the caller's own thread.
        self.is_inline = False
        self.job_folder = ""  # in scratch
        self._trace = trace
        self.attempt = attempt
        self._files = 0

    def new_path(self, folder: str) -> str:
        """Returns the path for a new file in a scratch folder, which no other attempt will use."""
        self._files += 1
        return f"{writable(folder)}/{self.attempt}-{self._files}"

    def spare_path(self) -> str:
        """For a file that only this attempt reads."""
        return self.new_path(self.job_folder)

    def function(self, slot: int) -> Callable[..., Any]:
        """Returns the user's function in a slot or, for a class, this worker's instance of it."""
        return self.instances.resolve(self.functions[slot])

    def given_function(self, slot: int | None) -> Callable[..., Any] | None:
        """Returns an optional function as the user gave it. See `ShuffleSpec.kernel_functions`."""
        return None if slot is None else self.functions[slot]

    @property
    def is_tracing(self) -> bool:
        """Whether this attempt records each location, to name the record that kills its worker."""
        return self._trace is not None

    def leave_trace(self) -> None:
        """Records the current location, if tracing. Call it just before user code runs."""
        if self._trace is not None:
            self._trace(self.location())

    def traced(self, records: Iterator[Any]) -> Iterator[Any]:
        return records if self._trace is None else self._tracing(records)

    def traced_groups(self, groups: Groups) -> Groups:
        groups.on_key = None if self._trace is None else self.leave_trace
        return groups

    def _tracing(self, records: Iterator[Any]) -> Iterator[Any]:
        for record in records:
            self.leave_trace()
            yield record
        self.leave_trace()
