"""An output while its job runs: where tasks put their files, and what becomes of those."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from unskew.driver.task_runner import TaskRunner
from unskew.errors import storage_errors
from unskew.frozen import frozen
from unskew.node.scratch import note_output
from unskew.storage.other_users import secret_folder
from unskew.storage.output import Output
from unskew.storage.parts import OutputFile
from unskew.worker.sinks import Upload

if TYPE_CHECKING:
    from unskew.driver.appending import TableLayout


@frozen(kw_only=True)
class StagedOutput:
    output: Output
    staging: str
    local_staging: str | None  # on a disk, the folder inside `staging` that tasks write in

    def destination(self, tasks: TaskRunner) -> tuple[str, Upload | None]:
        """The folder that tasks write in, and where their files go from there."""
        if self.output.store is None:
            assert self.local_staging is not None
            return self.local_staging, None
        return tasks.new_folder(), Upload(self.output.store, self.staging)


@frozen(kw_only=True)
class Publication:
    """What an output is to hold."""

    records: int
    files: list[OutputFile]
    layout: "TableLayout | None" = None  # None if its records have no schema


@contextlib.contextmanager
def staged(output: Output, scratch: str, name: str) -> Iterator[StagedOutput]:
    """A note in scratch, with this `name`, lets a later engine clean up if this one is killed."""
    with contextlib.ExitStack() as cleanup:
        if output.store is None:
            cleanup.callback(_remove_note, note_output(scratch, name, output.path))
        staging = cleanup.enter_context(output.staged())
        with storage_errors(output.path):
            local_staging = secret_folder(staging) if output.store is None else None
        yield StagedOutput(output=output, staging=staging, local_staging=local_staging)


def _remove_note(note: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(note)
