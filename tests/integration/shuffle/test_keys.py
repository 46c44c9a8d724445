"""Keys group and sort as Python compares them, in every process."""

import math
import struct
from collections import Counter, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from fractions import Fraction
from itertools import pairwise
from random import Random
from uuid import UUID

import numpy as np
import pytest

from tests.support.sequential import Sequential, bag, list_values
from unskew import from_items
from unskew.errors import RecordError
from unskew.shuffle.keys import encode

pytestmark = pytest.mark.usefixtures("engine")

NAN = math.nan
EAST = timezone(timedelta(hours=2))


def random_numbers(random):
    """Neighbours of the places where a double runs out of bits, in each type that holds them."""
    power = random.choice([0, 1, 31, 52, 53, 54, 62, 63, 64, 65, 100, 1023, 1024, 1100])
    whole = random.choice([-1, 1]) * 2**power + random.choice(
        [0, 1, -1, random.randint(-4200, 4200)]
    )
    fraction = random.choice(["0", "1", "10", "11", "5", "9" * 40, "0" * 400 + "1"])
    yield from (whole, Decimal(whole), Decimal(f"{whole}.{fraction}"), Decimal(f"{whole}e-330"))
    if power < 1024:
        yield from (float(whole), math.nextafter(whole, 0), Decimal(float(whole)), 1 / (whole or 1))
    [real] = struct.unpack("d", random.randbytes(8))
    if not math.isnan(real):
        yield from (real, Decimal(real), Decimal(repr(real)))


def random_text(random):
    return "".join(random.choices("\0\1\2a\x7fé\ud7ff\ud800\udfff\uffff😀", k=random.randrange(4)))


def random_tuple(random):
    nested = tuple(random.choices([-1, 0.0, 0, 0.5, 2**53 + 1], k=random.randrange(3)))
    return (nested, random_text(random), random.randrange(2))[: random.randrange(4)]


def random_datetime(random, zones):
    moment = datetime(random.choice([2, 1969, 1970, 9998]), 1, 1, tzinfo=random.choice(zones))
    return moment + timedelta(hours=random.randint(-2, 2), microseconds=random.randint(-1, 1))


ORDERED = {
    "number": lambda r: [*random_numbers(r), math.inf, -math.inf, Decimal("-inf"), -0.0, False],
    "str": lambda r: [random_text(r)],
    "bytes": lambda r: [bytes(r.choices([0, 1, 2, 3, 254, 255], k=r.randrange(4)))],
    "tuple": lambda r: [random_tuple(r)],
    "date": lambda r: [random_datetime(r, [None]).date(), date.min, date.max],
    "naive datetime": lambda r: [random_datetime(r, [None]), datetime.min, datetime.max],
    "aware datetime": lambda r: [random_datetime(r, [UTC, EAST])],
    "naive time": lambda r: [random_datetime(r, [None]).time()],
    "aware time": lambda r: [random_datetime(r, [UTC, EAST]).timetz()],
    "timedelta": lambda r: [random_datetime(r, [None]) - datetime(1970, 1, 1), timedelta.max],
    "UUID": lambda r: [UUID(int=r.randrange(3) << r.randrange(126))],
}


def keys_of(kind, draws):
    random = Random(kind)
    return [key for _ in range(draws) for key in ORDERED[kind](random)]


def groups_of(keys, **options):
    """The places in `keys` of each group's members."""
    pairs = from_items((key, place) for place, key in enumerate(keys))
    return sorted(pairs.reduce_groups(lambda _, places: [list(places)]).collect(**options))


@pytest.mark.parametrize("kind", ORDERED)
def test_encodings_compare_as_their_keys_do(kind):
    for low, high in pairwise(sorted(keys_of(kind, 1000))):
        if low == high:
            assert encode(low) == encode(high), (low, high)
        else:
            assert encode(low) < encode(high), (low, high)
            assert not encode(high).startswith(encode(low)), (low, high)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("kind", ORDERED)
def test_a_sort_agrees_with_python_and_puts_none_last(kind, descending):
    keys = [None, *keys_of(kind, 100), None]
    found = from_items(keys).sort(descending=descending).collect()
    assert list(map(repr, found)) == Sequential(keys).sort(descending=descending).map(repr).records


def test_keys_of_all_kinds_group_as_in_a_dict_and_keep_their_type():
    keys = [key for kind in ORDERED for key in keys_of(kind, 100)]
    Random(0).shuffle(keys)
    pairs = [(key, place) for place, key in enumerate(keys)]
    found = from_items(pairs).reduce_groups(list_values).collect()
    assert bag(found) == bag(Sequential(pairs).reduce_groups(list_values).collect())
    for key, places in found:
        assert repr(key) in {repr(keys[place]) for place in places}


@pytest.mark.parametrize("partitioner", ["auto", "hash", "range", "bdcp"])
def test_keys_whose_hash_differs_by_process_meet(partitioner):
    keys = ["foo", None, ("a", None), frozenset("ab")]
    data = from_items(range(20)).flat_map(lambda _: [(key, 1) for key in keys * 10])
    found = data.reduce_groups(list_values).collect(split_size=1, partitioner=partitioner)
    assert bag(found) == bag((key, [1] * 200) for key in keys)


@pytest.mark.parametrize(
    ("keys", "groups"),
    [
        ([1, 1.0, True, "1", 2**53 + 1, float(2**53)], [[0, 1, 2], [3], [4], [5]]),
        ([1.0, 1.0, NAN, -NAN, 0.0, -0.0], [[0, 1], [2, 3], [4, 5]]),
        ([NAN, Decimal("nan"), Decimal("snan"), np.float32("nan"), None], [[0, 1, 2, 3], [4]]),
        ([0.1, Decimal("0.1"), Decimal("0.10"), Decimal.from_float(0.1)], [[0, 3], [1, 2]]),
        ([10**5000, Decimal("1e5000"), 10**5000 + 1, math.inf], [[0, 1], [2], [3]]),
        ([(1, NAN), (True, -NAN), (1,), ((1,), NAN)], [[0, 1], [2], [3]]),
        (["", b"", (), frozenset(), None, 0, ("",)], [[n] for n in range(7)]),
        ([("a", "b"), ("a\0b",), ("ab", ""), ("a\0", "b")], [[n] for n in range(4)]),
        (["é", "e\u0301", "é".encode(), "😀", "\ud83d\ude00"], [[n] for n in range(5)]),
        ([frozenset([0, 8]), frozenset([8.0, False]), (0, 8)], [[0, 1], [2]]),
        (
            [date(2020, 1, 1), datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)],
            [[0], [1], [2]],
        ),
        ([time(12, tzinfo=EAST), time(10, tzinfo=UTC), time(10)], [[0, 1], [2]]),
    ],
)
def test_which_keys_are_one(keys, groups):
    assert groups_of(keys, split_size=1) == groups_of(keys, split_size="1GB") == groups


@pytest.mark.parametrize(
    ("scalar", "plain"),
    [
        (np.int8(-3), -3),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.int64(2**53 + 1), 2**53 + 1),
        (np.float32(0.1), 0.10000000149011612),
        (np.float64(2), 2.0),
        (np.bool_(True), True),
        (np.str_("é"), "é"),
        (np.bytes_(b"x"), b"x"),
        (np.datetime64("2020-01-02"), date(2020, 1, 2)),
        (np.datetime64("2020-01-02T03", "ns"), datetime(2020, 1, 2, 3)),
        (np.timedelta64(5, "s"), timedelta(seconds=5)),
        (np.datetime64("NaT"), None),
        ((np.int32(1), frozenset([np.float16(0.5)])), (1, frozenset([0.5]))),
    ],
    ids=repr,
)
def test_a_numpy_scalar_becomes_its_python_value(scalar, plain):
    assert encode(scalar) == encode(plain)
    found = from_items([(scalar, 0), (plain, 1)]).reduce_groups(list_values).collect()
    assert repr(found) == repr([(plain, [0, 1])])


def test_enums_and_subclasses_group_as_they_compare():
    Colour, Mood = Enum("Colour", "RED BLUE"), Enum("Mood", "RED BLUE")
    Access, Level = Flag("Access", "READ WRITE"), IntEnum("Level", "LOW")
    Name, Point = StrEnum("Name", "red"), namedtuple("Point", "x y")
    keys = [Colour.RED, Colour.BLUE, Mood.RED, Access.READ, Access.READ | Access.WRITE, Access(0)]
    keys += [Level.LOW, 1, Name.red, "red", "RED", Point(1, 2), (1, 2)]
    pairs = [(key, place) for place, key in enumerate(keys * 2)]
    found = from_items(pairs).reduce_groups(list_values).collect(split_size=1)
    expected = Sequential(pairs).reduce_groups(list_values).collect()
    assert sorted(found, key=lambda group: group[1]) == expected
    assert {type(key) for key, _ in found} == {type(key) for key, _ in expected}


def test_two_enums_with_one_name_are_two_keys():
    class Order:
        class State(Enum):
            OPEN = 1

    class Ticket:
        class State(Enum):
            OPEN = 1

    assert groups_of([Order.State.OPEN, Ticket.State.OPEN] * 2) == [[0, 2], [1, 3]]


@pytest.mark.parametrize("partitioner", ["auto", "range", "bdcp"])
@pytest.mark.parametrize("length", [250, 1 << 20])
def test_long_keys_that_differ_only_at_the_end(length, partitioner):
    data = from_items(range(24)).map(lambda n: ("k" * (length + n % 4) + str(n % 8), n))
    found = data.reduce_groups(lambda key, values: [(key[length:], *values)])
    expected = [("k" * (n % 4) + str(n), n, n + 8, n + 16) for n in range(8)]
    assert bag(found.collect(partitioner=partitioner)) == bag(expected)


def test_a_sort_sees_past_a_long_shared_prefix():
    data = from_items(range(300)).sort(lambda n: ("\0" * 20_000, -n))
    assert data.collect() == list(range(299, -1, -1))


@pytest.mark.parametrize(
    "key",
    [[1], {}, {1}, bytearray(), 1j, Fraction(1, 2), range(2), object(), np.zeros(2)],
    ids=lambda key: type(key).__name__,
)
def test_any_other_type_is_refused_by_name(key):
    for holder in key, ("inside", (key,)):
        with pytest.raises(RecordError, match=f"{type(key).__name__} cannot be a key"):
            groups_of([holder])


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ([1, "1"], "int.*str"),
        ([b"a", "a"], "bytes.*str"),
        ([("k", 1), ("k", "1")], "int.*str"),
        ([(), 1], "int.*tuple"),
        ([date(2020, 1, 1), datetime(2020, 1, 1)], "date.*datetime"),
        ([datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)], "aware.*naive"),
        ([frozenset("a"), frozenset("b")], "frozenset"),
        ([*Enum("Colour", "RED BLUE")], "Colour"),
    ],
)
def test_keys_that_cannot_be_ordered_are_refused_by_name(keys, names):
    data = from_items(keys * 50)
    by_value = data.map(lambda key: (0, key)).reduce_groups(
        list_values, order_by=lambda value: value
    )
    # With one reducer the two kinds meet inside a span, and with more, between two.
    for job, reducers in (data.sort(), 1), (data.sort(descending=True), 4), (by_value, None):
        with pytest.raises(RecordError, match=names):
            job.collect(reducers=reducers)


def test_kinds_may_differ_where_they_are_never_compared():
    assert from_items([(2, "a"), (1, 0), (3, b"")]).sort().collect() == [(1, 0), (2, "a"), (3, b"")]
    pairs = from_items([("a", 2), (0, "y"), ("a", 1), (0, "x")])
    groups = pairs.reduce_groups(list_values, order_by=lambda value: value).collect(reducers=1)
    assert dict(groups) == {"a": [1, 2], 0: ["x", "y"]}


def test_none_sorts_last_inside_a_tuple_and_nan_after_the_numbers():
    data = from_items([(1, None), (None, 0), (1, 5), (0, None), (1, 7)])
    assert data.sort().collect() == [(0, None), (1, 5), (1, 7), (1, None), (None, 0)]
    assert data.sort(descending=True).collect() == [(1, 7), (1, 5), (1, None), (0, None), (None, 0)]
    assert repr(from_items([None, NAN, math.inf, 0]).sort().collect()) == "[0, inf, nan, None]"


@dataclass(frozen=True, order=True)
class Cell:
    row: int
    label: str
    note: str = field(default="", compare=False)


def test_a_frozen_dataclass_is_a_key():
    @dataclass(frozen=True)
    class Other:
        row: int
        label: str

    keys = [Cell(2, "a", "first"), Other(2, "a"), Cell(2.0, "a", "second"), Cell(1, "b"), (2, "a")]
    counts = from_items((key, 1) for key in keys).reduce_by_key(int.__add__).collect()
    assert dict(counts) == Counter(keys)
    assert [key.note for key, count in counts if count == 2] == ["first"]
    cells = [key for key in keys if isinstance(key, Cell)]
    assert repr(from_items(cells).sort().collect()) == repr(sorted(cells))
    with pytest.raises(RecordError, match="lacks `order=True`"):
        from_items(keys[1:2]).sort().collect()


def test_a_dataclass_that_is_not_compared_by_its_fields_is_no_key():
    @dataclass
    class Loose:
        row: int

    @dataclass(frozen=True)
    class Caseless:
        word: str

        def __eq__(self, other):
            return self.word.lower() == other.word.lower()

    for key in Loose(1), Caseless("a"):
        with pytest.raises(RecordError, match="must be frozen and compared by its fields"):
            from_items([key]).distinct().collect()
