"""Runs a job that one key holds up, and writes the page of its report.

Usage: python report_page.py PAGE.html

Each record waits a moment, as on a call to a service, so eight workers need no eight cores.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import unskew

NAMES = ["video", "shop", "news", "mail", "maps", "wiki", *(f"site-{n}" for n in range(400))]
SITES = [f"{name}.example" for name in NAMES]
WEIGHTS = [rank**-1.35 for rank in range(1, len(SITES) + 1)]


def look_up(visit):
    number, site = visit
    time.sleep(0.008 if 1000 < number < 1700 else 0.001)  # some are slow, and get stolen
    return site, number


def score(site, visits):
    yield site, sum(time.sleep(0.001) or 1 for _ in visits)


visits = unskew.from_items(enumerate(random.Random(1).choices(SITES, WEIGHTS, k=6000)))
with unskew.Engine(workers=8), tempfile.TemporaryDirectory() as folder:
    unskew.from_items(range(64)).collect(split_size=1)  # waits for the workers to start
    scores = visits.map(look_up).reduce_groups(score)
    run = scores.write_text(f"{folder}/out", name="scores per site")
Path(sys.argv[1]).write_text(run.report.to_html(), encoding="utf-8")
