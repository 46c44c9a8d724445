"""What a node and its workers say to each other: pickles, each after its length."""

import pickle
from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Generic, TypeVar

from unskew.frozen import frozen
from unskew.operators.fault_tolerance import RejectBlock, Retried, Setback, Tally
from unskew.scratch_paths import Extent
from unskew.worker.job_spec import JobSpec

if TYPE_CHECKING:  # the driver starts its workers before it loads these
    from unskew.caller.logs import Note
    from unskew.operators.context import SpillConditions
    from unskew.operators.failures import Failure
    from unskew.operators.large_group_advice import CallsSeen
    from unskew.operators.locations import Place
    from unskew.operators.reader import Halves
    from unskew.worker.tasks import Unpacked, Work, WorkResult

_LENGTH_SIZE = 8


@frozen(kw_only=True)
class Assignment:
    job: int
    attempt: int
    work: "Work"
    trace: bool  # the worker notes each record or key, so that its death can be traced to one
    may_retry: bool
    memory_share: float
    closes: bool  # whether the work is to close the instances of the job's classes
    is_for_driver: bool = False  # whether the driver will read the spool that it writes
    earlier_attempts: int = 0
    failures: int = 0
    # As in `SpillConditions`.
    setbacks: tuple[Setback, ...] = ()
    is_careful: bool = False


@frozen(kw_only=True)
class Forget:
    """The job has ended, so the worker drops its functions."""

    job: int
    is_last: bool  # the worker closes the job's classes and ends


@frozen()
class Retire:
    """The worker ends."""


@frozen()
class ProcessChanged:
    """Comes before an answer: the job has changed the process, which must serve no other."""


@frozen()
class Warm:
    """The process has loaded so much since it started that it would be slow to replace."""


@frozen(kw_only=True)
class CutRequest:
    """The scheduler's `RequestCut`, repeated here so that no worker loads the scheduler."""

    attempt: int
    number: int
    share: float


@frozen(kw_only=True)
class CutAnswer:
    """`halves` is None for a refusal. An acceptance always comes before the attempt's `Done`."""

    attempt: int
    number: int
    halves: "Halves | None"
    is_too_early: bool


@frozen(kw_only=True)
class Awaiting:
    """The worker needs bytes that its node may still be fetching, and waits for `Arrived`."""

    attempt: int
    extent: Extent


@frozen(kw_only=True)
class Arrived:
    attempt: int


@frozen(kw_only=True)
class Done:
    attempt: int
    result: "WorkResult"
    counters: dict[str, int | float]
    seconds: float
    shuffled_cost: float
    conditions: "SpillConditions"
    # On a cluster, the host fills these two in.
    fetch_s: float = 0
    remote_share: float = 0  # of its span's bytes, which other nodes hold
    side_files: tuple[tuple[str, str], ...] = ()
    duration_units: tuple[tuple[tuple[str, ...], str], ...] = ()
    reads: frozenset[str] = frozenset()  # see `process_reads`
    tallies: Mapping[str, Tally] = field(default_factory=dict)  # by step
    peak_memory: int = 0  # of its process, in bytes


@frozen(kw_only=True)
class Failed:
    attempt: int
    failure: "Failure"
    setback: Setback | None = None  # if the task must run again to undo a call


@frozen(kw_only=True)
class LongCall:
    place: "Place | None"  # None once the call has ended
    age_s: float


@frozen(kw_only=True)
class Announcement:
    """What the driver should have while the attempt still runs."""

    attempt: int
    news: "Unpacked | RejectBlock | Retried | LongCall | CallsSeen | Note"


AttemptMessage = CutAnswer | Done | Failed | Announcement
ToWorker = JobSpec | Assignment | CutRequest | Arrived | Forget | Retire
FromWorker = AttemptMessage | Awaiting | ProcessChanged | Warm

Message = TypeVar("Message", bound=ToWorker | FromWorker)


def frame(message: ToWorker | FromWorker) -> bytes:
    pickled = pickle.dumps(message, 5)
    return len(pickled).to_bytes(_LENGTH_SIZE, "little") + pickled


class MessageBuffer(Generic[Message]):
    """Turns the chunks that are read from a pipe back into messages."""

    def __init__(self) -> None:
        self._received = bytearray()

    def take_messages(self, chunk: bytes) -> list[Message]:
        """Those that this chunk completes."""
        messages: list[Message] = []
        received = self._received
        received += chunk
        while len(received) >= _LENGTH_SIZE:
            end = _LENGTH_SIZE + int.from_bytes(received[:_LENGTH_SIZE], "little")
            if len(received) < end:
                break
            messages.append(pickle.loads(received[_LENGTH_SIZE:end]))
            del received[:end]
        return messages
