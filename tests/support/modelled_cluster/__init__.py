"""The real driver, with nodes that are only modelled: they take its orders and run nothing.

It replaces the clock and Ray's calls for its whole process, so it runs in one of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
from typing import NamedTuple

from tests.support.paths import ROOT
from tests.support.programs import RAY
from tests.support.ray_cluster import ENVIRONMENT

WORKERS = 8  # of a node
WORKER_MEMORY = 2 << 30
LINK_BYTES_PER_S = 1.25e9
LINE_SIZE = 100


class Costs(NamedTuple):
    # The bytes of input that one worker gets through in a second.
    map_rate: float
    merge_rate: float
    reduce_rate: float
    slice_s: float  # to find and open a span's part of one run
    run_lines: int  # of a full sort buffer
    run_growth: float  # a run's size over that of its input
    # What Ray takes of the driver's processor for a call, and for each byte sent or received.
    call_s: float
    byte_s: float


def modelled_job(nodes, input_per_node, costs):
    """Shuffles all the input, checks that nothing was left out, and returns what it measured."""
    RAY.require()
    with tempfile.TemporaryDirectory() as folder:
        arguments = json.dumps([folder, nodes, input_per_node, costs])
        # Ray is imported but never started.
        environment = {**os.environ, **ENVIRONMENT, "HOME": folder}
        command = [sys.executable, "-m", f"{__name__}.job", arguments]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
