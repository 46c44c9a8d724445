"""Spans whose bytes are still on their way while their tasks run."""

import os
import time
from collections import Counter, defaultdict
from random import Random

import pyarrow as pa
import pytest

import unskew
from tests.support.processes import output_of, wait_until

NUMBERS, KEYS = 6000, 600
LINES = {f"{key}\t{sum(range(key, NUMBERS, KEYS))}" for key in range(KEYS)}


class Links:
    """Makes every span stream, in parts of a few blocks, which the test may hold up or damage."""

    def __init__(self, engine, folder):
        self._folder = folder
        self._clients = [each for each in engine._backend.files.live_clients() if each.workers]

        def patch(host):
            from unskew.backends.ray import span_parts

            mirror, node = host._transfers.mirror, os.environ["UNSKEW_TEST_NODE"]
            read, store, is_later = host._transfers.peers.read, type(mirror)._store, set()
            span_parts.PART_SIZE, span_parts._LEAST_EXTENT = 2048, 1

            def read_peer(peer, request, may_compress):
                reply = read(peer, request, may_compress)
                if reply.parts is not None:
                    is_later.update(
                        each.path for part in reply.parts.later for each in part.extents
                    )
                elif request[0].path in is_later:
                    while (folder / f"hold-{node}").exists():
                        time.sleep(0.01)
                    with open(folder / f"later-{node}", "a") as file:
                        print(len(memoryview(reply.payload)), file=file)
                    reply = read(peer, request, may_compress)  # which may have died meanwhile
                return reply

            def damaging_store(extent, part):
                is_damaged = (folder / "damage").exists() and extent.path in is_later
                store(mirror, extent, bytes(len(part)) if is_damaged else part)

            def batch_size(peer, age_s=None):
                return 12_000 if age_s is None and (folder / "head start").exists() else 2048

            mirror._read_peer, mirror._store = read_peer, damaging_store
            mirror.batch_size = batch_size
            # A link that one test holds up would count as slow, and get no work in the next.
            mirror._measure = lambda *_: None
            return node

        calls = [client.actor.__ray_call__.remote(patch) for client in self._clients]
        self.nodes = [
            client.answer_to(call) for client, call in zip(self._clients, calls, strict=True)
        ]

    def hold(self, *nodes):
        for node in nodes:
            (self._folder / f"hold-{node}").touch()

    def release(self):
        for path in self._folder.glob("hold-*"):
            path.unlink()

    def later_bytes(self, node="*"):
        sizes = (path.read_text().split() for path in self._folder.glob(f"later-{node}"))
        return sum(int(size) for each in sizes for size in each)

    def waiting(self):
        """The nodes whose workers wait for bytes."""
        return self._nodes_where(lambda fetcher: fetcher._wanted)

    def fetching(self):
        return self._nodes_where(lambda fetcher: fetcher._busy)

    def kill_a_sender(self, cluster):
        """One that both others still stream from. Its host may outlive it for a moment."""
        for node, client in zip(self.nodes, self._clients, strict=True):
            if len(self._nodes_where(lambda fetcher, peer=client.node: peer in fetcher._busy)) == 2:
                cluster.kill(node)
                return wait_until(lambda client=client: client.is_lost)
        raise AssertionError("no node has runs for both others")

    def _nodes_where(self, holds):
        def look(host):
            return any(holds(each.input._span_fetcher) for each in list(host._attempts.values()))

        answers = (each.answer_to(each.actor.__ray_call__.remote(look)) for each in self._clients)
        return {node for node, answer in zip(self.nodes, answers, strict=True) if answer}


@pytest.fixture(scope="module")
def engine(shared_ray):
    with shared_ray.engine(heartbeat_timeout_s=5, memory="3MB") as started:
        yield started


@pytest.fixture
def links(shared_ray, engine, tmp_path):
    shared_ray.cluster.restore()
    wait_until(lambda: engine._backend.workers == 3)
    yield (links := Links(engine, tmp_path))
    links.release()


def padded(number):
    """Slow enough for every node to get some of the maps."""
    time.sleep(0.01 * (number % 200 == 0))
    return number % KEYS, (number, Random(number).randbytes(100))


def sums(log, delay_s=0.0):
    def total(key, values):
        answer = sum(number for number, _ in values)
        with open(log, "a") as file:
            print(os.environ["UNSKEW_TEST_NODE"], key, file=file)
        time.sleep(delay_s)
        wait_until(lambda: not log.with_name("stand still").exists())
        yield key, answer

    return unskew.from_items(range(NUMBERS)).map(padded).reduce_groups(total)


def calls_by_node(log):
    lines = log.read_text().splitlines() if log.exists() else []
    return Counter(line.split()[0] for line in lines)


def lines_of(folder):
    lines = output_of(folder).decode().splitlines()
    assert len(lines) == len(set(lines))
    return set(lines)


def test_a_task_starts_and_is_cut_before_its_bytes_have_come(links, tmp_path):
    slow, log = links.nodes[0], tmp_path / "log"
    links.hold(slow)
    run = sums(log, delay_s=0.003).write_text(tmp_path / "out", wait=False, reducers=3)
    # Its span had a third of the keys, and the others take nearly all of those.
    wait_until(lambda: calls_by_node(log).total() > 0.93 * KEYS)
    assert calls_by_node(log)[slow] > 0 and links.later_bytes(slow) == 0
    # Or else the head would soon end, and its fetch with it.
    (tmp_path / "stand still").touch()
    links.release()
    wait_until(lambda: slow not in links.fetching())
    (tmp_path / "stand still").unlink()
    report = run.report.to_dict()
    assert lines_of(tmp_path / "out") == LINES and calls_by_node(log).total() == KEYS
    assert report["steals"] >= 1 and report["retries"] == 0
    assert 0 < links.later_bytes(slow) < 0.15 * links.later_bytes(), "it fetched none of the tails"


def test_a_wait_is_fetching_and_not_part_of_a_call(links, tmp_path):
    def pair(number):
        return number % 3, padded(number)[1]

    def total(key, values):
        yield key, sum(number for number, _ in values)

    links.hold(*links.nodes)
    totals = unskew.from_items(range(NUMBERS)).map(pair).reduce_groups(total)
    run = totals.write_text(tmp_path / "out", wait=False, timeout=0.5)
    wait_until(links.waiting)
    time.sleep(1.2)
    links.release()
    report = run.report.to_dict()
    assert lines_of(tmp_path / "out") == {f"{k}\t{sum(range(k, NUMBERS, 3))}" for k in range(3)}
    assert report["retries"] == 0 and report["steps"][0]["shuffle_s"] >= 1.2


@pytest.mark.stress
def test_a_job_that_waits_for_bytes_is_preempted_and_can_be_cancelled(links, tmp_path):
    links.hold(*links.nodes)
    run = sums(tmp_path / "log").write_text(tmp_path / "out", wait=False, reducers=3)
    wait_until(lambda: len(links.waiting()) == 3)
    assert unskew.from_items(range(5)).map(abs).collect() == list(range(5))
    run.cancel()
    with pytest.raises(unskew.Cancelled):
        run.wait()


@pytest.mark.stress
def test_a_block_that_is_damaged_in_the_mirror_fails_the_job(links, tmp_path):
    links.hold(*links.nodes)
    run = sums(tmp_path / "log").write_text(tmp_path / "out", wait=False, reducers=3)
    wait_until(lambda: len(links.waiting()) == 3)
    (tmp_path / "damage").touch()
    links.release()
    with pytest.raises(unskew.StorageError, match="is damaged: the block at byte"):
        run.wait()


@pytest.mark.stress
@pytest.mark.parametrize("partitioner", ["auto", "hash"])
def test_a_join_with_a_key_that_is_hot_on_both_sides(partitioner, links):
    def side(size, hot):
        return lambda n: (0 if n < hot else n % size, padded(n)[1])

    left, right = side(500, 1000), side(700, 30)
    pairs = unskew.from_items(range(4000)).map(left).join(unskew.from_items(range(2000)).map(right))
    joined = pairs.map(lambda pair: (pair[1][0][0], pair[1][1][0])).collect(partitioner=partitioner)
    partners = defaultdict(list)
    for n in range(2000):
        partners[0 if n < 30 else n % 700].append(n)
    expected = [(m, n) for m in range(4000) for n in partners[0 if m < 1000 else m % 500]]
    assert sorted(joined) == expected and links.later_bytes()


@pytest.mark.stress
def test_a_table_in_order_and_a_merge_in_several_passes(links):
    times = Random(0).sample(range(10**9), 60_000)
    table = pa.table({"k": [t % 7 * (t % 2) for t in times], "t": times})
    ordered = unskew.from_arrow(table).window("k", order_by="t", n="row_number").to_arrow()
    counts, expected = Counter(), {}
    for t in sorted(times):
        counts[key := t % 7 * (t % 2)] += 1
        expected[t] = counts[key]
    assert dict(zip(ordered["t"].to_pylist(), ordered["n"].to_pylist(), strict=True)) == expected
    assert (streamed := links.later_bytes())

    # Each run's largest block is a value of 60 KB, so a merge has room for only a few runs.
    def large(number):
        return number % 50, Random(number).randbytes(60_000 if number % 20 == 0 else 500)

    sizes = unskew.from_items(range(2000)).map(large).reduce_groups(lambda k, v: [sum(map(len, v))])
    assert sum(sizes.collect()) == 100 * 60_000 + 1900 * 500
    assert links.later_bytes() > streamed


def test_a_node_that_dies_in_the_middle_of_a_stream(links, shared_ray, tmp_path):
    log = tmp_path / "log"
    (tmp_path / "head start").touch()  # or a task might wait before its first key
    links.hold(*links.nodes)
    run = sums(log).write_text(tmp_path / "out", wait=False, reducers=3)
    wait_until(lambda: len(links.waiting()) == 3)
    assert len(calls_by_node(log)) == 3 and calls_by_node(log).total() < KEYS / 2
    early = [line.split() for line in log.read_text().splitlines()]
    links.kill_a_sender(shared_ray.cluster)
    links.release()
    run.wait()
    assert lines_of(tmp_path / "out") == LINES
    calls = Counter(line.split()[1] for line in log.read_text().splitlines())
    begun_again = {node for node, key in early if calls[key] > 1}
    assert begun_again == set(links.nodes), "the others' tasks lacked their input too"
