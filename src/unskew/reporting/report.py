"""A finished job's report, for programs and for people."""

from __future__ import annotations

import copy
import json
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from unskew.lazy import LazyModule
from unskew.reporting.redaction import redact

if TYPE_CHECKING:
    from unskew.reporting import page, text
    from unskew.reporting.fields import JobFields, StepFields
else:
    # Most reports are only stored, and the page needs Jinja.
    page = LazyModule("unskew.reporting.page")
    text = LazyModule("unskew.reporting.text")

VERSION = 1


class Report:
    """What a job did, and what held it up. It prints as text, and is a page in a notebook.

    A phase's *lower bound* is the time of its committed tasks divided by its workers, or the time
    of its slowest undivided key if that is longer. The bounds of consecutive phases add up, and
    phases that ran side by side share the workers. The gap to the real time is idle workers,
    start-up, fetches, lost attempts, other jobs and planning. The bound is measured, so a crowded
    machine raises it. It may be out of reach, since it takes all other work to be divisible, and
    the keys of Streaming and mrjob are not timed.

    This object names every hot key. The stored `_report.json` does so only under `report_keys`, for
    `unskew wordcount` and `unskew sort`, or where the plan shows that all of a step's keys reach
    the output unchanged. A function, a filter, a `limit` or an inner join might drop a key, so keys
    before those are stored by rank: `#1`, `#2`, or `#?` beyond the ten hottest. An error's message
    may quote a record, so without `report_keys` the cause of a retry is stored only as its type.
    The job's name and the names of its counters are always stored.

    >>> report = unskew.from_items(range(3)).write_text("out", name="three").report
    >>> print(report)
    three...
    """

    def __init__(
        self,
        name: str | None,
        seconds: float,
        records: int,
        incidents: Mapping[str, int],
        counters: Mapping[str, float],
        steps: list[StepFields],
        history: Mapping[str, object],
        reads: Sequence[Mapping[str, object]] = (),
    ) -> None:
        fields = {
            "version": VERSION,
            "name": name,
            "seconds": seconds,
            "records": records,
            **incidents,
            "counters": dict(sorted(counters.items())),
            **({"reads": reads} if reads else {}),
            "steps": steps,
            **history,
        }
        self._fields = cast("JobFields", fields)

    def to_dict(self) -> dict[str, Any]:
        """The fields of `_report.json`, with every hot key named.

        Times are in seconds, and moments count from the job's start. Fields may be added within a
        version, and an older report may lack some.

        The job:
            version: 1.
            name, seconds, records: Its name, its time, and the records that it gave.
            retries: The calls and tasks that ran again, and the steps that started over.
            rejected: The records, groups and files that it left out.
            steals, checkpoints, backups: The tails that idle workers took from running tasks, the
                heads that were committed early, and the second attempts that were started.
            preemptions: The cuts and pauses by which it gave way to other jobs.
            counters: The totals of `increment`, and of the lines that `read_csv` skipped.
            workers: Each one's `id` and `peak_memory`, in resident bytes, libraries included.
            reads: Present only if a read had a filter to skip by. Each has its `operation`, and
                under `skipped` the `folders`, `files` and `row_groups` that it left out, beside
                `files_read` and `row_groups_read`.

        `steps` has an item for each shuffle:
            operation, partitioner: What shuffled, and how.
            records, runs: The pairs that the maps gave, before any combiner, and their files.
            reducers: The reduce tasks that were planned, before any cut.
            sample_s, map_s, reduce_s: The time of each phase. `reduce_s` counts from the end of
                the map, and overlaps the next step's `map_s`.
            overlap_s, shuffle_s: For how much of the map phase the reducers fetched ahead, and the
                longest that one worker then waited for fetches.
            local_bytes, remote_bytes: The bytes read on the same machine, and from others.
            hot_keys: Up to ten, each with its `key` as text, `records` and `share`. The counts are
                exact for a key that stands out, and otherwise a lower bound.
            divided_keys: The keys that were reduced in slices and merged. Sorts and joins need no
                merge, and count none.
            held_up_by: None, or the `key`, `records` and `seconds` of an undivided key that took
                over 0.1 s and over 1.1 times the average worker's reduce time. Its `calls` may say
                what a table's function was called on, or whether it gave a row for each row.
            workers: Each one's `id`, and the `records`, `bytes` and `reduce_s` that it reduced.
                Under `bdcp` it also has its measured `speed`.

        `phases` has the sets of tasks that the job waited for, in the order in which they began:
            name, steps: Its name, and the steps that it reduces, counted from 1.
            start_s, end_s, bound_s: When it ran, and its lower bound.
            workers, work_s, busiest_s: The number of workers, the time of its committed tasks, and
                the most that one worker had of that.
            whole_key: None, or the `key`, `seconds` and `worker` of its slowest undivided key.
            lost_s: The time of attempts that failed or were lost.
            others_s, denied_s: The workers' time that other jobs had, and the part of it for which
                this job had tasks waiting. Both are sampled.
            may_cut, may_steal: Whether any of its tasks could be cut, and stolen from.
            is_void: Whether it started over after a loss, and so adds nothing to the bound.

        `timeline` has:
            rows: Each one's first `worker`, its number of `workers`, and their `busy_s`.
            bars: Each attempt's `worker`, `phase` counted from 0, `start_s`, `end_s` and `busy_s`.
                It `began` as new, resume, backup or replay, or as a steal, checkpoint, preemption
                or retry `from_worker`. It `ended` as committed, paused, failed, lost or killed, or
                was blocked by lost input.
            events: Each one's `at_s`, `worker`, `cause` and `kind`, which is steal, checkpoint,
                preemption, pause, backup, replay, failed, lost or node lost.
            grain_s, workers_per_row: 0 and 1, unless neighbours were merged to keep to about 4,000
                bars and events and 256 rows. The `merged` of a bar or an event counts what it
                stands for, and `began` and `ended` may then be mixed.

        In the stored file, a key that is not named also has its `rank` in `hot_keys`, or None.

        >>> report = unskew.from_items(range(3)).write_text("out", name="three").report
        >>> report.to_dict()["records"]
        3
        """
        return dict(copy.deepcopy(self._fields))

    def to_json(self) -> str:
        """`to_dict` as JSON text.

        >>> import json
        >>> report = unskew.from_items(range(3)).write_text("out", name="three").report
        >>> json.loads(report.to_json())["name"]
        'three'
        """
        return json.dumps(self._fields, indent=2) + "\n"

    def to_html(self) -> str:
        """The page that `unskew report -o` writes, but with every hot key named.

        >>> import pathlib
        >>> report = unskew.from_items(range(3)).write_text("out", name="three").report
        >>> size = pathlib.Path("page.html").write_text(report.to_html(), encoding="utf-8")
        """
        return page.page_of(self._fields)

    def to_stored_json(self, named_steps: Container[int]) -> str:
        """Without what came from the records, but for the keys of these steps, counted from 1."""
        fields = copy.deepcopy(self._fields)
        redact(fields, named_steps)
        return json.dumps(fields, indent=2) + "\n"

    def __str__(self) -> str:
        return text.text_of(self._fields)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.framed_page_of(self._fields)
