"""What `unskew explain` finds, as the plain data that `--json` prints."""

import math
from datetime import date, time
from typing import Any

from unskew.errors import InputError
from unskew.explain.estimates import Floats, KeyShare, ShareEstimate
from unskew.explain.forecast import LoadForecast
from unskew.explain.inputs import OpenedInput
from unskew.explain.sampling import BlockSample
from unskew.explain.verdicts import notes_on, verdict_and_advice
from unskew.operators.shuffle_operator import ShuffleOperator

VERSION = 1
_DIGITS = 6


def findings(opened: OpenedInput, sample: BlockSample, workers: int, top: int) -> dict[str, Any]:
    estimate = ShareEstimate(sample.blocks(), sample.is_exact)
    if not estimate.records and not sample.is_exact:
        raise InputError("no record starts in any sampled block; raise --sample, or use --exact")
    hottest = estimate.hottest(top)
    hot_keys = [_hot_key(opened.decode(key), share) for key, share in hottest]
    top_share = hottest[0][1].share if hottest else 0
    found: dict[str, Any] = {
        "version": VERSION,
        "format": opened.format,
        "files": len(opened.files),
        "bytes": sum(file.size for file in opened.files),
        "key": opened.key,
        "exact": sample.is_exact,
        "records": round(estimate.records),
        "sampled_records": round(estimate.seen.sum()),
        "sampled_blocks": estimate.blocks,
        "keys_seen": len(estimate.keys),
        # The sample takes one block from each interval of the input. A run of one key must be two
        # intervals long to be sure of covering a block.
        "resolution": round(min(1.0, 2 * estimate.block_share), _DIGITS),
        "hot_keys": hot_keys,
        "nulls": _share(estimate.nulls()),
        "workers": workers,
        "bound": round(max(1.0, top_share * workers), _DIGITS),
        "balance": _balance(estimate, workers) if estimate.records else {},
    }
    return (
        found
        | verdict_and_advice(found, estimate.keyless_share)
        | {"notes": notes_on(found, sample)}
    )


def _balance(estimate: ShareEstimate, workers: int) -> dict[str, Any]:
    forecast = LoadForecast(estimate, workers)
    loads_with_whole_keys = {
        "hash": forecast.under_hash(),
        "range": forecast.under_range(),
        "bdcp": forecast.under_bdcp(),
        "auto": forecast.under_auto(),
    }
    balance = {
        name: {"whole": _busiest(loads), "split": _busiest(loads), "splits_keys": False}
        for name, loads in loads_with_whole_keys.items()
    }
    split = min(
        _busiest(forecast.under_auto_with_splitting()), _busiest(loads_with_whole_keys["auto"])
    )
    balance["auto"] |= {"split": split, "splits_keys": True}
    return balance


def _busiest(loads: Floats) -> float:
    """The largest load, as a multiple of the mean."""
    return round(float(loads.max() / loads.mean()), _DIGITS)


def _share(share: KeyShare) -> dict[str, Any]:
    return {"records": round(share.records), "share": share.share, "error": share.error}


def _hot_key(key: Any, share: KeyShare) -> dict[str, Any]:
    values = key if isinstance(key, tuple) else (key,)
    return {
        "key": ShuffleOperator().label(key),
        "values": list(map(_json_value, values)),
        **_share(share),
    }


def _json_value(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, bytes):
        return value.replace(b"\\", b"\\\\").decode("utf-8", "backslashreplace")
    return value.isoformat() if isinstance(value, date | time) else str(value)
