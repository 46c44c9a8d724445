"""What a node and its workers say to each other: pickles, each after its length."""

import pickle
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from unskew.operators.context import Conditions
    from unskew.operators.failures import Failure
    from unskew.operators.reader import Halves
    from unskew.worker.tasks import Work

LENGTH_SIZE = 8


class Assignment(NamedTuple):
    job: int
    attempt: int
    work: "Work"
    trace: bool
    may_retry: bool
    memory_share: float
    closes: bool  # the job's classes
    is_for_driver: bool = False  # who reads the spool that it writes
    earlier_attempts: int = 0
    failures: int = 0


class Forget(NamedTuple):
    job: int
    is_last: bool  # the worker closes the job's classes and ends


class Retire(NamedTuple):
    """The worker ends."""


class Reserved(NamedTuple):
    """Comes before an answer: the job has changed the process, which must serve no other."""


class CutRequest(NamedTuple):
    attempt: int
    number: int
    share: float


class CutAnswer(NamedTuple):
    """One with halves always comes before the attempt's `Done`."""

    attempt: int
    number: int
    halves: "Halves | None"
    is_too_early: bool


class Done(NamedTuple):
    attempt: int
    result: Any
    counters: dict[str, int | float]
    seconds: float
    shuffled_cost: float
    conditions: "Conditions"
    fetch_s: float = 0
    side_files: tuple[tuple[str, str], ...] = ()
    reads: frozenset[str] = frozenset()  # see `process_reads`


class Failed(NamedTuple):
    attempt: int
    failure: "Failure"


class Announcement(NamedTuple):
    attempt: int
    news: Any


def frame(message: object) -> bytes:
    pickled = pickle.dumps(message, 5)
    return len(pickled).to_bytes(LENGTH_SIZE, "little") + pickled


def take_messages(received: bytearray) -> list[Any]:
    """Removes the whole messages from the front of what has been received."""
    messages = []
    while len(received) >= LENGTH_SIZE:
        end = LENGTH_SIZE + int.from_bytes(received[:LENGTH_SIZE], "little")
        if len(received) < end:
            break
        messages.append(pickle.loads(received[LENGTH_SIZE:end]))
        del received[:end]
    return messages
