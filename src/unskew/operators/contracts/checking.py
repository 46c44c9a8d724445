"""Runs a step's check, in the reduce task that carries it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from unskew.errors import RecordError
from unskew.lazy import LazyModule
from unskew.operators.context import TaskContext
from unskew.operators.contracts.pairs import pair_trials
from unskew.operators.contracts.samples import HEAD_BYTES, Check, Effort
from unskew.operators.contracts.trials import Candidate, Trial, best_trials, is_equal
from unskew.operators.counters import uncounted
from unskew.operators.fault_tolerance import CallLost
from unskew.operators.guards.entry import trial_calls
from unskew.operators.lazy_imports import table_contracts as tables
from unskew.operators.locations import KeyLocation
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.shuffle.spans import indexes_of
from unskew.shuffle.values import pack, unpack

if TYPE_CHECKING:
    from unskew.operators.contracts import verdicts
else:
    verdicts = LazyModule("unskew.operators.contracts.verdicts")  # most jobs never need it

_CALLS_PER_TRIAL = 10


def check_step(
    planned: Check, spec: ShuffleSpec, context: TaskContext, new_path: Callable[[], str]
) -> None:
    for trial in best_trials(_candidates(planned, spec, context, new_path), planned.effort):
        context.location = partial(KeyLocation, trial.key)
        context.leave_trace()
        with suppress(CallLost), trial_calls(spec, context, _CALLS_PER_TRIAL):
            check(trial, planned.effort)


def _candidates(
    planned: Check, spec: ShuffleSpec, context: TaskContext, new_path: Callable[[], str]
) -> Iterator[Candidate]:
    operation = spec.build(context)
    merger, most_values = operation.run_merger, planned.effort.head_values
    for head in planned.heads:
        bounds = head.slices[0].bounds
        runs = merger.narrowed(indexes_of(head.slices), bounds, context.merge_memory, new_path)
        groups = operation.groups(merger.merged(runs, bounds, planned.prefix_size))
        key, values = next(groups)
        context.location = partial(KeyLocation, key)
        if spec.gives_tables:
            trials, distinct = tables.table_trials(spec, context, groups, most_values)
        else:
            first_values = unpack(pack(values, most_values, HEAD_BYTES)[0])
            packed = [pack(iter([value]), 1, HEAD_BYTES)[0] for value in first_values]
            trials, distinct = pair_trials(operation, key, packed), len(set(packed))
        yield Candidate(trials, distinct, head.is_hot)


def check(trial: Trial, effort: Effort) -> None:
    """Runs a trial whole and in slices, and raises if the results prove the contract broken."""
    fault = None
    # An exception proves nothing: the function may need a longer group. The job meets a real one.
    with uncounted(), suppress(Exception, SystemExit):
        fault = _fault(trial, effort)
    if fault is not None:
        raise RecordError(
            f"{trial.rule}; check_merge failed: {fault}. If it is meant to be approximate, "
            "pass check_merge=False"
        )


def _fault(trial: Trial, effort: Effort) -> str | None:
    whole = trial.run([range(trial.count)])
    for cuts in _cuts(trial.count, effort):
        slicing = [range(*bounds) for bounds in pairwise((0, *cuts, trial.count))]
        try:
            sliced = trial.run(slicing)
        except Exception:  # it may need longer slices, which other cuts give
            continue
        if is_equal(whole.records, sliced.records):
            continue
        if (fault := verdicts.Mismatch(trial, slicing, whole, sliced).fault()) is not None:
            return fault
    return None


def _cuts(count: int, effort: Effort) -> list[tuple[int, ...]]:
    """The slices are unequal, or a mean of means would be right."""
    tried: list[Iterable[int]] = [[count // 3], [1, count // 2, count - 1]]
    if effort.tries_many_cuts:
        tried += [[count // 2], [1], [count - 1], range(8), range(2, count, count // 16 + 3)]
    inner = (tuple(sorted({cut for cut in cuts if 0 < cut < count})) for cuts in tried)
    return list(filter(None, dict.fromkeys(inner)))
