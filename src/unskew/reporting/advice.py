"""What held a job up, and what would help. The terminal and the page both show this.

A stored report without `phases` gets the advice that its steps allow.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from unskew.reporting.overlaps import concurrent_work_s, critical_path_s
from unskew.reporting.wording import counted, duration, quoted

if TYPE_CHECKING:
    from unskew.reporting.fields import HotKeyFields, JobFields, LoadFields, PhaseFields, StepFields

# A delay is worth a word if it is this long, and this share of the job.
_NOTICEABLE_S, _NOTICEABLE_SHARE = 0.25, 0.05
# With no known cause it must be longer, since one worker's first imports can take nearly as long.
_UNEXPLAINED_S = 1.0
_UNEVEN = 1.25
_COSTLY_SAMPLE = 0.2
# Loads say nothing about balance once other jobs have had this share of a phase's workers.
_SHARED = 0.1
# A key with this share of the busiest worker's records is why that worker was the busiest.
_DOMINANT = 0.75
_WITH_MERGE = ("reduce_groups", "map_groups", "scan_groups")
# By what the function's calls were like.
_CONTRACTS = {
    "row for row": "The function gave a row for each row. Give `{}` a `lookback` or a `lookahead`",
    "other": (
        "Give `{}` a `gap` if the function works on each session, use `scan_groups` if it carries "
        "a state from row to row, or else give a `merge`"
    ),
    "stretches": "Those records have no pause among them. Lower `gap`, or use a `merge`",
    "slices": "That was one slice with its margins. Narrow `lookback` and `lookahead`",
    "pieces": "Its state never forgot the earlier rows. Let it forget, or use `window`",
}
_MORE_REDUCERS = {
    "streaming": "-D mapreduce.job.reduces",
    "mrjob": "--jobconf mapreduce.job.reduces",
}


class Advice(NamedTuple):
    delay_s: float
    finding: str
    remedy: str


def advice_on(job: JobFields) -> list[Advice]:
    """The longest delay first."""
    least_s = max(_NOTICEABLE_S, _NOTICEABLE_SHARE * job["seconds"])
    # Each phase, with the time that an average worker gave to other phases meanwhile.
    phases = [
        (phase, work_s / max(1, phase["workers"]))
        for phase, work_s in zip(job.get("phases", ()), concurrent_work_s(job), strict=True)
        if not phase["is_void"]
    ]
    found, explained = list(_on_sharing([phase for phase, _ in phases])), set()
    for number, step in enumerate(job["steps"], 1):
        reduces = [phase for phase, _ in phases if number in phase["steps"]]
        concurrent_s = sum(seconds for phase, seconds in phases if number in phase["steps"])
        where = f"step {number}" if len(job["steps"]) > 1 else "the job"
        on_loads = [
            *_on_whole_key(step, reduces, concurrent_s, where),
            *_on_balance(step, reduces, concurrent_s, where),
        ]
        if any(advice.delay_s >= least_s for advice in on_loads):
            explained.add(number)
        found += [*on_loads, *_on_overheads(step, job["seconds"], where)]
    for phase, concurrent_s in phases:
        if explained.isdisjoint(phase["steps"]):
            found += _on_straggler(phase, concurrent_s)
    found = [advice for advice in found if advice.delay_s >= least_s]
    return sorted([*found, *_on_retries(job)], key=lambda advice: -advice.delay_s)


def _meanwhile(concurrent_s: float) -> str:
    """Workers that ran another phase were not waiting, so that time is no part of a delay."""
    if not concurrent_s:
        return ""
    return f" Meanwhile, the average worker ran other phases for {duration(concurrent_s)}."


def _mean_s(step: StepFields) -> float:
    return sum(load["reduce_s"] for load in step["workers"]) / len(step["workers"])


def _is_meant_to_be_even(phase: PhaseFields) -> bool:
    """A limit reads in waves that start with one task."""
    capacity_s = (phase["end_s"] - phase["start_s"]) * phase["workers"]
    return phase["name"] != "limit" and phase["others_s"] <= _SHARED * capacity_s


def _on_whole_key(
    step: StepFields, phases: list[PhaseFields], concurrent_s: float, where: str
) -> Iterator[Advice]:
    if not (held := step["held_up_by"]):
        return
    delay_s = held["seconds"] - _mean_s(step) - concurrent_s
    if held["records"] == 1 or step["operation"] not in _WITH_MERGE:
        remedy = "Only a function that is faster on this key would help."
    elif any(phase["name"] == "limit" for phase in phases):
        remedy = "No key is divided under a `limit`, so filter this one out if you do not need it."
    else:
        under = "" if step["partitioner"] == "auto" else ', and use `partitioner="auto"`'
        contract = _CONTRACTS.get(held.get("calls", ""), "Give `{}` a `merge`")
        remedy = f"{contract.format(step['operation'])}{under}, so that the workers share this key."
    yield Advice(
        delay_s,
        f"The key {quoted(held)} held {where} up for {duration(delay_s)}: its "
        f"{counted(held['records'], 'record')} took {duration(held['seconds'])} in one call, and "
        f"an even share of all the reducing is {duration(_mean_s(step))}."
        + _meanwhile(concurrent_s),
        remedy,
    )


def _on_balance(
    step: StepFields, phases: list[PhaseFields], concurrent_s: float, where: str
) -> Iterator[Advice]:
    is_hadoops = step["operation"] in _MORE_REDUCERS
    if step["partitioner"] == "auto" and not is_hadoops:
        return
    busiest, mean_s = max(step["workers"], key=lambda load: load["reduce_s"]), _mean_s(step)
    best_s = max(mean_s + concurrent_s, step["held_up_by"]["seconds"] if step["held_up_by"] else 0)
    if busiest["reduce_s"] <= _UNEVEN * best_s or not all(map(_is_meant_to_be_even, phases)):
        return
    delay_s, hot = busiest["reduce_s"] - best_s, _dominant_key(step, busiest)
    finding = (
        f"Uneven reducers held {where} up for {duration(delay_s)}: worker {busiest['id']} reduced "
        f"for {duration(busiest['reduce_s'])}, and an even share is {duration(mean_s)}."
    ) + _meanwhile(concurrent_s)
    if hot:
        finding += f" The key {quoted(hot)} has {hot['share']:.0%} of the records."
    remedy = 'Use `partitioner="auto"`, under which idle workers take work from busy ones.'
    yield Advice(delay_s, finding, _hadoops_remedy(step, bool(hot)) if is_hadoops else remedy)


def _dominant_key(step: StepFields, busiest: LoadFields) -> HotKeyFields | None:
    records = sum(load["records"] for load in step["workers"])
    # Keys are counted before any combiner, so after one they say nothing of the reducers' loads.
    if not step["hot_keys"] or records < step["records"]:
        return None
    hot = step["hot_keys"][0]
    is_most = _DOMINANT * busiest["records"] <= hot["records"] <= busiest["records"]
    return hot if is_most and hot["share"] * len(step["workers"]) > 1 else None


def _hadoops_remedy(step: StepFields, is_one_key: bool) -> str:
    workers, flag = len(step["workers"]), _MORE_REDUCERS[step["operation"]]
    reducers = step.get("reducers") or sum(load["reduce_s"] > 0 for load in step["workers"])
    if is_one_key:
        return "A reducer gets a key whole, so no partitioner helps. A combiner may shrink the key."
    if reducers < workers and step["partitioner"] != "auto":
        return (
            f"It has {counted(reducers, 'reducer')} for {workers:,} workers. Unless a reducer must "
            f"see all the keys, ask for more with `{flag}={workers}`."
        )
    if step["partitioner"] == "hadoop":
        return "Add `--balance`, which places the keys by their sizes."
    return (
        "The keys were placed by their sizes, which did not tell what they cost. More reducers "
        f"let idle workers take the rest: `{flag}={4 * max(workers, reducers)}`."
    )


def _on_overheads(step: StepFields, seconds: float, where: str) -> Iterator[Advice]:
    sample_s, fetch_s = step["sample_s"], step["shuffle_s"]
    if step["partitioner"] in ("bdcp", "range") and sample_s > _COSTLY_SAMPLE * seconds:
        yield Advice(
            sample_s,
            f"Sampling for `{step['partitioner']}` took {where} {duration(sample_s)}.",
            'Lower `sample_ratio`, or use `partitioner="auto"`, which needs no sample.',
        )
    if fetch_s > max(_UNEXPLAINED_S, _mean_s(step)):
        yield Advice(
            fetch_s,
            f"A worker of {where} waited {duration(fetch_s)} for data from other nodes, which sent "
            f"{step['remote_bytes']:,} bytes.",
            "Shuffle less: drop the records and fields that the reducers do not need.",
        )


def _on_straggler(phase: PhaseFields, concurrent_s: float) -> Iterator[Advice]:
    busiest_s, bound_s = phase["busiest_s"], phase["bound_s"]
    best_s = max(bound_s, phase["work_s"] / max(1, phase["workers"]) + concurrent_s)
    is_late = busiest_s > max(_UNEVEN * best_s, best_s + _UNEXPLAINED_S)
    if not is_late or not _is_meant_to_be_even(phase) or phase["name"] in ("sample", "rehearse"):
        return
    if phase["name"] == "merge":
        remedy = "One worker puts a divided key together, so keep its slices' results small."
    elif phase["name"] == "merge runs":
        remedy = "A shuffle with few runs needs no merge, so raise `memory` or `split_size`."
    elif phase["name"] == "unpack":
        remedy = "One worker unpacks a compressed file, so store the input as several."
    elif phase["may_steal"]:
        remedy = "Its work could not be cut. Look for one costly record, call or compressed file."
    elif phase["may_cut"]:
        remedy = 'Idle workers take work from busy ones only under `partitioner="auto"`.'
    else:
        remedy = "Its tasks are never cut, so only more and smaller ones would even it out."
    yield Advice(
        busiest_s - best_s,
        f"One worker held the {phase['name']} phase up for {duration(busiest_s - best_s)}: it "
        f"worked for {duration(busiest_s)}, and the lower bound is {duration(bound_s)}."
        + _meanwhile(concurrent_s),
        remedy,
    )


def _on_sharing(phases: list[PhaseFields]) -> Iterator[Advice]:
    """Overlapping phases each record the same wait, so it must not be summed over them."""
    delay_s = critical_path_s(phases, lambda phase: phase["denied_s"] / max(1, phase["workers"]))
    yield Advice(
        delay_s,
        f"The job waited about {duration(delay_s)} for workers that other jobs had.",
        "It would end sooner with more workers, or on an engine of its own.",
    )


def _on_retries(job: JobFields) -> Iterator[Advice]:
    if not job["retries"]:
        return
    phases, events = job.get("phases", ()), job["timeline"]["events"] if "timeline" in job else ()
    finding = f"Work ran again {counted(job['retries'], 'time')}"
    if lost_s := sum(phase["lost_s"] for phase in phases):
        finding += f", and the attempts that failed had run for {duration(lost_s)}"
    causes = [event["cause"] for event in events if event["cause"]]
    yield Advice(
        sum(phase["lost_s"] / max(1, phase["workers"]) for phase in phases),
        f"{finding}." + (f" The first cause: {causes[0].rstrip('.')}." if causes else ""),
        "The output is complete, but your functions' side effects may have happened twice.",
    )
