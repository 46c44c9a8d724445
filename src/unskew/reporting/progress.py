"""Progress bars, drawn in a notebook or on standard error while a caller waits for its job."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from unskew.lazy import LazyModule
from unskew.reporting.status import JobProgress
from unskew.reporting.terminal import printable
from unskew.reporting.wording import counted

if TYPE_CHECKING:
    from rich import console, live, progress, text

    from unskew.reporting import notebook
else:
    console, progress = LazyModule("rich.console"), LazyModule("rich.progress")
    live, text = LazyModule("rich.live"), LazyModule("rich.text")
    notebook = LazyModule("unskew.reporting.notebook")

# A job that ends sooner shows no bars, and does not pay for loading them.
_QUIET_S = 0.3
_FRAME_S = 0.1
# Rich can draw only one live display on a terminal at a time.
_terminal = threading.Lock()
# The display, while its bars are on the screen.
_drawn: list["live.Live"] = []
_drawing = threading.RLock()


def show_until(
    finished: threading.Event, status: Callable[[], JobProgress], title: str | None
) -> None:
    """Returns at once if there is neither a notebook nor a terminal."""
    is_kernel = "ipykernel" in sys.modules and notebook.is_kernel()
    if not (is_kernel or (sys.stderr and sys.stderr.isatty())) or finished.wait(_QUIET_S):
        return
    if is_kernel:
        notebook.show_until(finished, status, title)
    elif _terminal.acquire(blocking=False):
        try:
            _draw(finished, status, printable(f"{title}: ") if title else "")
        finally:
            _terminal.release()


@contextmanager
def bars_hidden() -> Iterator[None]:
    """What is written inside the block stays readable. The next frame draws the bars below it."""
    with _drawing:
        while _drawn:
            _drawn.pop().stop()
        yield


def _draw(finished: threading.Event, status: Callable[[], JobProgress], prefix: str) -> None:
    screen = console.Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[left]}"),
        console=screen,
    )
    rows: list[progress.TaskID] = []
    try:
        while True:
            current = status()
            while len(rows) > len(current.phases):  # the job has started over
                bars.remove_task(rows.pop())
            rows += [bars.add_task("", total=1, left="") for _ in current.phases[len(rows) :]]
            shown = current.shown_phases
            for number, (row, phase) in enumerate(zip(rows, current.phases, strict=True)):
                left = f"{counted(phase.tasks_left, 'task')} left" if phase.tasks_left else ""
                bars.update(row, description=prefix + phase.name, visible=number in shown)
                bars.update(row, completed=phase.share, left=left)
            calls = (text.Text(printable(str(call))) for call in current.shown_calls)
            _show(screen, console.Group(bars.get_renderable(), *calls))
            if finished.wait(_FRAME_S):
                return
    finally:
        with bars_hidden():
            pass


def _show(screen: "console.Console", frame: "console.Group") -> None:
    with _drawing:
        if not _drawn:
            plain = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
            _drawn.append(live.Live(console=screen, transient=True, **plain))  # type: ignore[arg-type]
            _drawn[0].start()
        _drawn[0].update(frame, refresh=True)
