"""Progress bars, drawn on standard error while a caller waits for its job."""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from unskew.lazy import LazyModule
from unskew.reporting.terminal import printable

if TYPE_CHECKING:
    from rich import console, progress
else:
    console, progress = LazyModule("rich.console"), LazyModule("rich.progress")

# A job that ends sooner shows no bars, and does not pay for loading them.
_QUIET_S = 0.3
_FRAME_S = 0.1
_SHOWN_PHASES = 8
# Rich can draw only one live display on a terminal at a time.
_terminal = threading.Lock()


class PhaseProgress(NamedTuple):
    name: str
    done: float
    total: float

    @property
    def is_unfinished(self) -> bool:
        return self.done < self.total


def show_until(
    finished: threading.Event, phases: Callable[[], Sequence[PhaseProgress]], title: str | None
) -> None:
    """Returns at once if standard error is no terminal."""
    if sys.stderr is None or not sys.stderr.isatty() or finished.wait(_QUIET_S):
        return
    if not _terminal.acquire(blocking=False):
        return
    try:
        _draw(finished, phases, printable(f"{title}: ") if title else "")
    finally:
        _terminal.release()


def _draw(
    finished: threading.Event, phases: Callable[[], Sequence[PhaseProgress]], prefix: str
) -> None:
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    rows: list[progress.TaskID] = []
    with bars:
        while True:
            current = phases()
            while len(rows) > len(current):  # the job has started over
                bars.remove_task(rows.pop())
            rows += [bars.add_task("") for _ in current[len(rows) :]]
            shown = _shown_phases(current)
            for number, (row, phase) in enumerate(zip(rows, current, strict=True)):
                bars.update(row, description=prefix + phase.name, visible=number in shown)
                bars.update(row, completed=phase.done, total=phase.total)
            bars.refresh()
            if finished.wait(_FRAME_S):
                return


def _shown_phases(phases: Sequence[PhaseProgress]) -> set[int]:
    """The indexes of the latest ones, except that a finished one never hides an unfinished one."""
    ranked = sorted(range(len(phases)), key=lambda index: phases[index].is_unfinished)
    return set(ranked[-_SHOWN_PHASES:])
