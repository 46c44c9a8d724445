"""Publishes a job's outputs: none until all are complete, and the rejects first."""

import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from unskew.driver.resume.journal import Journal
from unskew.driver.staging import Publication, StagedOutput
from unskew.storage.appending import Addition, AppendedOutput


class FinishedOutput(NamedTuple):
    staged: StagedOutput
    publication: Publication
    report: str


def publish(
    outputs: Sequence[FinishedOutput],
    rejects: FinishedOutput | None,
    journal: Journal | None,
    stop_if_interrupted: Callable[[], None],
    warn: Callable[[str], object],
) -> None:
    tagged = [(rejects, _tag_of(outputs))] if rejects else []
    prepared, receipts = [], []
    for finished, tag in tagged + [(output, "") for output in outputs]:
        stop_if_interrupted()
        output, staging = finished.staged.output, finished.staged.staging
        if not isinstance(output, AppendedOutput):
            output.prepare(staging, finished.publication.files, finished.report)
        elif journal is not None and output.has_any(journal.receipts):
            warn(f"the job adds nothing to {output.path!r}, as the run that it resumes did that")
            continue
        else:
            addition = _addition(finished.publication, output.path, tag)
            output.prepare_addition(staging, finished.publication.files, finished.report, addition)
            receipts += output.receipts()
        prepared.append(finished.staged)
    if journal is not None and receipts:
        journal.add_receipts(receipts)
    for staged in prepared:
        staged.output.publish(staged.staging)
    for staged, publication, _ in outputs:
        output = staged.output
        replaces = isinstance(output, AppendedOutput) and output.mode == "replace_partitions"
        if replaces and not publication.records:
            warn(f"the job has no rows, so every partition of {output.path!r} stays as it was")


def _addition(publication: Publication, path: str, tag: str) -> Addition:
    addition = Addition(has_records=publication.records > 0, tag=tag)
    if publication.layout is None:
        return addition
    compare = partial(publication.layout.compare, path, addition.has_records)
    return addition._replace(compare=compare)


def _tag_of(outputs: Sequence[FinishedOutput]) -> str:
    """Two jobs have the same one if the later replaces all the rows of the earlier.

    Its rejects then replace the earlier one's too.
    """
    replaced = []
    for staged, publication, _ in outputs:
        if isinstance(output := staged.output, AppendedOutput):
            if output.mode == "append" or not publication.records:
                return ""
            replaced += [f"{output.path}/{posixpath.dirname(f.name)}" for f in publication.files]
        else:
            replaced.append(output.path)
    return f"-for-{xxh3_64_hexdigest(ascii(sorted(set(replaced))).encode())}"
