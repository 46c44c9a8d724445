"""Right and broken jobs on pairs. Each makes one key's values, and names its step's functions."""

import heapq
import itertools
import json
import math
import operator
import pickle
import random
import statistics
import time
import uuid
from collections import Counter, deque
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import chain, pairwise

import numpy as np


def drawn(draw):
    """Values that do not depend on their places."""
    return lambda rng, count: [draw(rng) for _ in range(count)]


ones = drawn(lambda rng: 1)
digits = drawn(lambda rng: rng.randrange(10))
integers = drawn(lambda rng: rng.randrange(200))
floats = drawn(lambda rng: rng.random() * 100)
prices = drawn(lambda rng: rng.randrange(1000) / 100)
tenths = drawn(lambda rng: rng.randrange(1, 10) / 10)
words = drawn(lambda rng: "".join(rng.choices("abcdef", k=rng.randrange(2, 5))))
letters = drawn(lambda rng: rng.choice("abcdefghijklmnopqrstuvwxyz"))
scored = drawn(lambda rng: (rng.randrange(4), f"item {rng.randrange(10**6)}"))
all_tied = drawn(lambda rng: (5, rng.randrange(10**6)))
timed = drawn(lambda rng: (1_700_000_000 + rng.randrange(10**6), rng.random()))
vectors = drawn(lambda rng: np.array([rng.gauss(0, 1) for _ in range(8)], np.float32))


def cancelling(rng, count):
    values = [rng.uniform(-1e12, 1e12) for _ in range(count - 1)]
    return [*values, -math.fsum(values)]


def ascending(rng, count):
    return list(itertools.accumulate(rng.choice([1, 2, 50]) for _ in range(count)))


def permuted(rng, count):
    return rng.sample(range(count), count)


def wrapped(wrap, make):
    return lambda rng, count: [wrap(value) for value in make(rng, count)]


def one(function):
    """A group function that yields what this makes of a list of its values."""

    def group_function(key, values):
        yield key, function(list(values))

    return group_function


def each(function):
    def group_function(key, values):
        return [(key, value) for value in function(list(values))]

    return group_function


def merging(reduce, merge=None):
    return {"reduce": one(reduce), "merge": one(merge or reduce)}


def combining(combine, reduce):
    return {"combine": combine, "reduce": reduce}


def add(values):
    return reduce(operator.add, values)  # sum() would make up for its rounding


def mean(values):
    return add(values) / len(values)


def flat(lists):
    return list(chain.from_iterable(lists))


def sum_and_count(values):
    return add(values), len(values)


def mean_of_sums(slices):
    totals, counts = zip(*slices, strict=True)
    return add(totals) / add(counts)


def moments(values):
    return add(values), add([value * value for value in values]), len(values)


def variance(slices):
    total, squares, count = map(add, zip(*slices, strict=True))
    return squares / count - (total / count) ** 2


def extend_first(first, second):
    first.extend(second)
    return first


def update_first(first, second):
    first.update(second)
    return first


def top(count, rows):
    """Later rows win ties, so each call turns them around."""
    return sorted(rows, key=lambda row: row[0])[::-1][:count]


def partitioned_top(rows):
    scores = np.array([-row[0] for row in rows])
    return [rows[n] for n in np.argpartition(scores, min(2, len(rows) - 1))[:3]]


def heap(values):
    heapq.heapify(values)
    return values


def longest(values):
    return heapq.nlargest(3, set(values), key=len)


def visits(times):
    return 1 + sum(later - earlier > 10 for earlier, later in pairwise(times))


def stitched_visits(slices):
    joined = sum(after[0] - before[1] <= 10 for before, after in pairwise(slices))
    return sum(count for *_, count in slices) - joined


@dataclass
class Total:
    value: float

    def __add__(self, other):
        return Total(self.value + other.value)


class Average(Total):
    def __add__(self, other):
        return Average((self.value + other.value) / 2)


class Tree:
    """Its shape depends on the slicing, and it has no equality."""

    def __init__(self, *children):
        self.children = children


class Bag(Tree):
    def __eq__(self, other):
        return isinstance(other, Bag) and sorted(self.children[0]) == sorted(other.children[0])


class Elementwise(Tree):
    def __eq__(self, other):
        raise TypeError("ambiguous")


SERIALS = itertools.count()
START = datetime(2024, 1, 1)
mean_function, count_function, sum_function = one(mean), one(len), one(add)

RIGHT = {
    "sum": (integers, {"op": operator.add}),
    "sum of floats": (floats, {"op": lambda a, b: a + b}),
    "sum that cancels": (cancelling, {"op": operator.add}),
    "sum that cancels, merged": (cancelling, merging(add)),
    "sum that cancels, combined": (cancelling, combining(one(add), one(add))),
    "sum that cancels, in objects": (wrapped(Total, cancelling), {"op": operator.add}),
    "sum that cancels, from text": (
        wrapped(str, cancelling),
        merging(lambda texts: add(list(map(float, texts))), add),
    ),
    "sign of a sum that cancels": (cancelling, merging(add, lambda sums: add(sums) > 0)),
    "product": (floats, {"op": operator.mul}),
    "product that overflows": (drawn(lambda rng: rng.choice([1e200, 1e-3])), {"op": operator.mul}),
    "float32": (wrapped(np.float32, cancelling), {"op": operator.add}),
    "float32 inside": (floats, merging(lambda values: float(add(list(np.float32(values)))))),
    "float16": (wrapped(np.float16, floats), {"op": operator.add}),
    "vectors": (vectors, {"op": operator.iadd}),
    "complex": (wrapped(lambda x: complex(x, -x), cancelling), {"op": operator.add}),
    "Decimals": (wrapped(lambda n: Decimal(n) / 7, integers), {"op": operator.add}),
    "Fractions": (wrapped(lambda n: Fraction(n, 7), integers), {"op": operator.add}),
    "NaN": (drawn(lambda rng: rng.choice([1.5, math.nan])), {"op": operator.add}),
    "NaN in a set": (floats, merging(add, lambda sums: {add(sums), float("nan")})),
    "mean": (floats, merging(sum_and_count, mean_of_sums)),
    "rounded mean": (
        prices,
        merging(sum_and_count, lambda partials: round(mean_of_sums(partials), 2)),
    ),
    "rounded mean of cents": (
        integers,
        merging(
            lambda cents: sum_and_count([n / 100 for n in cents]),
            lambda partials: f"{mean_of_sums(partials):.2f}",
        ),
    ),
    "truncated sum": (tenths, merging(add, lambda sums: int(add(sums)))),
    "variance of large numbers": (wrapped(lambda x: 1e9 + x, floats), merging(moments, variance)),
    "deviation of a constant": (
        drawn(lambda rng: 0.1),
        merging(
            moments,
            lambda partials: variance(partials) ** 0.5 if variance(partials) >= 0 else math.nan,
        ),
    ),
    "mean of times": (
        wrapped(lambda x: 1e9 + x, floats),
        merging(sum_and_count, lambda partials: START + timedelta(seconds=mean_of_sums(partials))),
    ),
    "floats in text": (floats, merging(add, lambda sums: json.dumps({"sum": add(sums)}))),
    "floats in bytes": (floats, merging(add, lambda sums: np.float64(add(sums)).tobytes())),
    "random sample": (integers, merging(random.choice)),
    "coin": (drawn(lambda rng: rng.random() < 0.5), merging(random.choice)),
    "coin as op": (digits, {"op": lambda a, b: random.choice([a, b])}),
    "coin as combine": (digits, combining(one(random.choice), one(random.choice))),
    "time stamp": (digits, merging(add, lambda sums: (add(sums), time.time_ns() // 10**6))),
    "fresh id": (digits, merging(add, lambda sums: (add(sums), uuid.uuid4()))),
    "serial number": (digits, merging(add, lambda sums: (add(sums), next(SERIALS)))),
    "set": (wrapped(lambda n: {n * 8}, integers), {"op": operator.or_}),
    "dict in another order": (words, merging(Counter, lambda partials: dict(add(partials[::-1])))),
    "list from a set of ints": (integers, merging(set, lambda sets: list(set().union(*sets)))),
    "list from a set, as op": (wrapped(lambda n: [n], integers), {"op": lambda a, b: [*{*a, *b}]}),
    "list from a set of round numbers": (
        wrapped(lambda n: n << 20, permuted),
        merging(set, lambda sets: list(set().union(*sets))),
    ),
    "records from a set": (words, {"reduce": each(set), "merge": each(set)}),
    "tuple from a set": (words, merging(set, lambda sets: tuple(set(flat(sets))))),
    "text from a set": (words, merging(set, lambda sets: ", ".join(set(flat(sets))))),
    "word from a set": (letters, merging(set, lambda sets: "".join(set(flat(sets))))),
    "lengths from a set": (words, merging(set, lambda sets: list(map(len, set(flat(sets)))))),
    "pickled set": (words, merging(set, lambda sets: pickle.dumps(set(flat(sets))))),
    "heap": (integers, merging(heap, lambda heaps: heap(flat(heaps)))),
    "top three": (
        scored,
        merging(lambda values: top(3, values), lambda partials: top(3, flat(partials))),
    ),
    "top one": (
        scored,
        merging(lambda values: top(1, values), lambda partials: top(1, flat(partials))),
    ),
    "top ten, all tied": (
        all_tied,
        merging(lambda values: top(10, values), lambda partials: top(10, flat(partials))),
    ),
    "top three, names only": (
        scored,
        merging(
            lambda values: top(3, values),
            lambda partials: [name for _, name in top(3, flat(partials))],
        ),
    ),
    "top three, in no order": (
        scored,
        merging(partitioned_top, lambda partials: partitioned_top(flat(partials))),
    ),
    "top three, as op": (wrapped(lambda row: [row], scored), {"op": lambda a, b: top(3, a + b)}),
    "longest words": (words, merging(longest, lambda partials: longest(flat(partials)))),
    "commonest words": (
        words,
        merging(Counter, lambda partials: add(partials[::-1]).most_common(3)),
    ),
    "extends its first": (wrapped(lambda n: [n], integers), {"op": extend_first}),
    "updates its first": (wrapped(lambda word: Counter([word]), words), {"op": update_first}),
    "first": (integers, {"op": lambda a, b: a}),
    "concatenation": (words, {"op": lambda a, b: f"{b}-{a}"}),
    "last three": (
        integers,
        merging(lambda values: values[-3:], lambda partials: deque(flat(partials), 3)),
    ),
    "visits": (
        ascending,
        merging(lambda values: (values[0], values[-1], visits(values)), stitched_visits),
    ),
    "no equality": (wrapped(Tree, digits), {"op": Tree}),
    "equality of its own": (
        integers,
        merging(list, lambda partials: Bag(flat(partials), len(partials))),
    ),
    "equality that raises": (wrapped(Elementwise, digits), {"op": Elementwise}),
    "a function as result": (digits, merging(add, lambda sums: lambda: sums)),
    "combine counts": (words, combining(count_function, sum_function)),
    "combine counts some": (
        digits,
        combining(one(lambda values: sum(n < 2 for n in values)), one(add)),
    ),
    "combine squares": (
        digits,
        combining(one(lambda values: sum(n * n for n in values)), one(add)),
    ),
    "combine changes the type": (floats, combining(one(sum_and_count), one(mean_of_sums))),
    "combine lists": (digits, combining(one(list), one(flat))),
    "combine drops repeats": (integers, combining(each(set), one(lambda values: len(set(values))))),
    "combine joins a set": (
        wrapped(str, digits),
        combining(
            one(lambda values: ",".join(sorted(set(values)))),
            one(lambda values: sorted(set(",".join(values).split(",")))),
        ),
    ),
    "combine adds in threes": (
        integers,
        combining(
            each(lambda values: [add(values[n : n + 3]) for n in range(0, len(values), 3)]),
            one(add),
        ),
    ),
    "combine drops all": (digits, combining(each(lambda values: []), sum_function)),
    "combine is reduce": (floats, combining(sum_function, sum_function)),
    "combine counts, with a merge": (words, {"combine": count_function, **merging(add)}),
}

BROKEN = {
    "adds one": (ones, {"op": lambda a, b: a + 1}),
    "subtracts": (integers, {"op": operator.sub}),
    "halves": (floats, {"op": lambda a, b: (a + b) / 2}),
    "halves objects": (wrapped(Average, floats), {"op": operator.add}),
    "halves vectors": (vectors, {"op": lambda a, b: (a + b) / 2}),
    "halves tiny numbers": (wrapped(lambda x: x * 1e-12, floats), {"op": lambda a, b: (a + b) / 2}),
    "halves beside a time": (timed, {"op": lambda a, b: (max(a[0], b[0]), (a[1] + b[1]) / 2)}),
    "halves Decimals": (wrapped(Decimal, integers), {"op": lambda a, b: (a + b) / 2}),
    "nests": (integers, {"op": lambda a, b: [a, b]}),
    "brackets": (words, {"op": lambda a, b: f"({a} {b})"}),
    "appends": (wrapped(lambda n: [n], integers), {"op": lambda a, b: a + b[:1]}),
    "mean of means": (floats, merging(mean)),
    "mean of means, rounded": (floats, merging(mean, lambda partials: round(mean(partials), 2))),
    "mean of means, in text": (floats, merging(mean, lambda partials: f"mean: {mean(partials)}")),
    "mean of means, beside an object": (
        floats,
        merging(mean, lambda partials: (Tree(), mean(partials))),
    ),
    "median of medians": (floats, merging(statistics.median_low)),
    "count of counts": (words, merging(len)),
    "sum of distinct counts": (digits, merging(lambda values: len(set(values)), add)),
    "overwritten counts": (
        digits,
        merging(Counter, lambda partials: dict(flat(map(dict.items, partials)))),
    ),
    "only two slices": (integers, merging(add, lambda sums: add(sums[:2]))),
    "a record a slice": (integers, {"reduce": sum_function, "merge": each(list)}),
    "slices backwards": (floats, merging(list, lambda partials: flat(partials[::-1]))),
    "sorted slices": (floats, merging(sorted, flat)),
    "sorted slices of ints": (permuted, merging(sorted, flat)),
    "last of the firsts": (
        floats,
        merging(lambda values: values[0], lambda partials: partials[-1]),
    ),
    "top of the first slice": (
        wrapped(lambda n: (n // 2, str(n)), ascending),
        merging(lambda values: top(3, values), lambda partials: partials[0]),
    ),
    "visits with no stitch": (ascending, merging(visits, add)),
    "running sum": (digits, {"reduce": each(itertools.accumulate), "merge": each(list)}),
    "mean as combine and reduce": (floats, combining(mean_function, mean_function)),
    "mean as combine": (floats, combining(one(mean), one(lambda values: round(mean(values), 1)))),
    "mean of texts as combine": (
        drawn(lambda rng: str(rng.random())),
        combining(one(lambda values: str(mean(list(map(float, values))))), one(list)),
    ),
    "mean of durations as combine": (
        drawn(lambda rng: timedelta(seconds=rng.randrange(1000))),
        combining(one(lambda values: sum(values, timedelta()) / len(values)), one(list)),
    ),
    "count as combine and reduce": (ones, combining(count_function, count_function)),
    "mean as combine, with a merge": (
        floats,
        {"combine": mean_function, **merging(sum_and_count, mean_of_sums)},
    ),
    "sum as combine of a count": (ones, {"combine": sum_function, **merging(len, add)}),
}


def step_of(data, functions):
    if "op" in functions:
        return data.reduce_by_key(functions["op"])
    return data.reduce_groups(**functions)
