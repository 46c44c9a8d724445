"""The shape of `_report.json`, which `Report.to_dict` explains field by field.

Only `loading` imports this at run time, so that no job waits for msgspec. A field is `NotRequired`
if some stored reports lack it, or if nothing that shows a report reads it. Loading drops a field
that is not declared here.
"""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

# The limits refuse NaN too, and keep the page's arithmetic from overflowing.
Real = Annotated[float, Meta(gt=-1e30, lt=1e30)]
Count = Annotated[int, Meta(ge=0, lt=2**63 - 1)]
PositiveCount = Annotated[int, Meta(ge=1, lt=2**63 - 1)]


class KeyFields(TypedDict):
    key: str
    rank: NotRequired[Count | None]  # only if `key` is a mark that stands for the key


class HotKeyFields(KeyFields):
    records: Count
    share: Real


class SlowKeyFields(KeyFields):
    records: Count
    seconds: Real
    calls: NotRequired[str]


class WholeKeyFields(KeyFields):
    seconds: Real
    worker: Count


class LoadFields(TypedDict):
    id: Count
    records: Count
    bytes: Count
    reduce_s: Real
    speed: NotRequired[float]


class StepFields(TypedDict):
    operation: str
    partitioner: str
    records: Count
    runs: NotRequired[Count]
    reducers: NotRequired[Count]
    sample_s: Real
    map_s: Real
    reduce_s: Real
    overlap_s: NotRequired[Real]
    shuffle_s: Real
    local_bytes: Annotated[int, Meta(gt=-(2**63), lt=2**63 - 1)]  # a difference of two counts
    remote_bytes: Count
    hot_keys: list[HotKeyFields]
    divided_keys: Count
    held_up_by: SlowKeyFields | None
    workers: Annotated[list[LoadFields], Meta(min_length=1)]


class PhaseFields(TypedDict):
    name: str
    steps: list[PositiveCount]
    start_s: Real
    end_s: Real
    workers: Count
    work_s: Real
    busiest_s: Real
    whole_key: WholeKeyFields | None
    bound_s: Real
    lost_s: Real
    others_s: Real
    denied_s: Real
    may_cut: bool
    may_steal: bool
    is_void: bool


class RowFields(TypedDict):
    worker: Count
    workers: PositiveCount
    busy_s: Real


class BarFields(TypedDict):
    worker: Count
    phase: Count
    start_s: Real
    end_s: Real
    busy_s: Real
    began: str
    ended: str
    from_worker: Count | None
    merged: Count


class EventFields(TypedDict):
    kind: str
    at_s: Real
    worker: Count | None
    cause: str | None
    merged: Count


class TimelineFields(TypedDict):
    grain_s: Real
    workers_per_row: PositiveCount
    rows: list[RowFields]
    bars: list[BarFields]
    events: list[EventFields]


class WorkerFields(TypedDict):
    id: Count
    peak_memory: Count


class SkippedFields(TypedDict):
    folders: Count
    files: Count
    row_groups: Count
    files_read: Count
    row_groups_read: Count


class ReadFields(TypedDict):
    operation: str
    skipped: SkippedFields


class JobFields(TypedDict):
    version: int
    name: str | None
    seconds: Real
    records: Count
    retries: Count
    steals: Count
    backups: Count
    checkpoints: Count
    preemptions: Count
    rejected: NotRequired[Count]
    counters: dict[str, int | float]
    reads: NotRequired[list[ReadFields]]
    steps: list[StepFields]
    workers: NotRequired[list[WorkerFields]]
    phases: NotRequired[list[PhaseFields]]
    timeline: NotRequired[TimelineFields]
