"""Functions as a user of pandas has them, for pandas itself and for unskew."""

import numpy as np
import pandas as pd


def summary(clicks: pd.DataFrame) -> pd.Series:
    gaps = clicks["ts"].sort_values().diff()
    return pd.Series({"visits": 1 + (gaps > 1800).sum(), "mean": clicks["value"].mean()})


def features(clicks: pd.DataFrame) -> pd.DataFrame:
    """Its rows must come in the order of `ts` and then of `value`, which settles ties."""
    value = clicks["value"]
    return clicks.assign(
        previous=value.shift(), recent=value.rolling(7, min_periods=1).mean(), total=value.cumsum()
    )


def deviation(pauses: np.ndarray) -> float:
    return np.median(np.abs(pauses - np.median(pauses)))


def jitter(clicks: pd.DataFrame) -> pd.DataFrame:
    """The demo's function. Its rows must come in the order of `ts`, and each needs 20 before it."""
    pauses = clicks["ts"].diff()
    return clicks.assign(jitter=pauses.rolling(20).apply(deviation, raw=True).fillna(-1))
