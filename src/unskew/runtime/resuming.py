"""A phase whose output is kept: the units that an earlier run finished are not run again."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from unskew.operators.sinks import Sink, ToLoads
from unskew.runtime.feeds import Feed
from unskew.runtime.journal import Journal, Unit
from unskew.runtime.phases import Finished

if TYPE_CHECKING:
    from unskew.runtime.execution import Execution


def pour_resumably(
    execution: "Execution", journal: Journal, name: str, feeds: Sequence[Feed], sink: Sink
) -> list[tuple[Feed, Any]]:
    """Each feed is a unit. The journal's decisions make them the same feeds in every run."""
    pour, kept = journal.next_pour()
    units, left = dict(kept), [number for number in range(len(feeds)) if number not in kept]
    for unit in kept.values():
        execution.phases.counters.update(unit.counters)
    committed: dict[int, list[Finished]] = defaultdict(list)

    def keep(number: int, tasks: Sequence[Finished]) -> None:
        counters: Counter[str] = Counter()
        for task in tasks:
            counters.update(task.commit.done.counters)
        units[number] = unit = Unit([task.result.written for task in tasks], counters)
        if any(task.result.holder for task in tasks):  # whose buffer may yet be lost
            journal.close()
        journal.add(pour, number, unit)

    def on_task(task: Finished, _: float) -> None:
        tasks = committed[number := left[task.rank[0]]]
        tasks.append(task)
        # One with a divided key is finished only by its stitch, at the end of the phase.
        if task.is_last and not any(getattr(own.result.read, "slices", ()) for own in tasks):
            keep(number, sorted(tasks, key=lambda own: own.rank))

    assert not isinstance(sink, ToLoads)
    sink = sink._replace(folder=journal.folder)
    by_feed: dict[int, list[Finished]] = defaultdict(list)
    for feed, task in execution.tasks(name, [feeds[number] for number in left], sink, on_task):
        by_feed[id(feed)].append(task)
    for number in left:
        if number not in units:
            keep(number, by_feed[id(feeds[number])])
    return [(feed, own) for number, feed in enumerate(feeds) for own in units[number].written]
