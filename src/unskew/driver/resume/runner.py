"""A phase whose output is kept: the units that an earlier run finished are not run again."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from unskew.driver.phases import Finished
from unskew.driver.resume.journal import Journal, Unit
from unskew.driver.task_inputs import TaskInput
from unskew.worker.sinks import Sink, ToLoads

if TYPE_CHECKING:
    from unskew.driver.execution import Execution


def pour_resumably(
    execution: "Execution",
    journal: Journal,
    name: str,
    task_inputs: Sequence[TaskInput],
    sink: Sink,
) -> list[tuple[TaskInput, Any]]:
    """Each input is a unit. The journal's decisions make them the same inputs in every run."""
    pour, kept = journal.next_pour()
    units, left = dict(kept), [number for number in range(len(task_inputs)) if number not in kept]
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
    by_task_input: dict[int, list[Finished]] = defaultdict(list)
    for task_input, task in execution.tasks(
        name, [task_inputs[number] for number in left], sink, on_task
    ):
        by_task_input[id(task_input)].append(task)
    for number in left:
        if number not in units:
            keep(number, by_task_input[id(task_inputs[number])])
    return [
        (task_input, own)
        for number, task_input in enumerate(task_inputs)
        for own in units[number].written
    ]
