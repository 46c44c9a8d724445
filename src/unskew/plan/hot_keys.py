"""Whether a shuffle may divide a hot key. The partitioner and `explain()` both ask here."""

from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.plan.options import JobOptions


def division_remedies(spec: ShuffleSpec, options: JobOptions, is_limited: bool) -> list[str]:
    """What would have to change for it to. If there is nothing, it may."""
    remedies = [] if spec.is_divisible else [spec.hot_keys.remedy]
    if options.partitioner != "auto":
        remedies.append(f"use partitioner='auto' in place of {_partitioner_text(options)}")
    if is_limited and spec.needs_stitch:
        remedies.append("put cache() before the limit that follows")
    return remedies


def can_run(spec: ShuffleSpec, options: JobOptions) -> bool:
    """The other partitioners would scatter a sort's keys."""
    return not spec.is_sort or options.partitioner in ("auto", "range")


def hot_key_remark(spec: ShuffleSpec, options: JobOptions, is_limited: bool) -> str:
    if not can_run(spec, options):
        return f"A sort cannot run under {_partitioner_text(options)}; use 'auto' or 'range'."
    if spec.hot_keys.are_folded:
        return "A hot key is divided: each map task reduces its own share of it first."
    if remedies := division_remedies(spec, options, is_limited):
        relief = ", though `combine` shrinks it first" if spec.hot_keys.are_combined else ""
        advice = ", and ".join(remedies) if all(remedies) else ""  # or nothing would allow it
        return f"A hot key cannot be divided{relief}." + (advice and f" To allow it, {advice}.")
    by_steals = ", by steals only" if options.resume else ""
    return f"A hot key can be divided{by_steals}: {spec.hot_keys.how_divided}."


def _partitioner_text(options: JobOptions) -> str:
    partitioner = options.partitioner
    return "a partition function" if callable(partitioner) else f"partitioner={partitioner!r}"
