"""What a notebook shows of a job that has no report, or none yet."""

import html
from collections.abc import Sequence

from unskew.reporting.progress import PhaseProgress
from unskew.reporting.terminal import printable


def status_html(
    name: str | None, phases: Sequence[PhaseProgress], error: BaseException | None
) -> str:
    if error is not None:
        status = f"ended with {type(error).__name__}: {error}"
    else:
        running = [phase for phase in phases if phase.is_unfinished] or phases[-1:]
        shares = [f"{name}, {done / total:.0%} done" for name, done, total in running if total]
        status = f"is running: {'; '.join(shares)}" if shares else "is running"
    text = printable(f"{name or 'The job'} {status}", keep="\n\t")
    return f"<pre>{html.escape(text)}</pre>"
