"""A job as its caller holds it, whether it runs in this process or on a server."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

from unskew.caller.logs import Note, NoteReader
from unskew.driver.job_payload import JobPayload
from unskew.operators.writes import CollectBlocks, CollectTable
from unskew.plan.job_plan import JobPlan
from unskew.reporting.progress import bars_hidden
from unskew.reporting.report import Report
from unskew.reporting.status import JobProgress
from unskew.shuffle.values import unpack


class JobHandle:
    def __init__(self, plan: JobPlan) -> None:
        records: list[Any] = []
        self.records = records
        # Takes each block of a job's records, if it has no output. A table's are kept as blocks.
        self.deliver: Callable[[bytes], object] = lambda block: records.extend(unpack(block))
        if isinstance(plan.graph.ends[0].operator, CollectBlocks | CollectTable):
            self.deliver = records.append
        # Takes what the caller should be told though the job goes on.
        self.notify: Callable[[Note], object] = bars_hidden()(NoteReader())
        # The tokens of the caches that the engine is now known to have.
        self.cached: set[str] = set()
        self.reports: Sequence[Report] = ()  # for each end of its plan, once it has succeeded
        self.error: BaseException | None = None
        self.is_awaited = False
        self.finished = threading.Event()

    def start(self, payload: JobPayload, on_finish: Callable[[Self], None]) -> None:
        """Takes in the caller's thread all that the caller might change afterwards."""

        def run() -> None:
            try:
                self._run()
            except BaseException as error:
                self.error = error
            finish()

        def finish() -> None:
            on_finish(self)
            self.finished.set()

        try:
            self._load(payload)
        except BaseException:
            finish()
            raise
        threading.Thread(target=run, name="unskew job", daemon=True).start()

    def cancel(self) -> None:
        raise NotImplementedError

    def progress(self) -> JobProgress:
        raise NotImplementedError

    def _load(self, payload: JobPayload) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        raise NotImplementedError
