"""Runs, spans and merges at their limits."""

import itertools
import subprocess
import sys
import textwrap
from random import Random

import pytest

import unskew
from tests.support.sequential import Sequential, bag, lines_by_part, list_values


@pytest.fixture(scope="module")
def low_memory_engine():
    with unskew.Engine(workers=2, memory="256KB") as started:
        yield started


def lines_and_runs(data, folder, **options):
    [step] = data.write_text(folder / "out", **options).report.to_dict()["steps"]
    return list(itertools.chain(*lines_by_part(folder / "out"))), step["runs"]


def test_many_tiny_groups(engine):
    pairs = unskew.from_items(range(1000)).flat_map(
        lambda n: ((key, n) for key in range(n % 500 * 1000, (n % 500 + 1) * 1000))
    )
    keys = pairs.reduce_groups(
        lambda key, values: [key] * (list(values) == [key // 1000, key // 1000 + 500])
    )
    assert sorted(keys.collect(engine=engine)) == list(range(500_000))


def test_a_giant_group_reaches_one_call_whole_and_in_order(low_memory_engine, tmp_path):
    def pairs(start):
        yield start, (0, "")
        yield from (("giant", (n, "x" * 50)) for n in range(start * 50, start * 50 + 50))

    def counted(key, values):
        yield key, sum(place == number for place, (number, _) in enumerate(values))

    data = unskew.from_items(range(1000)).flat_map(pairs).reduce_groups(counted)
    lines, runs = lines_and_runs(data, tmp_path, engine=low_memory_engine)
    assert bag(lines) == bag(["giant\t50000", *(f"{key}\t1" for key in range(1000))])
    assert runs > 30


@pytest.mark.parametrize("descending", [False, True])
def test_a_merge_in_several_passes_is_stable(low_memory_engine, tmp_path, descending):
    # Rows this long leave room for two runs in each merge.
    def job(data):
        rows = data.map(lambda n: (n * 7919 % 13, n, "x" * 20_000))
        return rows.sort(lambda row: row[0], descending=descending).map(lambda row: str(row[1]))

    lines, runs = lines_and_runs(
        job(unskew.from_items(range(200))), tmp_path, engine=low_memory_engine
    )
    assert lines == job(Sequential(range(200))).collect()
    assert runs > 32


def test_a_secondary_sort_spans_many_runs(low_memory_engine, tmp_path):
    def job(data):
        pairs = data.map(lambda n: (n % 3, n))
        return pairs.reduce_groups(list_values, order_by=lambda n: n * 7919 % 5003).map(str)

    lines, runs = lines_and_runs(
        job(unskew.from_items(range(40_000))), tmp_path, engine=low_memory_engine
    )
    assert bag(lines) == bag(job(Sequential(range(40_000))).collect())
    assert runs > 30


def test_one_record_may_be_larger_than_the_memory(low_memory_engine):
    data = unskew.from_items(range(4)).map(lambda n: (str(n % 2) * 400_000, bytes([n]) * 400_000))
    found = data.reduce_groups(lambda key, values: [(len(key), [(v[0], len(v)) for v in values])])
    assert sorted(found.collect(engine=low_memory_engine)) == [
        (400_000, [(n, 400_000), (n + 2, 400_000)]) for n in range(2)
    ]


def test_a_combiner_may_yield_more_than_it_was_given(low_memory_engine):
    def expanded(key, counts):
        return ((key, 1) for count in counts for _ in range(count))

    data = unskew.from_items([("a", 100_000), ("b", 1), ("a", 2)])
    counts = data.reduce_groups(lambda key, values: [(key, sum(values))], combine=expanded)
    assert dict(counts.collect(engine=low_memory_engine)) == {"a": 100_002, "b": 1}


@pytest.mark.parametrize("reducers", [2, 3, 17, 64])
def test_spans_hold_every_record_once_wherever_they_are_cut(engine, reducers):
    """The keys share prefixes of about the length at which a run's index cuts them short."""
    random = Random(reducers)
    stems = ["", "a", *("a" * length for length in range(248, 260))]
    keys = [random.choice(stems) + random.choice(["", "\0", "a", "b"]) for _ in range(2000)]
    rows = list(zip(keys, itertools.count()))
    data, options = unskew.from_items(rows), {"engine": engine, "reducers": reducers}
    assert data.sort(lambda row: row[0]).collect(**options) == sorted(rows)
    found = data.reduce_groups(list_values, order_by=str).collect(partitioner="range", **options)
    assert bag(found) == bag(Sequential(rows).reduce_groups(list_values, order_by=str).collect())


@pytest.mark.parametrize("memory", ["256KB", "1GB"])
def test_more_runs_than_a_process_may_open(tmp_path, memory):
    script = f"""
        import resource, unskew

        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        with unskew.Engine(workers=2, memory={memory!r}):
            pairs = unskew.read_text("in").flat_map(lambda n: [(k, int(n)) for k in range(40)])
            groups = pairs.reduce_groups(lambda _, values: [list(values) == list(range(300))])
            run = groups.write_text("out", split_size=4, reducers=2)
        print(run.report.to_dict()["steps"][0]["runs"])
    """
    (tmp_path / "in").write_text("".join(f"{n:03}\n" for n in range(300)))
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 300
    assert list(itertools.chain(*lines_by_part(tmp_path / "out"))) == ["True"] * 40
