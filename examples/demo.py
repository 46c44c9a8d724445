"""One pandas function over clicks that are mostly a bot's: first whole, then divided.

Usage: python demo.py [FOLDER] [CLICKS]

The function really computes, so the gain grows with your cores. FOLDER gets the reports' pages.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import unskew

CLICKS = 200_000
BOT_SHARE = 0.9


def deviation(pauses):
    return np.median(np.abs(pauses - np.median(pauses)))


def features(clicks):
    """People click irregularly and bots do not, so measure how the last 20 pauses vary."""
    pauses = clicks["ts"].diff()
    return clicks.assign(jitter=pauses.rolling(20).apply(deviation, raw=True))


def make_clicks(count):
    chance = np.random.default_rng(0)
    people = np.char.add("user-", chance.integers(200, size=count).astype(str))
    users = np.where(chance.random(count) < BOT_SHARE, "bot", people)
    return pd.DataFrame({"user": users, "ts": chance.integers(1, 20, count).cumsum()})


def run(job, name, pages):
    """Writes the page of the job's report, and returns its seconds, its workers and its rows."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        report = job.write_parquet(f"{folder}/out", name=name).report
        seconds = time.perf_counter() - start
        rows = pd.read_parquet(f"{folder}/out")
    (pages / f"{name}.html").write_text(report.to_html(), encoding="utf-8")
    return seconds, report.to_dict()["phases"][-1]["workers"], rows


def main(folder="demo", count=CLICKS):
    (pages := Path(folder)).mkdir(parents=True, exist_ok=True)
    clicks = unskew.from_arrow(make_clicks(int(count)))
    print(f"One bot made {BOT_SHARE:.0%} of {int(count):,} clicks. The function is in {__file__}.")

    # Neither time should include the start of the workers, or their imports.
    run(clicks.limit(100).map_groups("user", features, format="pandas"), "whole", pages)

    print('\nclicks.map_groups("user", features, order_by="ts", format="pandas")')
    job = clicks.map_groups("user", features, order_by="ts", format="pandas")
    whole_s, workers, whole = run(job, "whole", pages)
    print(f"  {whole_s:.1f} s, with all the bot's rows on one worker of {workers}")

    print('\nclicks.map_groups("user", features, order_by="ts", format="pandas", lookback=20)')
    job = clicks.map_groups("user", features, order_by="ts", format="pandas", lookback=20)
    divided_s, _, divided = run(job, "divided", pages)
    print(
        f"  {divided_s:.1f} s, with the bot's rows shared: {whole_s / divided_s:.1f} times as fast"
    )

    pd.testing.assert_frame_equal(whole, divided, check_exact=True)
    print(f"\nThe answers agree in all {len(whole):,} rows.")
    print(f"Open {pages / 'whole.html'} and {pages / 'divided.html'} to see where the time went.")


if __name__ == "__main__":
    main(*sys.argv[1:])
