"""A step's map phase. A join's may be two, so that one side's keys can sieve the other's rows."""

import os
import pickle
from collections.abc import Sequence

from unskew.errors import storage_errors
from unskew.operators.joins import JoinRecipe, Probe
from unskew.operators.recipes import ListedRow, ListedShuffle, Row
from unskew.operators.spills import Spill, ToRuns
from unskew.runtime.execution import Execution, OnTask
from unskew.runtime.feeds import Feed
from unskew.shuffle.table import sieve_of

# A smaller side would not repay the wait between the phases.
_SMALLEST_SIEVED = 8 << 20
# From all tasks together, which makes a sieve of a few megabytes.
_MOST_HASHES = 1 << 20


def mapped(
    execution: Execution, feeds: Sequence[Feed], sink: ToRuns, on_task: OnTask | None
) -> list[Spill]:
    if execution.journal is None:
        return _run_maps(execution, feeds, sink, on_task)
    # Kept reducers rest on an earlier run of these maps, which must have given the same records.
    sink = sink._replace(digests_records=_may_vary(feeds, sink))
    spills = _run_maps(execution, feeds, sink, on_task)
    sides = [sum(own.records_digest for own in spills if own.run.side == side) for side in (0, 1)]
    execution.journal.confirm(sink.recipe.name, [total % 2**64 for total in sides])
    return spills


def _may_vary(feeds: Sequence[Feed], sink: ToRuns) -> bool:
    """By a function of the user's, or by the rounding of an earlier step's sums."""
    if isinstance(sink.recipe, ListedShuffle) or sink.placement.function is not None:
        return True
    return any(feed.step is not None or any(map(_has_function, feed.rows)) for feed in feeds)


def _has_function(row: Row) -> bool:
    if isinstance(row, ListedRow | Probe):
        return isinstance(row, ListedRow)
    from unskew.operators.tables.steps import TableStep

    return isinstance(row, TableStep) and bool(row.functions)


def _run_maps(
    execution: Execution, feeds: Sequence[Feed], sink: ToRuns, on_task: OnTask | None
) -> list[Spill]:
    def spills_of(own: Sequence[Feed], sink: ToRuns) -> list[Spill]:
        name = "reduce and map" if any(feed.step for feed in own) else "map"
        return [spill for _, some in execution.drain(name, own, sink, on_task) for spill in some]

    side = sink.recipe.sieved_side if isinstance(sink.recipe, JoinRecipe) else None
    first, sieved = (
        [feed for feed in feeds if (feed.side == side) == own] for own in (False, True)
    )
    # The other partitioners have planned for all the rows, and a digest must cover them all.
    is_free = execution.program.options.partitioner == "auto" and not sink.digests_records
    if not (is_free and first and sum(feed.source.cost for feed in sieved) >= _SMALLEST_SIEVED):
        return spills_of(feeds, sink)
    spills = spills_of(first, sink._replace(most_hashes=_MOST_HASHES // len(first)))
    hashes = [spill.hashes for spill in spills if spill.hashes is not None]
    if len(hashes) == len(spills):
        sink = sink._replace(sieve_path=saved(sieve_of(b"".join(hashes)), sink.folder))
    return spills + spills_of(sieved, sink)


def saved(table: object, folder: str) -> str:
    """Something that all map tasks look keys up in."""
    # A job that starts over may write another, and the nodes would keep their copies of this.
    path = f"{folder}/table{os.urandom(4).hex()}"
    with storage_errors(path), open(path, "wb") as file:
        pickle.dump(table, file)
    return path
