"""Seeded jobs, compared with a sequential run over keys, splits, workers and memory limits."""

import operator
import zlib
from datetime import date
from decimal import Decimal
from random import Random

import pytest

import unskew
from tests.support.sequential import Sequential, bag, canonical, list_values, sum_values

ORDERED_KEYS = {
    "words": lambda n: f"w{n}",
    "numbers": lambda n: [n, -n / 4, 2**63 - n, -(10**30) + n, float(n), Decimal(n) / 8][n % 6],
    "bytes": lambda n: bytes([0, 1, 255][n // 3**place % 3] for place in range(n % 7)),
    "tuples": lambda n: (n % 3, "\0" * (n % 2), n // 6)[: 1 + n % 5],
    "long": lambda n: "x" * (245 + n % 20) + str(n),
    "dates or None": lambda n: date.fromordinal(n + 1) if n % 5 else None,
}
KEYS = ORDERED_KEYS | {
    "mixed": lambda n: [n, str(n), None, float("nan"), (n, None), frozenset([n]), True, 1.0][n % 8]
}
PARTITIONERS = {
    "auto": "auto",
    "hash": "hash",
    "range": "range",
    "bdcp": "bdcp",
    "function": lambda key, n: zlib.crc32(key.encode()) % n if isinstance(key, str) else n - 1,
}


def values_in_tuples(data):
    return data.map(lambda pair: (pair[0], (pair[1],)))


# Each takes pairs of a key and an int. All but the sums show a value that is out of its place.
SHUFFLES = {
    "distinct": lambda data: data.map(lambda pair: (pair[0], pair[1] % 3)).distinct(),
    "sum": lambda data: data.reduce_by_key(operator.add),
    "fold": lambda data: values_in_tuples(data).reduce_by_key(lambda a, b: (a + b)[-5:]),
    "groups": lambda data: data.reduce_groups(list_values),
    "combine": lambda data: data.reduce_groups(sum_values, combine=sum_values),
    "order_by": lambda data: data.reduce_groups(list_values, order_by=lambda n: n % 7 or None),
    "merge": lambda data: data.reduce_groups(
        lambda key, values: [(key, value) for value in values if value % 2],
        merge=lambda key, values: [(key, [*values])],
        order_by=lambda n: -n // 10,
    ),
}


def random_pairs(random, kinds, count=None):
    make = kinds[random.choice(sorted(kinds))]
    ranks = range(random.choice([2, 30, 3000]))
    skew = random.choice([0, 1.1, 2])
    count = count or random.choice([1, 40, 1500, 6000])
    drawn = random.choices(ranks, [(rank + 1) ** -skew for rank in ranks], k=count)
    # The shuffle stores a key's values as a count while they are one small number.
    spread = random.choice([0, 1, 200, 10**12])
    return [(make(rank), 1 + random.randint(-spread, spread)) for rank in drawn]


def random_options(random, engines, pairs):
    return {
        "engine": random.choice(engines),
        "split_size": random.choice([None, "1GB", 1 + len(repr(pairs)) // random.randint(2, 20)]),
        "reducers": random.choice([None, 1, 2, 7]),
    }


@pytest.fixture(scope="module")
def engines(engine):
    with (
        unskew.Engine(workers=1, memory="128KB") as tight,
        unskew.Engine(workers=2, memory="600KB") as small,
    ):
        yield [engine, tight, small]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("partitioner", PARTITIONERS)
@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.sampled(2)
def test_a_shuffle_gives_the_sequential_groups(engines, shuffle, partitioner, seed):
    random = Random(f"{shuffle} {partitioner} {seed}")
    pairs, job = random_pairs(random, KEYS), SHUFFLES[shuffle]
    found = job(unskew.from_items(pairs)).collect(
        partitioner=PARTITIONERS[partitioner],
        sample_ratio=random.choice([0.01, 0.1, 1]),
        **random_options(random, engines, pairs),
    )
    assert bag(found) == bag(job(Sequential(pairs)).collect())


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("partitioner", ["auto", "range"])
@pytest.mark.parametrize("kind", ORDERED_KEYS)
def test_a_sort_gives_the_sequential_order(engines, kind, partitioner, descending):
    random = Random(f"{kind} {partitioner} {descending}")
    pairs = random_pairs(random, {kind: ORDERED_KEYS[kind]}, count=3000)
    pairs = [(key, place) for place, (key, _) in enumerate(pairs)]
    data = unskew.from_items(pairs).sort(operator.itemgetter(0), descending=descending)
    found = data.collect(partitioner=partitioner, **random_options(random, engines, pairs))
    assert found == Sequential(pairs).sort(operator.itemgetter(0), descending=descending).collect()


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.sampled(2)
def test_a_random_chain_of_ordered_operations(engines, seed):
    steps = [
        lambda data: data.map(lambda n: n * 7 % 1009),
        lambda data: data.flat_map(lambda n: range(n, n + n % 3)),
        lambda data: data.filter(lambda n: n % 4),
        lambda data: data.union(data.map(operator.neg)),
        lambda data: data.limit(700),
        lambda data: data.sort(lambda n: n % 10, descending=True),
        lambda data: data.distinct().sort(),
        lambda data: data.map(lambda n: (n % 90, n)).reduce_by_key(lambda a, _: a).map(sum).sort(),
    ]
    random = Random(seed)
    numbers = [random.randrange(2000) for _ in range(1000)]
    data, expected = unskew.from_items(numbers), Sequential(numbers)
    for step in random.choices(steps, k=5):
        data, expected = step(data), step(expected)
    options = random_options(random, engines, numbers)
    assert data.collect(partitioner=["auto", "range"][seed % 2], **options) == expected.collect()


@pytest.mark.parametrize("partitioner", PARTITIONERS)
def test_chained_shuffles_under_every_partitioner(engines, partitioner):
    def job(data):
        sums = data.reduce_by_key(operator.add).union(data.limit(50))
        by_size = sums.map(lambda pair: (str(pair[1] % 11), pair[0])).distinct()
        return by_size.reduce_groups(list_values, order_by=str)

    random = Random(partitioner)
    pairs = random_pairs(random, {"words": KEYS["words"]}, count=4000)
    options = random_options(random, engines, pairs)
    found = job(unskew.from_items(pairs)).collect(partitioner=PARTITIONERS[partitioner], **options)
    assert bag(found) == bag(job(Sequential(pairs)).collect())


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_auto_gives_one_order_whatever_the_workers_memory_and_splits(engines, shuffle):
    random = Random(shuffle)
    pairs = [(KEYS["mixed"](random.randrange(900)), random.randrange(99)) for _ in range(5000)]
    once = SHUFFLES[shuffle](unskew.from_items(pairs))
    # The second shuffle's values are in the order of the first one's output.
    twice = once.map(lambda record: (len(repr(record[0])), record)).reduce_groups(list_values)
    answers = [
        repr(once.union(twice).collect(engine=engine, split_size=split_size, reducers=reducers))
        for engine, split_size, reducers in zip(
            engines, [3000, "1GB", None], [None, 5, None], strict=True
        )
    ]
    assert len(set(answers)) == 1


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_spilling_does_not_change_the_answer(engines, tmp_path, shuffle):
    random = Random(shuffle)
    pairs = [(int(random.paretovariate(0.2)) % 10**6, random.randrange(99)) for _ in range(15_000)]
    data = SHUFFLES[shuffle](unskew.from_items(pairs)).map(lambda record: repr(canonical(record)))
    run = data.write_text(tmp_path / "out", engine=engines[1], split_size="1GB")
    assert run.report.to_dict()["steps"][0]["runs"] > 2
    expected = SHUFFLES[shuffle](Sequential(pairs)).map(lambda record: repr(canonical(record)))
    assert bag(unskew.read_text(tmp_path / "out").collect()) == bag(expected.collect())
