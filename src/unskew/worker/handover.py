"""Lets a task hand the records that wait for a slow step to idle workers.

A cut takes only what a task has not claimed. But one claim may hold most of the work: a thousand
rows that a filter kept, or one record of which `flat_map` makes many.

    source -> filter -> gate -> slow map -> sink
                          '---> backlog, for tasks that start at the slow map

Once an idle worker has asked for a cut, each gate times the steps after it. If those are slow and
the source has nothing more to give up, the gate runs the steps before it to their end, into a
backlog, and ends its stream. The backlog commits with the task, and only then becomes tasks. So
each record passes through each step once, and a lost attempt leaves nothing that another has read.

The new tasks rank between this one and its tails, and a replay hands over at the same record. Under
a `limit`, the backlog holds only as many records as are still needed.

The earlier steps thus run ahead of the later ones, which then run in another process. So the
records stay in their task if:

- the steps seem to share more than records, as `shared_state.py` finds out;
- a later step remembers something between records that one call of an earlier step made;
- a later step has changed a part of its record, or a record that comes again;
- a function made a record that `portable.py` refuses;
- writing the backlog would take too much time or disk for what it saves.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from unskew.errors import storage_errors
from unskew.operators.base import MapOperator
from unskew.operators.batch_pacing import BatchPacer
from unskew.operators.context import TaskContext
from unskew.operators.reader import Halves, ReadSummary, SplittableReader
from unskew.operators.user_objects import has_flush_or_close
from unskew.ranges.gate import Gate
from unskew.worker.backlogs import SHORTEST_TASK_S, Backlog, BacklogWriter
from unskew.worker.shared_state import SharedState, Snapshot

# Steps are slow if so many records kept them busy for so long, and each record for so long.
_TIMED_RECORDS, _SLOW_S, _SLOW_RECORD_S = 256, 0.01, 50e-6
# A claim is overdue once it has taken this share of the task's time, within these bounds.
_OVERDUE_SHARE, _OVERDUE_S = 0.25, (0.05, 0.4)
# A backlog is given up if writing it takes this share of the time that it stands for.
_LARGEST_WRITING_SHARE = 0.25
# Or if it outgrows this share of the disk's free space, which is looked up at such steps.
_LARGEST_DISK_SHARE, _DISK_STEP = 0.25, 16 << 20
_WATCHED_PARTS = 32  # of a record
_END: Any = object()


class Gates(NamedTuple):
    """Where a task may hand records over."""

    indexes: tuple[int, ...]  # each the index of the operator that follows
    folder: str
    is_reduced: bool = False  # whether the source's records come from a reducer
    # Under a `limit`: the most records that need pass a gate. The source is then never cut.
    most: int | None = None


def gate_indexes(
    operators: Sequence[MapOperator], may_be_sparse: bool, is_limited: bool
) -> tuple[int, ...]:
    """Before the first function, and before the first after each step that drops or adds records.

    Batches of a table get a gate only where the source's claims say little about their size, which
    holds from the start if `may_be_sparse`. A gate cuts them smaller, and that has a price.
    """
    indexes, is_due = list[int](), True
    for index, operator in enumerate(operators):
        if is_due and operator.functions and (may_be_sparse or not operator.takes_tables):
            indexes.append(index)
            is_due = False
        if not operator.is_one_to_one:
            is_due = may_be_sparse = True
        # Under a limit, it is known how many records are needed only after the last such step.
        if operator.needs_whole_groups or (is_limited and not operator.is_one_to_one):
            indexes.clear()
    return tuple(indexes)


class GatedReader(SplittableReader):
    """A task's reader, with the gates between its operators."""

    def __init__(self, reader: SplittableReader, gates: Gates, context: TaskContext) -> None:
        self._reader, self._settings, self._context = reader, gates, context
        self.records = reader.records
        self.backlog: Backlog | None = None
        # Those that may yet hand over, each with whether it passes tables.
        self._open: dict[int, tuple[Gate, bool]] = {}
        self._gates: list[Gate] = []
        self._operators: list[MapOperator] = []
        self._source_schemas: dict[int, list[Any]] = {}  # of the records at each gate
        self._is_slow = self._is_spent = False
        self._claimed, self._claimed_s = 0.0, context.started_s
        self._shared = context.instances.held("shared", partial(SharedState, context.functions))
        self._started_ns = time.time_ns()
        self._changed_record = _END  # the last that the later steps were seen to change

    def gated(self, stream: Iterator[Any], index: int, operator: MapOperator) -> Iterator[Any]:
        """Returns the stream that this operator should read."""
        self._operators.append(operator)
        if index not in self._settings.indexes:
            return stream
        context, has_tables = self._context, bool(operator.takes_tables)
        replayed = dict(context.conditions.handovers).get(index)
        if has_tables:
            name = f"the pace of {operator.functions[0]}"
            pacer = context.batch_pacers[operator] = context.instances.held(name, BatchPacer)
            stream = _sliced(stream, pacer, operator.largest_batch, replayed, context)
        self._gates.append(gate := Gate(stream, has_tables))
        self._open[index], self._source_schemas[index] = (gate, has_tables), context.source_schemas
        if replayed is not None:
            gate.divert(self._replay(index, replayed))
        return gate

    def close(self) -> None:
        """Breaks the cycles, which would keep the steps' state and their generators."""
        self._open = {}
        for gate in self._gates:
            gate.close()

    def done(self) -> float:
        # Some readers cannot tell their progress, and a task with none is not cut.
        claimed = self._reader.done() or float(any(gate.passed for gate in self._gates))
        if claimed != self._claimed:
            self._claimed, self._claimed_s = claimed, self._context.clock_s()
        if self._is_spent:  # no one will ask again, but a worker may still be idle
            self._watch_gates()
        return claimed

    def is_worth_stealing(self, share: float) -> bool:
        self._watch_gates()
        return self._is_backed_up() or self._reader.is_worth_stealing(share)

    def cut(self, share: float) -> Halves | None:
        # All the rest goes, so that the backlog need hold only what comes of the claimed records.
        share = 1 if self._is_backed_up() else share
        halves = self._reader.cut(share) if self._settings.most is None else None
        self._is_spent |= share == 1 or halves is None
        self._watch_gates()
        return halves

    def may_be_cut_later(self) -> bool:
        return self._reader.may_be_cut_later()

    def summary(self) -> ReadSummary | None:
        return self._reader.summary()

    def _is_backed_up(self) -> bool:
        now_s, (shortest_s, longest_s) = self._context.clock_s(), _OVERDUE_S
        overdue_s = (now_s - self._context.started_s) * _OVERDUE_SHARE
        is_overdue = now_s - self._claimed_s >= min(longest_s, max(shortest_s, overdue_s))
        return self._is_slow and is_overdue and self._reader.done() <= self._claimed

    def _watch_gates(self) -> None:
        if not self._context.is_tracing:
            for index, (gate, has_tables) in list(self._open.items()):
                since = gate.passed, self._context.clock_s()
                gate.divert(self._watch(index, gate, has_tables, *since))

    def _watch(
        self, index: int, gate: Gate, has_tables: bool, passed: int, since_s: float
    ) -> Iterator[Any]:
        """Passes some records on, and times what the later steps do with them."""
        clock_s, total_s, longest_s = self._context.clock_s, 0.0, 0.0
        # Unless a record has passed meanwhile, the later steps have been busy ever since.
        calls_are_timed = 0 < passed == gate.passed
        first = gate.passed - calls_are_timed
        if calls_are_timed:
            total_s = longest_s = clock_s() - since_s
        is_slow, is_made = False, self._is_made(index)
        state: Snapshot | None = None
        for _ in range(_TIMED_RECORDS):
            if index not in self._open or (record := next(gate.source, _END)) is _END:
                break
            seems_slow = total_s >= _SLOW_RECORD_S * max(1, gate.passed - first)
            if seems_slow and state is None:
                state = self._state_of_steps(index)
            snapshot = Snapshot(record, _WATCHED_PARTS if seems_slow and is_made else 0)
            began_s = clock_s()
            yield record
            took_s = clock_s() - began_s
            self._note_changes(index, record, snapshot)
            total_s, longest_s = total_s + took_s, max(longest_s, took_s)
            # The longest may have been an import, a spill or another process's turn.
            record_s = (total_s - longest_s) / max(1, gate.passed - first - 1)
            if total_s - longest_s >= _SLOW_S and record_s >= _SLOW_RECORD_S:
                self._is_slow = is_slow = True
                if self._is_spent and (self._shared.has_changed() or (state and state.changed())):
                    self._open.pop(index, None)
                if self._is_spent and index in self._open:
                    yield from self._hand_over(index, record_s)
                    break
        if is_slow:
            self._is_slow = False

    def _is_made(self, index: int) -> bool:
        """Whether the records at a gate come from a function. Others are copies already."""
        return self._settings.is_reduced or any(op.makes_records for op in self._operators[:index])

    def _state_of_steps(self, index: int) -> Snapshot:
        """What the later steps hold, if they may count on getting a run of records that one made.

        No cut parts such a run. An object with `flush` or `close` is taken to hold only a buffer.
        """
        context, earlier, later = self._context, self._operators[:index], self._operators[index:]
        has_runs = any(op.makes_records and not op.is_one_to_one for op in earlier)
        slots = [slot for op in later for slot in op.functions]
        return Snapshot(
            [
                context.function(slot)
                for slot in (slots if has_runs or self._settings.is_reduced else ())
                if not has_flush_or_close(context.functions[slot])
            ]
        )

    def _note_changes(self, index: int, record: Any, before: Snapshot) -> None:
        """The step before may use what a later one changes, as `os.walk` does its list of folders.

        To set a record's own fields is usual, and matters only if that record comes again.
        """
        for changed in before.changed():
            self._changed_record = record
            if changed is not record and changed is not getattr(record, "__dict__", None):
                self._open.pop(index, None)

    def _replay(self, index: int, passed: int) -> Iterator[Any]:
        gate, _ = self._open[index]
        while gate.passed < passed and (record := next(gate.source, _END)) is not _END:
            yield record
        yield from self._hand_over(index, None)

    def _hand_over(self, index: int, record_s: float | None) -> Iterator[Any]:
        """Gives no records, unless a backlog proves impossible or useless. A replay has no pace."""
        context, (gate, has_tables) = self._context, self._open.pop(index)
        others, self._open = self._open, {}
        path = context.new_path(self._settings.folder)
        made_since_ns = self._started_ns if self._is_made(index) else None
        writer = BacklogWriter(path, has_tables, made_since_ns, context)
        unwritten = self._fill(writer, gate, record_s)
        source = writer.finish()._replace(source_schemas=tuple(self._source_schemas[index]))
        expected_s = writer.count * (record_s or 0)
        is_worth_it = record_s is None or (writer.count > 1 and expected_s >= 2 * SHORTEST_TASK_S)
        if is_worth_it and unwritten is None:
            self.backlog = Backlog(source=source, first_operator=index, expected_s=expected_s)
            context.conditions = context.conditions._replace(handovers=((index, gate.passed),))
            gate.source = iter(())
            return
        self._open = others
        yield from source.read_back(context)
        with storage_errors(path):
            os.unlink(path)
        yield from unwritten or ()

    def _fill(
        self, writer: BacklogWriter, gate: Gate, record_s: float | None
    ) -> Iterable[Any] | None:
        """Returns None if it wrote all that waits, or else what it took and did not write."""
        clock_s, most = self._context.clock_s, self._settings.most
        writing_s, longest_s, checked_size = 0.0, 0.0, 0
        while most is None or gate.passed + writer.count < most:
            try:
                if (record := next(gate.source, _END)) is _END:
                    break
            except Exception as error:
                if most is None:
                    raise
                return _raising(error)  # only once the records before it prove too few
            began_s = clock_s()
            if record is self._changed_record or not writer.add(record):
                return [record]
            if record_s is None:
                continue
            took_s = clock_s() - began_s
            writing_s, longest_s = writing_s + took_s, max(longest_s, took_s)
            allowed_s = SHORTEST_TASK_S + _LARGEST_WRITING_SHARE * writer.count * record_s
            if writing_s - longest_s > allowed_s:
                return []
            if writer.size - checked_size >= _DISK_STEP:
                checked_size = writer.size
                if writer.size > _LARGEST_DISK_SHARE * _free_space(writer.path):
                    return []
        return None


def _raising(error: Exception) -> Iterator[Any]:
    yield from ()
    raise error


def _free_space(path: str) -> int:
    with storage_errors(path):
        return shutil.disk_usage(os.path.dirname(path)).free


def _sliced(
    tables: Iterator[Any],
    pacer: BatchPacer,
    largest: int | None,
    boundary: int | None,
    context: TaskContext,
) -> Iterator[Any]:
    """The same rows in batches of the operator's pace. One ends after `boundary` rows in all."""
    passed = 0
    for table in tables:
        location_of_row, start = context.location_of_row, 0
        while True:
            to_boundary = boundary - passed if boundary and boundary > passed else sys.maxsize
            rows = min(largest or pacer.most, to_boundary, len(table) - start)
            context.location_of_row = _shifted(location_of_row, start)
            yield table.slice(start, rows)
            start, passed = start + rows, passed + rows
            if start == len(table):
                break
        context.location_of_row = location_of_row


def _shifted(location_of_row: Callable[[int], object], start: int) -> Callable[[int], object]:
    return lambda row: location_of_row(start + row)
