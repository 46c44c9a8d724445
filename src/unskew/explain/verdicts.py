"""Turns the figures into a verdict, advice and notes, in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

from unskew.explain.sampling import DEFAULT_SAMPLE_SIZE, BlockSample
from unskew.reporting.wording import counted, shortened

FindingsJson = Mapping[str, Any]
# Skew is not worth acting on while the busiest worker has less than this multiple of the average.
_UNEVEN = 1.2
_NOTABLE_NULLS = 0.01
_LONG_SCAN_BYTES = 32 * DEFAULT_SAMPLE_SIZE
_MOST_KEYLESS_SHARE = 0.5


def verdict_and_advice(found: FindingsJson, keyless_share: float) -> dict[str, Any]:
    verdict, summary = _verdict(found)
    advice = [] if verdict == "empty" else list(_advice(found, verdict))
    if keyless_share > _MOST_KEYLESS_SHARE:
        summary = f"{_keyless_warning(**found['key'])} {summary}"
        remedy = "For another key, see --separator, --field, --words and --format."
        advice = [remedy] if verdict == "even" else [remedy, *advice]
    return {"verdict": verdict, "summary": summary, "advice": advice}


def _keyless_warning(field: int, separator: str) -> str:
    if field == 1:
        return f"Most lines have no {separator!r}, so the whole line is their key."
    return f"Most lines have no field {field} when split at {separator!r}, so their key is ''."


def _verdict(found: FindingsJson) -> tuple[str, str]:
    if not found["records"]:
        return "empty", "The input has no records."
    workers, balance = found["workers"], found["balance"]
    on = f"on {counted(workers, 'worker')}"
    top = found["hot_keys"][0] if found["hot_keys"] else {"share": 0, "error": 0}
    whole, hashed = balance["auto"]["whole"], balance["hash"]["whole"]
    if whole - top["error"] * workers >= _UNEVEN:
        cause = "the heavy keys are too few to share out evenly"
        if found["hot_keys"] and found["bound"] >= _UNEVEN:
            cause = f"the key {shown_key(top)} has {percent(top['share'])} of the records"
        return "skewed", (
            f"Skewed {on}: {cause}. With keys kept whole, the busiest worker gets {whole:.1f} "
            "times the average."
        )
    largest = min(1, max(top["share"] + top["error"], found["resolution"]))
    if max(whole, largest * workers) >= _UNEVEN:
        return "unsure", (
            f"Too close to call {on}: one key may have up to {percent(largest)} of the records, "
            f"and a worker's share is {percent(1 / workers)}."
        )
    if hashed >= _UNEVEN:
        return "uneven", (
            f"Mildly skewed {on}: no key is much over a worker's share, but hashing would give "
            f"the busiest worker {hashed:.1f} times the average."
        )
    return "even", f"Not skewed {on}: the keys can be shared out evenly."


def _advice(found: FindingsJson, verdict: str) -> Iterator[str]:
    auto, nulls = found["balance"]["auto"], found["nulls"]
    if verdict == "skewed" and auto["whole"] >= _UNEVEN * auto["split"]:
        is_text = found["format"] == "text"
        step = "reduce_groups a `merge`" if is_text else "map_groups a `merge`, `lookback` or `gap`"
        yield (
            f"Give {step}, and keep the default partitioner, auto. It then divides hot "
            f"keys, and the reduce phase can be up to {auto['whole'] / auto['split']:.1f} times "
            "as fast."
        )
        yield "Sorts, joins, reduce_by_key, aggregate and distinct need no `merge` for that."
    elif verdict == "skewed":
        yield "There are too few records for so many workers, so dividing would gain little."
    elif verdict == "unsure":
        yield "Raise --sample, or use --exact. A `merge` makes the job safe either way."
    elif verdict == "uneven":
        yield "Keep the default partitioner, auto, which evens this out with no `merge`."
    else:
        yield "Nothing needs doing."
    top = found["hot_keys"][0] if found["hot_keys"] else None
    if top is not None and top["share"] > 2 * top["error"] and top["records"] > 1:
        yield (
            f"Unless it is divided, {shown_key(top)} keeps any number of workers from reducing "
            f"more than {1 / top['share']:,.1f} times as fast as one."
        )
    if nulls["share"] >= _NOTABLE_NULLS:
        yield (
            f"{percent(nulls['share'])} of the records have a null in the key. Nulls are grouped "
            "like any value, and match nothing in a join; filter them out if they mean 'unknown'."
        )


def notes_on(found: FindingsJson, sample: BlockSample) -> list[str]:
    """Says what limits the accuracy of the figures."""
    notes = []
    if not found["exact"]:
        notes.append(
            "Errors hold 95 times in 100. A key whose records lie together may be missing if it "
            f"has under {percent(found['resolution'])} of them."
        )
    if (note := scan_note(found["format"], sample)) is not None:
        notes.append(note)
    if sample.scanned_count < sample.unseekable_count and found["format"] != "parquet":
        notes.append(
            "Those files are drawn by their compressed sizes. One that is mostly a single key "
            "is small, so it may be missed whatever its share; --exact reads them all."
        )
    return notes


def scan_note(format: str, sample: BlockSample) -> str | None:
    """Says why the sample has to scan some of the input, or returns None if it scans none."""
    if sample.is_exact or not sample.unseekable_count:
        return None
    is_all = sample.scanned_count == sample.unseekable_count
    if format == "parquet":
        extent = "every row group" if is_all else "row groups drawn from all of the input"
        return (
            f"Parquet can be read only from the start of a row group, so the key is decoded in "
            f"{extent}: about {size_text(sample.scanned_bytes)}."
        )
    extent = f"{sample.scanned_count:,} of the {sample.unseekable_count:,} such files are"
    if is_all:
        extent = (
            "it is"
            if sample.unseekable_count == 1
            else f"all {sample.unseekable_count:,} such files are"
        )
    return (
        f"A file that is compressed, or in an encoding such as UTF-16, has no random access, "
        f"so {extent} read to the end. That takes time in proportion to the size."
    )


def has_long_scan(sample: BlockSample) -> bool:
    return sample.scanned_bytes > _LONG_SCAN_BYTES


def shown_key(hot: FindingsJson) -> str:
    texts = ["null" if value is None else repr(value) for value in hot["values"]]
    return shortened(texts[0] if len(texts) == 1 else f"({', '.join(texts)})")


def percent(share: float) -> str:
    return "<0.01%" if 0 < share < 0.00005 else f"{share:.2%}"


def size_text(size: float) -> str:
    for unit, power in ("TB", 40), ("GB", 30), ("MB", 20), ("KB", 10):
        if size >= 1 << power:
            return f"{size / (1 << power):,.1f} {unit}"
    return counted(int(size), "byte")
