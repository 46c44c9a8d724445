"""Runs a step's check, in the reduce task that carries it."""

from collections.abc import Callable, Iterator
from functools import partial

from unskew.operators.base import ShuffleSpec
from unskew.operators.context import TaskContext
from unskew.operators.contracts.pairs import pair_trials
from unskew.operators.contracts.samples import HEAD_BYTES, Check
from unskew.operators.contracts.trials import Candidate, check, most_telling
from unskew.operators.failures import at_key
from unskew.shuffle.spans import merge_runs, narrowed
from unskew.shuffle.values import pack, unpack


def check_step(
    planned: Check, spec: ShuffleSpec, context: TaskContext, new_path: Callable[[], str]
) -> None:
    for trial in most_telling(_candidates(planned, spec, context, new_path), planned.effort):
        context.location = partial(at_key, trial.key)
        context.leave_trace()
        check(trial, planned.effort)


def _candidates(
    planned: Check, spec: ShuffleSpec, context: TaskContext, new_path: Callable[[], str]
) -> Iterator[Candidate]:
    operation = spec.build(context)
    for head in planned.heads:
        runs = narrowed(head.runs, context.merge_memory, new_path)
        key, values = next(operation.groups(merge_runs(runs, planned.prefix_size)))
        context.location = partial(at_key, key)
        first_values = unpack(pack(values, planned.effort.head_values, HEAD_BYTES)[0])
        packed = [pack(iter([value]), 1, HEAD_BYTES)[0] for value in first_values]
        if spec.gives_tables:
            from unskew.operators.contracts.tables import table_trials

            next(groups := operation.groups(merge_runs(runs, planned.prefix_size)))
            trials = table_trials(spec, context, groups, len(packed))
        else:
            trials = pair_trials(operation, key, packed)
        yield Candidate(trials, len(set(packed)), head.is_hot)
