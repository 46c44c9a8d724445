"""What is done about slow attempts: steals, checkpoints, and backups by the LATE rule.

An idle worker steals the tail of the attempt with the longest time left. That time comes from the
attempt's recent progress, so it reflects what its records really cost. The tail is sized by the two
workers' speeds, so that both end together.

A checkpoint cuts a long attempt right after its current record or key. The head commits and the
tail is queued, so a crash loses little.

Under LATE, an idle worker that is not itself among the slowest quarter starts a second attempt. It
takes the task with the longest time left among the slowest quarter by rate of progress. The first
attempt to finish counts, and the other is killed.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import median, median_high

from unskew.scheduling.attempts import Attempt, by_phase
from unskew.scheduling.job_state import JobState, PhaseState

# A steal costs a task's start, and a younger attempt has no rate to judge it by.
_LEAST_TIME_LEFT_S = 0.05
_LEAST_AGE_S = 0.04
# A short look is noisy, so it must show this many times as much left.
_SUDDEN_FACTOR = 10
# An attempt that says "not yet" is left in peace for this long, and its thief looks elsewhere.
_ASK_AGAIN_S = 0.02
# A steal from another node costs the round trips of a fetch as well.
_LEAST_GAIN_S = 0.1
# A rate also reflects the data, so a thief's lead over its victim is believed only this far.
_LARGEST_LEAD = 5.0
# A lead beyond this says only that the victim's records are costlier than those that the thief had.
_LEAD_OF_DATA = 25.0
# How far a lead measured in this phase moves that of the phase before: from 0, not at all, to 1.
_TRUST = 0.2
# A worker that takes longer to answer a cut is stuck, and its thief should look elsewhere.
CUT_DEADLINE_S = 0.5

# No worker waits for an early steal, so it needs a longer look and a clear difference.
_EARLY_AGE_S = 0.2
_EARLY_GAIN_S = 0.1
_SLOW_RATE = 0.7

# The tail of a checkpoint opens its source again, which should take little of its time.
_OPENINGS_PER_CHECKPOINT = 20

_BACKUP_AGE_S = 1.0
_SLOWEST_SHARE = 0.25
_BACKUP_SHARE = 0.1


def victims(attempts: Sequence[Attempt], cut_latency_s: float, now_s: float) -> list[Attempt]:
    """The attempts worth stealing from, the one with the longest time left first.

    A cut takes about `cut_latency_s`, and its tail must be opened. An attempt that has done
    exactly its expected work is writing its output, so it is asked last.
    """
    ranked = [
        (attempt.work != attempt.task.cost, attempt.time_left_s(now_s), -attempt.id, attempt)
        for attempt in attempts
        if attempt.task.may_steal and attempt.can_be_cut and attempt.age_s >= _LEAST_AGE_S
        if _is_worth_asking(attempt, now_s)
    ]
    least_s = _LEAST_TIME_LEFT_S + 2 * cut_latency_s
    return [
        attempt
        for _, left_s, _, attempt in sorted(ranked, reverse=True)
        if max(left_s, attempt.latest_time_left_s() / _SUDDEN_FACTOR)
        >= least_s + attempt.lag_s + 2 * attempt.task.opening_s
    ]


def _is_worth_asking(attempt: Attempt, now_s: float) -> bool:
    if attempt.lag_s:  # each request is then a call that would not be made otherwise
        return attempt.work > 0 and now_s - attempt.refused_s >= CUT_DEADLINE_S
    return now_s - attempt.refused_s >= _ASK_AGAIN_S


def stolen_share(job: JobState, thief: int, victim: Attempt, now_s: float, fetch_s: float) -> float:
    """The share of what is left that lets both end together, or 0 if that gains too little.

    The thief would need `fetch_s` to fetch all that is left.
    """
    lead, thief_rate = 1.0, job.phases[victim.task.phase].worker_rates.rate(thief)
    if thief_rate is not None and 0 < victim.rate(now_s) < thief_rate / _LEAD_OF_DATA:
        thief_rate = None
    if thief_rate is not None:
        lead = thief_rate / max(victim.rate(now_s), thief_rate / _LARGEST_LEAD)
    if thief in job.earlier_rates and victim.worker in job.earlier_rates:
        # A victim is mostly slow for its data, which will slow the thief as much.
        known_lead = job.earlier_rates[thief] / job.earlier_rates[victim.worker]
        lead = known_lead if thief_rate is None else known_lead * (lead / known_lead) ** _TRUST
    lead = min(_LARGEST_LEAD, max(1 / _LARGEST_LEAD, lead))
    if not fetch_s:
        return lead / (1 + lead)
    left_s = victim.time_left_s(now_s)
    share = lead / (1 + lead + lead * fetch_s / left_s)
    return share if share * left_s >= _LEAST_GAIN_S else 0


def early_steals(
    job: JobState, attempts: Iterable[Attempt], now_s: float
) -> Iterator[tuple[Attempt, float]]:
    """Slow map attempts, each with the share that lets it stop reading when the others do.

    A worker is idle only after its final sort, and by then a slow one has begun its own.
    """
    for number, group in by_phase(attempts).items():
        # While many tasks wait, the others have work that a tail would only add to.
        if job.phases[number].unfinished_tasks >= 2 * len(group) - 1:
            continue
        reading = [
            attempt
            for attempt in group
            if attempt.task.ends_with_sort and 0 < attempt.work < attempt.task.cost
            if attempt.busy_s >= _EARLY_AGE_S
        ]
        if len(reading) < 2:
            continue
        slow_rate = _SLOW_RATE * median_high(attempt.rate(now_s) for attempt in reading)
        usual_s = median(a.time_left_s(now_s) for a in reading if a.rate(now_s) >= slow_rate)
        for attempt in reading:
            left_s, is_slow = attempt.time_left_s(now_s), 0 < attempt.rate(now_s) < slow_rate
            is_late = left_s >= usual_s / _SLOW_RATE + _EARLY_GAIN_S + attempt.lag_s
            may_ask = attempt.can_be_cut and now_s - attempt.refused_s >= _EARLY_AGE_S
            if is_slow and is_late and may_ask and attempt.task.may_steal:
                yield attempt, 1 - usual_s / left_s


def is_due_a_checkpoint(attempt: Attempt, now_s: float, checkpoint_s: float) -> bool:
    if attempt.task.is_set_back:
        return attempt.can_be_cut and now_s - attempt.refused_s >= _ASK_AGAIN_S
    return (
        attempt.busy_s >= max(checkpoint_s, _OPENINGS_PER_CHECKPOINT * attempt.task.opening_s)
        and attempt.can_be_cut
        and attempt.time_left_s(now_s) >= checkpoint_s / 4
    )


def most_backups(workers: int) -> int:
    return int(workers * _BACKUP_SHARE)


def late_attempt(
    job: JobState, attempts: Iterable[Attempt], worker: int, now_s: float
) -> Attempt | None:
    """Of the slow attempts that `worker` could back up, the one with the longest time left."""
    candidates = [
        attempt
        for number, group in by_phase(attempts).items()
        for attempt in _slow_attempts(job.phases[number], group, worker, now_s)
    ]
    return max(candidates, key=lambda late: (late.time_left_s(now_s), -late.id), default=None)


def _slow_attempts(
    phase: PhaseState, attempts: Sequence[Attempt], worker: int, now_s: float
) -> list[Attempt]:
    """Those in the slowest quarter of their phase, unless `worker` was slow in that phase too."""
    speeds = phase.worker_rates.rates()
    if worker in speeds and speeds[worker] < _slow_quartile(list(speeds.values())):
        return []
    rates = {attempt.id: attempt.rate(now_s) for attempt in attempts}
    slow = _slow_quartile([*rates.values(), *phase.finished_rates])
    return [
        attempt
        for attempt in attempts
        if attempt.task.may_back_up
        and not attempt.task.is_bound
        and attempt.twin is None
        and rates[attempt.id] <= slow
        and now_s - attempt.running_since_s >= _BACKUP_AGE_S
        and not _may_yet_be_stolen_from(attempt, now_s)
    ]


def _may_yet_be_stolen_from(attempt: Attempt, now_s: float) -> bool:
    """A steal repeats no work, so it comes first."""
    if attempt.cut_asked_s is not None:
        return now_s - attempt.cut_asked_s < CUT_DEADLINE_S
    return attempt.task.may_steal and attempt.can_be_cut and attempt.rate(now_s) > 0


def _slow_quartile(rates: list[float]) -> float:
    return sorted(rates)[math.ceil(len(rates) * _SLOWEST_SHARE) - 1] if rates else 0
