"""What the driver, the nodes and the tasks tell each other about failing calls."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from unskew.frozen import frozen

# A step is judged at once if so many of its first records or groups all fail.
FIRST_JUDGED = 1000
# Between two heartbeats of a worker, in which its calls are timed.
BEAT_S = 0.05
# The `first` of a call that a kernel made, which knows no ordinals.
UNKNOWN_CALL = -1

# A worker has twice so many marks: its task's, those of thread pools, and then those of coroutines.
ASYNC_MARKS = 8

SetbackKind = Literal["raised", "timed out", "died"]


class FaultTolerance(NamedTuple):
    """The job's options that concern single calls."""

    rejects: bool = False
    timeout_s: float | None = None
    retries: int = 0


@frozen(kw_only=True)
class Setback:
    """A call that cost an attempt. Its step numbers its records or groups from the task's start."""

    kind: SetbackKind
    step: int  # a hash of its name
    first: int
    count: int = 1  # over 1 if it is one of several, as in a batch
    digest: int = 0  # of its record or key, if that is known
    error: str = ""
    traceback: str = ""
    tries: int = 1

    def overlaps(self, first: int, count: int) -> bool:
        return self.first < first + count and first < self.first + self.count

    def repeats(self, earlier: "Setback") -> bool:
        """Whether it tells more of the same call, so that no further worker is lost in vain."""
        is_inside = earlier.overlaps(self.first, self.count) and self.count <= earlier.count
        is_same = is_inside or (self.digest != 0 and self.digest == earlier.digest)
        return self.step == earlier.step and self.first != UNKNOWN_CALL and is_same


def timeout_text(timeout_s: float) -> str:
    return f"TimeoutError: the call ran for longer than the `timeout` of {timeout_s:g} s"


class AttemptAborted(BaseException):
    """Ends an attempt. It is no `Exception`, since nothing on its way out may catch it."""

    def __init__(self, setback: Setback) -> None:
        self.setback = setback


class CallLost(Exception):
    """Stands for a call that hung, killed its worker, or failed in an earlier attempt."""

    def __init__(self, error: str, traceback: str = "", is_final: bool = True) -> None:
        self.error, self.traceback, self.is_final = error, traceback, is_final


class Tally(NamedTuple):
    """One step's records or groups."""

    seen: int = 0
    rejected: int = 0
    retries: int = 0
    leading: int = 0  # the rejects before its first success

    def plus(self, later: "Tally") -> "Tally":
        total = Tally(*map(sum, zip(self, later, strict=True)))
        return total if self.leading == self.seen else total._replace(leading=self.leading)


def add_tallies(total: dict[str, Tally], more: Mapping[str, Tally]) -> None:
    for step, tally in more.items():
        total[step] = total.get(step, Tally()).plus(tally)


@frozen()
class Retried:
    """An attempt's first call of one step that is made again, for the report."""

    cause: str


@frozen(kw_only=True)
class RejectBlock:
    """Some of an attempt's rejects, which count only if it commits.

    Each line is a JSON list: the step, the reject as JSON text, and for a line of a file what the
    driver needs to number it.
    """

    attempt: int
    lines: bytes
    tallies: Mapping[str, Tally]  # the attempt's, so far
