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
    elif phases and phases[-1].total:
        status = f"is running: {phases[-1].name}, {phases[-1].done / phases[-1].total:.0%} done"
    else:
        status = "is running"
    text = printable(f"{name or 'The job'} {status}", keep="\n\t")
    return f"<pre>{html.escape(text)}</pre>"
