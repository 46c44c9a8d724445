"""The handle of a job."""

from typing import TYPE_CHECKING, Any, Self

from unskew.errors import Cancelled, ConfigError
from unskew.lazy import LazyModule
from unskew.plan.options import JobOptions
from unskew.reporting.progress import show_until
from unskew.reporting.status import JobProgress
from unskew.shuffle.pickling import unpickled

if TYPE_CHECKING:
    from unskew.driver.job_handle import JobHandle
    from unskew.reporting import notebook
    from unskew.reporting.report import Report
else:
    notebook = LazyModule("unskew.reporting.notebook")


class Run:
    """A job, as a writer returns it. With `wait=False`, it may still be running.

    These are the finer rules of the options that every job takes.

    **`rejects`** is an output like any other, so it must be new unless the job has `overwrite` or a
    `mode`. With a `mode`, new rejects are added to it, and a job that replaces exactly the
    partitions that an earlier job replaced also replaces that job's rejects. It has a JSON Lines
    part for each step, and a line has those of these fields that are known:

        step         Such as "map_groups(fit)". A second step of the same name gets "#2".
        error        The exception's type and text. A call that hung is a TimeoutError, and one
                     that killed its worker is a WorkerError.
        traceback    Your own frames.
        key          The group's key, which for a table is an object of the key columns.
        path, line   The file and its line. In Parquet, `line` is the row, counted from 1.
        first, last  The first and the last row of a slice or a session.
        record       The record, or a bad line's text. What JSON cannot hold is given as text.

    What is rejected gives no output, even if it had begun to yield some. A batch whose rows all
    pass alone fails the job, and so does a result that breaks its types or a broken `merge`. A job
    finds no bad values in the columns that it does not use. If a file proves damaged after its rows
    were mixed with others, the job checks all its files and begins again, at most once. A bad row
    costs a reader about 2 ms, so `rejects` suits faults that are the exception.

    **`max_rejects`** is judged when a step ends, or at once if its first 1,000 records or groups
    all fail. A damaged file counts as one record.

    **`timeout`** counts only the time inside one call, in steps of 50 ms. That leaves out the later
    steps between a generator's yields, a class's `__init__`, `flush` and `close`, and any pause for
    another job. Without `rejects`, a call that times out fails the job.

    **`retries`** gives each new try the record or the group as it was before the failed one. If a
    group was too large to keep, or a generator's output has begun to leave, the task runs again
    instead. Outside a call, as in a class's `__init__`, it counts the task's attempts.

    **`resume`** goes on with any engine. A divided key is kept only once all of it is finished.
    Files are compared by their size, their time and their place among the inputs. Comments and line
    numbers in a script may change, but not `partitioner`, `reducers`, `split_size`, `sample_ratio`
    or the variable TZ. Reads of the environment by compiled code or by child processes are not
    seen. A job whose kept work has rejects can go on only with `rejects`.

    **`overwrite`** keeps the old output's mode, group and ACLs, folder by folder, and gives the new
    parts the narrowest of the old parts'. A killed job leaves a `.unskew-*` folder beside its
    output. The next job on the same host removes it, and you may do so once the job is dead.

    >>> run = unskew.from_items(range(3)).write_text("out", wait=False)
    >>> run.wait().report.to_dict()["records"]
    3
    """

    def __init__(self, options: JobOptions, job: "JobHandle | None" = None) -> None:
        """A write inside `one_pass` gets its job when the block ends."""
        self._started_job, self._options, self._end = job, options, 0

    def _attach(self, job: "JobHandle", options: JobOptions, end: int) -> None:
        self._started_job, self._options, self._end = job, options, end

    @property
    def _job(self) -> "JobHandle":
        if self._started_job is None:
            raise ConfigError(
                "this write has not started; it does when its one_pass block ends without an error"
            )
        return self._started_job

    def wait(self) -> Self:
        """Waits for the job to end, and raises its error if it has one. Ctrl-C cancels it.

        >>> run = unskew.from_items(range(3)).write_text("out", wait=False)
        >>> run.wait()
        <unskew.Run: finished>
        """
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
        """Returns once the job's work has stopped. A job that has ended is left as it is.

        >>> import time
        >>> with unskew.Engine(workers=1):
        ...     run = unskew.from_items([60]).map(time.sleep).write_text("out", wait=False)
        ...     run.cancel()
        >>> run
        <unskew.Run: Cancelled>
        """
        self._job.is_awaited = True
        self._job.cancel()
        self._job.finished.wait()

    def status(self) -> dict[str, Any]:
        """The job as it is now. It never waits, and never raises the job's error.

        `phase` names the running phase, or is "starting", "finished", "failed" or "cancelled".
        `done` is a share, `counters` are those of the committed work, and `running` has the longest
        calls, each with its `key`, its `place` in words, and its `seconds`.

        Each stage counts alike in `done`, which is 1 only once the job has finished. `running` has
        up to ten calls. One that has held the GIL from its start is not listed, though `timeout`
        stops it and names it.

        >>> run = unskew.from_items(range(3)).write_text("out", wait=False)
        >>> run.wait().status()
        {'phase': 'finished', 'done': 1.0, 'counters': {}, 'running': []}
        """
        job = self._started_job
        has_ended = job is not None and job.finished.is_set()
        now = JobProgress() if job is None else job.progress()
        phase, done, counters = now.phase.name if now.phase else "starting", now.done, now.counters
        if job is not None and has_ended and job.error is not None:
            phase = "cancelled" if isinstance(job.error, Cancelled) else "failed"
        elif job is not None and has_ended:
            phase, done, counters = "finished", 1.0, job.reports[self._end].to_dict()["counters"]
        running = [
            {"key": unpickled(call.pickled_key), "place": call.place, "seconds": call.seconds}
            for call in (() if has_ended else now.calls)
        ]
        return {"phase": phase, "done": done, "counters": dict(counters), "running": running}

    @property
    def report(self) -> "Report":
        """What the job did, and where its time went. This waits for the job if it is running.

        >>> run = unskew.from_items(range(3)).write_text("out", wait=False)
        >>> run.report.to_dict()["records"]
        3
        """
        return self.wait()._job.reports[self._end]

    def _repr_html_(self) -> str:
        """Never waits, and leaves an error to be raised by `wait` or by the engine's end."""
        if (job := self._started_job) is None:
            return notebook.status_html(self._options.name, JobProgress(), None)
        if job.finished.is_set() and job.reports and job.error is None:
            return job.reports[self._end]._repr_html_()
        return notebook.status_html(self._options.name, job.progress(), job.error)

    def __repr__(self) -> str:
        if (job := self._started_job) is None:
            return "<unskew.Run: not started>"
        if not job.finished.is_set():
            return "<unskew.Run: running>"
        return f"<unskew.Run: {type(job.error).__name__ if job.error else 'finished'}>"
