"""Jobs to simulate: generated, or an hour of a SWIM trace.

The load is the work offered to the busier kind of slot, over what those slots can do meanwhile.
Each job's functions take a log-normal factor longer than the model says, with a mean of 1.

A trace is in the format of UC Berkeley's SWIM project. It has no header. Each line has a job's id,
its second, the gap since the last job, and its input, shuffle and output bytes.
"""

import math
import random
from collections.abc import Iterator, Sequence

from unskew.errors import InputError
from unskew.simulation.model import JobProfile, Model

GROUPS = 10
# The splits of each job in a size group, and the group's jobs: 171 in all, most of them small.
_SPLITS = (2, 5, 10, 25, 50, 100, 200, 400, 800, 1600)
_JOBS = (50, 40, 30, 20, 10, 8, 5, 4, 3, 1)
_SHUFFLED_SHARE = 0.1
_EFFORT_SIGMA = 0.5
_HOUR_S = 3600


def generated(model: Model, load: float, seed: int) -> list[JobProfile]:
    """Map-heavy jobs, which arrive at random over as long as gives this load."""
    rng, jobs = random.Random(seed), []
    for group, (splits, count) in enumerate(zip(_SPLITS, _JOBS, strict=True)):
        size = splits * model.split_size
        shuffle = int(size * _SHUFFLED_SHARE)
        jobs += [
            JobProfile(
                submitted_s=0,
                input=size,
                shuffle=shuffle,
                output=shuffle,
                effort=_effort(rng),
                group=group,
            )
            for _ in range(count)
        ]
    window_s = _busy_s(model, jobs) / load
    return sorted(job._replace(submitted_s=rng.uniform(0, window_s)) for job in jobs)


def swim(path: str, hour: int, model: Model, load: float, seed: int) -> list[JobProfile]:
    """The trace's arrivals, with all sizes scaled alike to give this load."""
    rng, start_s, rows = random.Random(seed), hour * _HOUR_S, sorted(_rows(path))
    if not rows:
        raise InputError(f"{path!r} holds no jobs")
    jobs = [
        JobProfile(
            submitted_s=second - start_s,
            input=max(1, size),
            shuffle=shuffle,
            output=output,
            effort=_effort(rng),
        )
        for second, size, shuffle, output in rows
        if start_s <= second < start_s + _HOUR_S
    ]
    if not jobs:
        first, last = rows[0][0] // _HOUR_S, rows[-1][0] // _HOUR_S
        raise InputError(f"{path!r} has no job in hour {hour}; it runs from hour {first} to {last}")
    scale = load * _HOUR_S / _busy_s(model, jobs)
    jobs = [
        job._replace(
            input=math.ceil(job.input * scale),
            shuffle=math.ceil(job.shuffle * scale),
            output=math.ceil(job.output * scale),
        )
        for job in jobs
    ]
    return _grouped(model, jobs)


def _rows(path: str) -> Iterator[tuple[int, int, int, int]]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = list(file)
    except OSError as error:
        raise InputError(f"cannot read {path!r}: {error.strerror}") from None
    except UnicodeError as error:
        raise InputError(f"cannot read {path!r} as UTF-8 text: {error}") from None
    for number, line in enumerate(lines, 1):
        if not (fields := line.rsplit(maxsplit=5)):
            continue
        are_numbers = all(field.isdecimal() and len(field) < 20 for field in fields[1:])
        if len(fields) != 6 or "\t" in fields[0] or not are_numbers:
            raise InputError(
                f"line {number} of {path!r} is {line.strip()!r:.80}; a SWIM trace has no "
                "header, and each line has a job's id, second, gap, and input, shuffle and output "
                "bytes, separated by tabs"
            )
        yield int(fields[1]), int(fields[3]), int(fields[4]), int(fields[5])


def _effort(rng: random.Random) -> float:
    return rng.lognormvariate(-(_EFFORT_SIGMA**2) / 2, _EFFORT_SIGMA)


def _busy_s(model: Model, jobs: Sequence[JobProfile]) -> float:
    """How long the jobs would fill the busier kind of slot."""
    maps_s = sum(map(model.map_work_s, jobs)) / model.map_slots
    reduces_s = sum(map(model.reduce_work_s, jobs)) / model.reduce_slots
    return max(maps_s, reduces_s) / model.nodes


def _grouped(model: Model, jobs: list[JobProfile]) -> list[JobProfile]:
    """Puts the jobs into groups of equal width in the logarithm of their work."""
    sizes = [
        math.log(model.start_s + model.map_work_s(job) + model.reduce_work_s(job)) for job in jobs
    ]
    least, width = min(sizes), (max(sizes) - min(sizes)) / GROUPS or 1
    return [
        job._replace(group=min(GROUPS - 1, int((size - least) / width)))
        for job, size in zip(jobs, sizes, strict=True)
    ]
