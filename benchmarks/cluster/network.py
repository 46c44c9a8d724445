"""What locality and measured bandwidth gain, between hosts whose links are the limit.

Sort reads from an S3 server and writes to it, so each record crosses a node's link at least twice.
The server's own link has no limit, as a real store has many machines.

Each node is a network namespace, which needs root and iproute2. In one case the links' rates are
kept from the planner and the scheduler. In another, each node also keeps an equal share, with no
steals, checkpoints or backups.
"""

import hashlib
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest import mock

import unskew
from benchmarks.cluster.bed import NODES, Bed
from benchmarks.cluster.partitioners import regional_records
from benchmarks.inputs import MB, records
from benchmarks.processes import Failure
from benchmarks.tables import Target, print_table
from benchmarks.testbed.jobs import SORT
from tests.support.network import why_no_network
from tests.support.network_cluster import Driver, NetworkCluster, network_cluster

_SIZE = 96 * MB
_BYTES_PER_S, _SLOWNESS = 8 * MB, 10
# Too little for a link to be measured.
_WARM_UP_SIZE = 64 << 10
_EQUAL, _COUNTED = "no slow link", "links counted"
_IGNORED, _FIXED = "links ignored", "equal shares"


class _Trial(NamedTuple):
    seconds: float
    shuffled: int  # the bytes of its spans that were on other nodes
    traffic: list[int]  # the bytes that each node received and sent


def _digest(lines: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(lines)).digest()


def _sort(driver: Driver, source: str, partitioner: str) -> tuple[float, int, str]:
    job = SORT.build(unskew.read_text(driver.bucket.uri(source)), partitioner)
    output, started_s = os.urandom(4).hex(), time.monotonic()
    run = job.write_text(driver.bucket.uri(output), partitioner=partitioner)
    seconds = time.monotonic() - started_s
    return seconds, run.report.to_dict()["steps"][0]["remote_bytes"], output


def _take_output(driver: Driver, output: str, is_ordered: bool) -> bytes:
    lines = driver.bucket.output(output).splitlines(keepends=True)
    driver.bucket.files.delete_dir(driver.bucket.path(output))
    return _digest(lines if is_ordered else sorted(lines))


def _ignore_links(driver: Driver) -> None:
    """The planner and the scheduler of this engine never learn the rate of a link.

    It still has locality, steals, checkpoints, compression, and spans sized by the maps' paces.
    """
    from unskew.backends.ray.files import ClusterFiles
    from unskew.driver.files import ClusterView
    from unskew.scheduling.topology import Topology

    view_of = ClusterFiles.cluster_view
    for patch in (
        mock.patch.object(Topology, "measure", lambda *_: None),
        mock.patch.object(
            ClusterFiles, "cluster_view", lambda files: ClusterView(view_of(files).nodes, {})
        ),
    ):
        driver.cleanup.enter_context(patch)


def _share_equally(driver: Driver) -> None:
    """Each node gets an equal split and an equal span, and keeps them however slow it proves."""
    for name, answer in {
        "scheduling.stragglers.victims": [],
        "scheduling.stragglers.early_steals": [],
        "scheduling.stragglers.is_due_a_checkpoint": False,
        "scheduling.stragglers.late_attempt": None,
        "driver.partitioners.auto.distinct_speeds": [1],
    }.items():
        patch = mock.patch(f"unskew.{name}", lambda *_, answer=answer: answer)
        driver.cleanup.enter_context(patch)


def _sorter(cluster: NetworkCluster, path: Path, size: int = -1) -> Callable[[str], _Trial]:
    """Uploads the start of a file. The function sorts that under a partitioner, and checks it."""
    with path.open("rb") as file:
        lines, name = file.readlines(size), os.urandom(4).hex()
    content = b"".join(lines)
    cluster.on_driver(lambda driver: driver.bucket.put(name, content))
    answers = {
        True: _digest(sorted(lines, key=lambda line: line.partition(b"\t")[0])),
        False: _digest(sorted(lines)),
    }

    def traffic() -> list[int]:
        return [sum(cluster.network.traffic(node)) for node in cluster.nodes]

    def sort(partitioner: str) -> _Trial:
        before = traffic()
        seconds, shuffled, output = cluster.on_driver(_sort, name, partitioner)
        carried = [now - earlier for now, earlier in zip(traffic(), before, strict=True)]
        is_ordered = partitioner == "auto"
        if cluster.on_driver(_take_output, output, is_ordered) != answers[is_ordered]:
            raise Failure(f"the output of Sort under {partitioner} is wrong")
        return _Trial(seconds, shuffled, carried)

    return sort


def _time_cells(trials: list[_Trial]) -> list[str]:
    seconds = sorted(trial.seconds for trial in trials)
    return [f"{median(seconds):.1f}", f"{seconds[0]:.1f} to {seconds[-1]:.1f}"]


def _locality(bed: Bed, cluster: NetworkCluster, warm_up: Callable[[str], _Trial]) -> None:
    trials = defaultdict(list)
    cluster.start_engine()
    warm_up("bdcp")
    for seed in range(bed.repeats):
        sort = _sorter(cluster, regional_records(bed.data, int(_SIZE * bed.scale), seed))
        for partitioner in "bdcp", "hash":
            trials[partitioner].append(sort(partitioner))
    rows = [
        [
            name,
            *_time_cells(some),
            f"{median(trial.shuffled for trial in some) / MB:.1f}",
            f"{median(sum(trial.traffic) for trial in some) / MB:.0f}",
        ]
        for name, some in trials.items()
    ]
    header = ["", "seconds", "range", "remote MB", "MB on all links"]
    print_table("locality: equal links, and most of each key from one node", header, rows)


def _slow_link(
    bed: Bed, cluster: NetworkCluster, warm_up: Callable[[str], _Trial], source: Path
) -> list[Target]:
    """Each repeat has another slow node, since the order of the nodes decides ties."""
    sort, trials = _sorter(cluster, source), defaultdict(list)
    for repeat in range(bed.repeats):
        slow = repeat % NODES
        for case in _EQUAL, _COUNTED, _IGNORED, _FIXED:
            cluster.start_engine()
            if case in (_IGNORED, _FIXED):
                cluster.on_driver(_ignore_links)
            if case == _FIXED:
                cluster.on_driver(_share_equally)
            warm_up("auto")
            if case != _EQUAL:
                cluster.network.limit(cluster.nodes[slow], _BYTES_PER_S / _SLOWNESS)
            # Only an engine that counts the links learns from its first job.
            for job in ("first", "second") if case == _COUNTED else ("",):
                trial = sort("auto")
                print(f"{case}, {job or 'first'} job: {trial.seconds:.1f} s", file=sys.stderr)
                trials[case, job].append((trial, trial.traffic[slow] / sum(trial.traffic)))
            cluster.network.limit(cluster.nodes[slow], _BYTES_PER_S)
    rows, seconds = [], {}
    for key in trials:
        some, shares = zip(*trials[key], strict=True)
        seconds[key] = median(trial.seconds for trial in some)
        rows.append([*key, *_time_cells(list(some)), f"{median(shares):.0%}"])
    header = ["", "the engine's job", "seconds", "range", "that link's share of the traffic"]
    print_table(f"one link {_SLOWNESS} times slower", header, rows, text_columns=2)
    return [
        Target(
            f"slow link, {job} job",
            f"times faster than with {baseline}",
            seconds[baseline, ""] / seconds[_COUNTED, job],
            at_least=2,
        )
        for baseline in (_IGNORED, _FIXED)
        for job in ("first", "second")
    ]


def run(bed: Bed) -> list[Target]:
    if reason := why_no_network():
        print(f"\nnetwork: skipped, since {reason}")
        return []
    source = (chosen := records(_SIZE).times(bed.scale)).prepare(bed.data)
    print(f"\nnetwork: Sort of {chosen}, on links of {_BYTES_PER_S / MB:g} MB/s", flush=True)
    with network_cluster(NODES) as cluster:
        for node in cluster.nodes:
            cluster.network.limit(node, _BYTES_PER_S)
        warm_up = _sorter(cluster, source, _WARM_UP_SIZE)
        _locality(bed, cluster, warm_up)
        return _slow_link(bed, cluster, warm_up, source)
