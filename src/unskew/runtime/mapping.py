"""A step's map phase. A join's may be two, so that one side's keys can sieve the other's rows."""

import os
import pickle
from collections.abc import Sequence

from unskew.errors import storage_errors
from unskew.operators.joins import JoinRecipe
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
    def spills_of(own: Sequence[Feed], sink: ToRuns) -> list[Spill]:
        name = "reduce and map" if any(feed.step for feed in own) else "map"
        return [spill for _, some in execution.drain(name, own, sink, on_task) for spill in some]

    side = sink.recipe.sieved_side if isinstance(sink.recipe, JoinRecipe) else None
    first, sieved = (
        [feed for feed in feeds if (feed.side == side) == own] for own in (False, True)
    )
    # The other partitioners have planned for all the rows.
    is_free = execution.program.options.partitioner == "auto"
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
