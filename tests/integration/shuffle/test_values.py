"""Values are anything picklable, taken as they were when yielded."""

import operator
import subprocess
import sys
import textwrap
import threading
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from tests.support.sequential import list_values
from unskew import from_items
from unskew.errors import RecordError

pytestmark = pytest.mark.usefixtures("engine")
RUNS_ON_RAY = True

VALUES = [
    *[None, True, False, 0, 1, 127, 128, -1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 10**40],
    *[1.0, -0.0, float("nan"), float("-inf"), 5e-324, 1j, Decimal("1.10"), Fraction(1, 3)],
    *["", "\0", "é😀", "\ud800", "x" * 300_000, b"", b"\0\xff", bytearray(b"a")],
    *[(), (1,), ((((((1, "deep"),),),),),), tuple(range(300)), (True, [None], ("\udc80", 2**70))],
    *[[], {"a": [1]}, {1}, OrderedDict(a=1), range(3), np.float64(1), np.arange(3), int],
]
# Each carries the values of pairs to the driver, in order.
ROUTES = {
    "collect": lambda data: data.map(lambda pair: pair[1]),
    "limit": lambda data: data.limit(1000).map(lambda pair: pair[1]),
    "sort": lambda data: data.sort(lambda _: 0).map(lambda pair: pair[1]),
    "reduce": lambda data: data.reduce_groups(lambda _, values: values),
    "combine": lambda data: data.reduce_groups(
        lambda _, values: values, combine=lambda key, values: ((key, v) for v in values)
    ),
    "merge": lambda data: data.reduce_groups(
        lambda key, values: ((key, v) for v in values), merge=lambda _, values: values
    ),
}


def growing(key):
    shared = []
    for number in range(3):
        shared.append(number)
        yield key, shared


@pytest.mark.parametrize("route", ROUTES)
def test_a_value_keeps_its_type_and_content(route):
    found = ROUTES[route](from_items(("k", value) for value in VALUES)).collect()
    assert [(type(v), repr(v)) for v in found] == [(type(v), repr(v)) for v in VALUES]


@pytest.mark.parametrize("split_size", [10, "1GB"])
def test_runs_of_equal_small_values_keep_their_places(split_size):
    values = [1] * 300 + [True] * 3 + [1, 1.0, None, None, 0, False] + [1] * 300
    data = from_items(("k", value) for value in values).reduce_groups(list_values)
    assert repr(data.collect(split_size=split_size)) == repr([("k", values)])


@pytest.mark.parametrize(
    "values", [[1] * 1000, [True] * 3, [2**63 - 1, 1, 1], [0.5, 1, 1], [127] * 9 + [-(10**30)]]
)
def test_a_sum_is_pythons(values):
    data = from_items(("k", value) for value in values).reduce_by_key(operator.add)
    assert repr(data.collect(split_size="1GB")) == repr([("k", sum(values))])


@pytest.mark.parametrize("route", ROUTES)
def test_a_mapper_may_change_a_value_after_its_yield(route):
    assert ROUTES[route](from_items("k").flat_map(growing)).collect() == [[0], [0, 1], [0, 1, 2]]


@pytest.mark.parametrize(
    "functions",
    [
        {"reduce": list_values, "combine": lambda key, _: growing(key)},
        {"reduce": lambda key, _: growing(key), "merge": list_values},
    ],
    ids=["combine", "merge"],
)
def test_a_combiner_or_reducer_may_change_a_value_after_its_yield(functions):
    data = from_items([("k", 0)]).reduce_groups(**functions)
    assert data.collect() == [("k", [[0], [0, 1], [0, 1, 2]])]


def test_a_fold_may_change_its_operands_though_one_object_was_yielded_for_all():
    shared = ["x"]
    data = from_items(range(100)).map(lambda n: (n % 2, shared)).reduce_by_key(operator.iadd)
    assert dict(data.collect()) == {0: ["x"] * 50, 1: ["x"] * 50}


@pytest.mark.parametrize("route", ROUTES)
def test_a_local_class_comes_back_as_itself(route):
    @dataclass
    class Visit:
        page: object

    class Text(str):
        pass

    Point = namedtuple("Point", "x y")
    data = from_items([Point(1, 2), Text("a")]).map(lambda item: ("k", Visit(item)))
    found = ROUTES[route](data).collect()
    assert found == [Visit(Point(1, 2)), Visit("a")]
    assert [type(visit.page) for visit in found] == [Point, Text]


def test_closures_and_classes_made_in_a_worker_are_values():
    def made(number):
        class Box:
            content = number

        yield "k", Box().__getattribute__
        yield "k", lambda _: -number

    data = from_items([1, 2]).flat_map(made).reduce_groups(lambda _, values: values)
    assert [get("content") for get in data.collect()] == [1, -1, 2, -2]


def test_a_local_class_may_hold_a_closure_after_plain_values():
    Box = namedtuple("Box", "content")
    data = from_items([1]).flat_map(lambda n: [Box(n), Box(lambda: -n), Box(n + 1)])
    first, second, third = data.collect()
    assert (first, type(second), second.content(), third) == (Box(1), Box, -1, Box(2))


def test_a_value_that_cannot_be_pickled_is_refused_by_name():
    with pytest.raises(RecordError, match=r"lock.* cannot be pickled"):
        from_items([1]).map(lambda n: (n, threading.Lock())).reduce_groups(list_values).collect()


def test_classes_of_a_script_without_a_main_guard(tmp_path):
    script = """
        import dataclasses, enum, unskew

        class Kind(enum.Enum):
            EVEN, ODD = 0, 1

        @dataclasses.dataclass
        class Sum:
            n: int

        def add(a, b):
            assert isinstance(a, Sum) and isinstance(b, Sum)
            return Sum(a.n + b.n)

        with unskew.Engine(workers=2):
            for _ in range(2):
                pairs = unskew.from_items(map(Sum, range(100))).map(lambda s: (Kind(s.n % 2), s))
                sums = dict(pairs.reduce_by_key(add).collect())
                print(sums == {Kind.EVEN: Sum(2450), Kind.ODD: Sum(2500)})
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(script))
    done = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True"], done.stderr
