"""The handle of a job."""

from typing import TYPE_CHECKING, Self

from unskew.plan.options import JobOptions
from unskew.reporting.progress import show_until

if TYPE_CHECKING:
    from unskew.driver.handle import Handle
    from unskew.reporting.report import Report


class Run:
    def __init__(self, job: "Handle", options: JobOptions) -> None:
        self._job, self._options = job, options

    def wait(self) -> Self:
        """Waits for the job to end, and raises its error if it has one. Ctrl-C cancels it."""
        job = self._job
        job.is_awaited = True
        try:
            if self._options.progress:
                show_until(job.finished, job.progress, self._options.name)
            job.finished.wait()
        except BaseException:
            self.cancel()
            raise
        if job.error is not None:
            raise job.error.with_traceback(None)
        return self

    def cancel(self) -> None:
        """Returns once the job's work has stopped. A job that has ended is left as it is."""
        self._job.is_awaited = True
        self._job.cancel()
        self._job.finished.wait()

    @property
    def report(self) -> "Report":
        """Waits for the job if it is still running."""
        report = self.wait()._job.report
        assert report is not None
        return report

    def _repr_html_(self) -> str:
        """Never waits, and leaves an error to be raised by `wait` or by the engine's end."""
        job = self._job
        if job.finished.is_set() and job.error is None and job.report is not None:
            return job.report._repr_html_()
        from unskew.reporting.notebook import status_html

        return status_html(self._options.name, job.progress(), job.error)

    def __repr__(self) -> str:
        job = self._job
        if not job.finished.is_set():
            return "<unskew.Run: running>"
        return f"<unskew.Run: {type(job.error).__name__ if job.error else 'finished'}>"
