"""Times a peer on a function that sleeps for its rows: INPUT OUTPUT WORKERS SECONDS_A_ROW"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

SOURCE, OUTPUT = sys.argv[1:3]
WORKERS, ROW_S = int(sys.argv[3]), float(sys.argv[4])
# Enough that few other users wait behind the hot one.
PARTITIONS = 4 * WORKERS


def note_seconds(job: Callable[[float, str], None]) -> None:
    """A first run, which does not sleep, takes the start-up."""
    job(0, f"{OUTPUT}-warm-up")
    started_s = time.perf_counter()
    job(ROW_S, OUTPUT)
    # In a file, since Ray prints too.
    Path(f"{OUTPUT}-seconds").write_text(str(time.perf_counter() - started_s))
