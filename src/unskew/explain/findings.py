"""What `unskew explain` finds, as the plain data that `--json` prints."""

import math
from datetime import date, time
from typing import Any

from unskew.errors import InputError
from unskew.explain.estimates import Estimate, Floats, Share
from unskew.explain.forecast import Forecast
from unskew.explain.opening import Input
from unskew.explain.sampling import Sample
from unskew.explain.verdicts import judged, notes_on
from unskew.operators.shuffle_operator import ShuffleOperator

VERSION = 1
_DIGITS = 6


def findings(opened: Input, sample: Sample, workers: int, top: int) -> dict[str, Any]:
    estimate = Estimate(sample.blocks(), sample.is_exact)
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
        # A run of one key must be as long as two stretches to be sure to cover one.
        "resolution": round(min(1.0, 2 * estimate.block_share), _DIGITS),
        "hot_keys": hot_keys,
        "nulls": _share(estimate.nulls()),
        "workers": workers,
        "bound": round(max(1.0, top_share * workers), _DIGITS),
        "balance": _balance(estimate, workers) if estimate.records else {},
    }
    return found | judged(found, estimate.misfit_share) | {"notes": notes_on(found, sample)}


def _balance(estimate: Estimate, workers: int) -> dict[str, Any]:
    forecast = Forecast(estimate, workers)
    whole = {
        "hash": forecast.under_hash(),
        "range": forecast.under_range(),
        "bdcp": forecast.under_bdcp(),
        "auto": forecast.under_auto(),
    }
    balance = {
        name: {"whole": _busiest(loads), "split": _busiest(loads), "splits_keys": False}
        for name, loads in whole.items()
    }
    split = min(_busiest(forecast.under_auto_with_splitting()), _busiest(whole["auto"]))
    balance["auto"] |= {"split": split, "splits_keys": True}
    return balance


def _busiest(loads: Floats) -> float:
    return round(float(loads.max() / loads.mean()), _DIGITS)


def _share(share: Share) -> dict[str, Any]:
    return {"records": round(share.records), "share": share.share, "error": share.error}


def _hot_key(key: Any, share: Share) -> dict[str, Any]:
    values = key if isinstance(key, tuple) else (key,)
    return {
        "key": ShuffleOperator().label(key),
        "values": list(map(_plain, values)),
        **_share(share),
    }


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, bytes):
        return value.replace(b"\\", b"\\\\").decode("utf-8", "backslashreplace")
    return value.isoformat() if isinstance(value, date | time) else str(value)
