"""The handle of a job."""

from typing import TYPE_CHECKING, Self

from unskew.errors import ConfigError
from unskew.lazy import LazyModule
from unskew.plan.options import JobOptions
from unskew.reporting.progress import show_until

if TYPE_CHECKING:
    from unskew.driver.handle import Handle
    from unskew.reporting import notebook
    from unskew.reporting.report import Report
else:
    notebook = LazyModule("unskew.reporting.notebook")


class Run:
    def __init__(self, options: JobOptions, job: "Handle | None" = None) -> None:
        """A write inside `one_pass` gets its job when the block ends."""
        self._started_job, self._options, self._end = job, options, 0

    def _attach(self, job: "Handle", options: JobOptions, end: int) -> None:
        self._started_job, self._options, self._end = job, options, end

    @property
    def _job(self) -> "Handle":
        if self._started_job is None:
            raise ConfigError(
                "this write has not started; it does when its one_pass block ends without an error"
            )
        return self._started_job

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
        return self.wait()._job.reports[self._end]

    def _repr_html_(self) -> str:
        """Never waits, and leaves an error to be raised by `wait` or by the engine's end."""
        if (job := self._started_job) is None:
            return notebook.status_html(self._options.name, [], None)
        if job.finished.is_set() and job.reports and job.error is None:
            return job.reports[self._end]._repr_html_()
        return notebook.status_html(self._options.name, job.progress(), job.error)

    def __repr__(self) -> str:
        if (job := self._started_job) is None:
            return "<unskew.Run: not started>"
        if not job.finished.is_set():
            return "<unskew.Run: running>"
        return f"<unskew.Run: {type(job.error).__name__ if job.error else 'finished'}>"
