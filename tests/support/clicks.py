"""A lopsided table, for the operations that divide a hot key."""

import numpy as np
import pandas as pd

# Keys whole or divided as it happens, certainly divided, and never divided.
PLACEMENTS = [{}, {"reducers": 9, "split_size": "64KB"}, {"partitioner": "hash"}]


def clicks(rows=30_000, seed=0):
    """One user has most rows. Times have ties and pauses, and `x` has nulls."""
    chance = np.random.default_rng(seed)
    seconds = chance.choice([0, 1, 7, 4000], rows, p=[0.2, 0.5, 0.29, 0.01]).cumsum()
    frame = pd.DataFrame(
        {
            "user": chance.choice(["bot", "busy", "a", "b"], rows, p=[0.7, 0.2, 0.09, 0.01]),
            "ts": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"),
            "x": np.where(chance.random(rows) < 0.02, np.nan, chance.normal(size=rows)),
        }
    )
    frame = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    return frame.assign(n=range(rows))
