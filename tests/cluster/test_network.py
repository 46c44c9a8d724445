"""Jobs between real addresses, with a link cut in each phase. The output must not show it."""

import os
import random
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest

import unskew
from tests.support.network import why_no_network
from tests.support.network_cluster import network_cluster
from tests.support.processes import wait_until
from unskew.storage.object_output import ObjectOutput

pytestmark = [pytest.mark.stress, pytest.mark.timeout(400)]

LINES, KEYS, TIMEOUT_S = 6000, 600, 4
WAYS = ["one way", "both ways"]
PHASES = ["map", "merge", "fetch", "reduce", "stitch"]
# Each host has its own.
CLOSED, WAITING = "/tmp/home/closed-", "/tmp/home/waiting"


def input_lines():
    """Half have one key, which is divided. Their text does not shrink on the way."""
    chance = random.Random(0)
    keys = (0 if number % 2 else chance.randrange(KEYS) for number in range(LINES))
    return [f"{key:03} {chance.randbytes(250).hex()}" for key in keys]


def sequential_output():
    """It shows the order in which each key's values came."""
    groups = defaultdict(str)
    for line in input_lines():
        groups[line[:3]] += line[4:44]
    return "".join(f"{line}\n" for line in sorted(f"{v} {k}" for k, v in groups.items())).encode()


def gate(phase):
    if os.path.exists(CLOSED + phase):
        Path(WAITING).touch()
        wait_until(lambda: not os.path.exists(CLOSED + phase), timeout_s=120)


def gate_merges():
    """No function of the user's runs in a merge, so this stops one when its run is written."""
    from unskew.shuffle.run_writer import summary_of
    from unskew.worker import run_merging

    run_merging.summary_of = lambda *arguments: gate("merge") or summary_of(*arguments)


def pair(line):
    if os.path.exists(CLOSED + "merge"):
        gate_merges()
    gate("map")
    time.sleep(0.0002)
    return line[:3], line[4:]


def joined(key, texts):
    gate("reduce")
    yield key, "".join(text[:40] for text in texts)


def stitched(key, parts):
    gate("stitch")
    yield key, "".join(parts)


def start_job(driver, options=()):
    """It has a second shuffle, so that every link is needed after any phase of the first."""
    driver.output = os.urandom(4).hex()
    groups = unskew.read_text(driver.bucket.uri("in")).map(pair)
    lines = groups.reduce_groups(joined, merge=stitched).map(lambda pair: f"{pair[1]} {pair[0]}")
    output = driver.bucket.uri(driver.output)
    driver.run = lines.sort().write_text(output, wait=False, **dict(options))


def finish_job(driver):
    report = driver.run.report.to_dict()
    parts = sorted(driver.bucket.parts(driver.output))
    return b"".join(driver.bucket.get(f"{driver.output}/{part}") for part in parts), report


def phases_of(driver):
    return [phase.name for phase in driver.run._job.progress().phases]


def lost_hosts(driver):
    return [client.hostname for client in driver.clients() if client.is_lost]


def gate_publishing(driver):
    def prepare(*arguments):
        gate("publish")
        prepare_at_once(*arguments)

    prepare_at_once = ObjectOutput.prepare
    driver.cleanup.enter_context(mock.patch.object(ObjectOutput, "prepare", prepare))


@pytest.fixture(scope="module")
def started():
    if reason := why_no_network():
        pytest.skip(reason)
    with network_cluster() as cluster:
        content = "\n".join(input_lines()).encode()
        cluster.on_driver(lambda driver: driver.bucket.put("in", content))
        yield cluster


@pytest.fixture
def cluster(started):
    """With a new engine, which holds nothing against any machine."""
    started.start_engine(heartbeat_timeout_s=TIMEOUT_S)
    yield started
    started.network.mend()
    for node in started.nodes:
        started.network.limit(node, None)


def cut_between(net, ends, ways):
    net.cut(*ends)
    if ways == "both ways":
        net.cut(*reversed(ends))


def cut_at_gate(cluster, phase, cut):
    """Starts the job, and calls `cut` with a host that is in that phase."""
    hosts = [cluster.network.hosts[name] for name in (*cluster.nodes, "driver")]
    for host in hosts:
        host.path(WAITING).unlink(missing_ok=True)
        host.path(CLOSED + phase).touch()
    try:
        # Only many runs are merged.
        cluster.on_driver(start_job, {"split_size": 11_000} if phase == "merge" else {})
        wait_until(lambda: any(host.path(WAITING).exists() for host in hosts), timeout_s=60)
        cut(next(host.name for host in hosts if host.path(WAITING).exists()))
    finally:
        for host in hosts:
            host.path(CLOSED + phase).unlink()


def cut_in_fetch(cluster, cut):
    """The links are slow until then, so that a node is seen with a part of its span."""
    net = cluster.network
    for node in cluster.nodes:
        net.limit(node, 300_000)
    try:
        cluster.on_driver(start_job)
        wait_until(lambda: "reduce and map" in cluster.on_driver(phases_of), timeout_s=60)
        before = {node: net.traffic(node)[0] for node in cluster.nodes}

        def fetched(node):
            return net.traffic(node)[0] - before[node]

        wait_until(lambda: max(map(fetched, cluster.nodes)) > 150_000)
        cut(max(cluster.nodes, key=fetched))
    finally:
        for node in cluster.nodes:
            net.limit(node, None)


def test_a_job_between_real_addresses_gives_the_sequential_answer(cluster):
    before = {node: cluster.network.traffic(node) for node in cluster.nodes}
    cluster.on_driver(start_job)
    output, report = cluster.on_driver(finish_job)
    assert output == sequential_output()
    assert report["retries"] == 0 and not cluster.on_driver(lost_hosts)
    assert report["steps"][0]["remote_bytes"] > 1_000_000
    for node, (received, sent) in before.items():
        now_received, now_sent = cluster.network.traffic(node)
        assert now_received - received > 200_000 and now_sent - sent > 200_000


@pytest.mark.parametrize("ways", WAYS)
@pytest.mark.parametrize("other", ["node", "driver", "store"])
@pytest.mark.parametrize("phase", PHASES)
def test_a_link_that_is_cut_for_good_leaves_the_output_the_same(phase, other, ways, cluster):
    net, ends = cluster.network, []

    def cut(node):
        ends.extend([node, min({*cluster.nodes} - {node}) if other == "node" else other])
        if PHASES.index(phase) % 2:  # so that each direction has its turn
            ends.reverse()
        cut_between(net, ends, ways)

    cut_in_fetch(cluster, cut) if phase == "fetch" else cut_at_gate(cluster, phase, cut)
    output, _ = cluster.on_driver(finish_job)
    assert output == sequential_output()
    if not sum(map(net.dropped, ends)):  # the others wrote all its parts, but a new job needs it
        cluster.on_driver(start_job, {"split_size": 100_000})
        assert cluster.on_driver(finish_job)[0] == sequential_output()
    assert sum(map(net.dropped, ends)) > 0
    lost = set(cluster.on_driver(lost_hosts))
    assert lost and lost <= set(ends), (ends, lost)


@pytest.mark.parametrize("ways", WAYS)
@pytest.mark.parametrize(
    "ends", [("n0", "n1"), ("n0", "driver"), ("store", "n0"), ("driver", "store")], ids="-".join
)
def test_a_link_that_is_cut_while_the_output_is_published_leaves_it_the_same(ends, ways, cluster):
    """Only the driver publishes, so a second job shows that the cut between others is there."""
    net = cluster.network
    cluster.on_driver(gate_publishing)
    cut_at_gate(cluster, "publish", lambda _: cut_between(net, ends, ways))
    if ends == ("driver", "store"):  # without which no job can end
        wait_until(lambda: net.dropped("driver") > 0)
        time.sleep(2 * TIMEOUT_S)
        assert not cluster.on_driver(lambda driver: driver.run._job.finished.is_set())
        net.mend()
    assert cluster.on_driver(finish_job)[0] == sequential_output()
    if "n0" in ends:
        cluster.on_driver(start_job)
        assert cluster.on_driver(finish_job)[0] == sequential_output()
        assert sum(map(net.dropped, ends)) > 0


def test_no_node_is_given_up_while_none_reaches_the_store(cluster):
    def has_retried(driver):
        return driver.run._job.channel.incidents["retries"] > 0

    net = cluster.network
    cut_at_gate(cluster, "stitch", lambda _: [net.cut(node, "store") for node in cluster.nodes])
    wait_until(lambda: time.sleep(0.5) or cluster.on_driver(has_retried), timeout_s=150)
    time.sleep(20)  # in which the nodes try to connect
    net.mend()
    assert cluster.on_driver(finish_job)[0] == sequential_output()
    assert not cluster.on_driver(lost_hosts)


def test_an_answer_that_is_long_on_its_way_is_sent_once(cluster):
    def fetch(driver):
        client = driver.clients()[0]
        return len(client.answer_to(client.actor.__ray_call__.remote(lambda _: bytes(4 << 20))))

    net, node = cluster.network, cluster.on_driver(lambda driver: driver.clients()[0].hostname)
    net.limit(node, 1_000_000)
    _, before = net.traffic(node)
    assert cluster.on_driver(fetch) == 4 << 20
    assert 4 << 20 < net.traffic(node)[1] - before < 6 << 20


def test_a_node_is_kept_while_a_job_s_code_is_long_on_its_way(cluster):
    def run(_):
        ballast = os.urandom(700_000)  # too small to be fetched as a blob
        return unskew.from_items(range(3)).map(lambda _: len(ballast)).collect()

    cluster.network.limit("n0", 700_000 / TIMEOUT_S / 1.2)
    assert cluster.on_driver(run) == [700_000] * 3
    assert not cluster.on_driver(lost_hosts)
