"""What each operation means, on a plain list. It shares no code with the engine.

Groups come out in the order in which their keys first appear. The engine's order is another,
so compare the output of a shuffle as a `bag`.
"""

from collections import Counter
from decimal import Decimal
from functools import reduce as fold
from itertools import chain
from pathlib import Path


def canonical(record):
    """Hashable, and equal for two keys exactly if they belong to one group."""
    if isinstance(record, tuple | list):
        return tuple(map(canonical, record))
    if isinstance(record, frozenset):
        return frozenset(map(canonical, record))
    if isinstance(record, float | Decimal) and record != record:
        return Ellipsis
    return record


def bag(records):
    return Counter(map(canonical, records))


def lines_by_part(folder):
    """The lines of each part file of a job's output."""
    return [part.read_text("utf-8").splitlines() for part in sorted(Path(folder).glob("part-*"))]


def list_values(key, values):
    yield key, list(values)


def sum_values(key, values):
    yield key, sum(values)


class Sequential:
    def __init__(self, records):
        self.records = list(records)

    def map(self, fn):
        return Sequential(map(fn, self.records))

    def flat_map(self, fn):
        return Sequential(chain.from_iterable(map(fn, self.records)))

    def filter(self, fn):
        return Sequential(filter(fn, self.records))

    def union(self, *others):
        return Sequential(chain(self.records, *(other.records for other in others)))

    def limit(self, n):
        return Sequential(self.records[:n])

    def distinct(self):
        return self.map(lambda record: (record, None)).reduce_groups(lambda key, _: [key])

    def reduce_by_key(self, op):
        return self.reduce_groups(lambda key, values: [(key, fold(op, values))])

    def reduce_groups(self, reduce, *, combine=None, merge=None, order_by=None):
        """A combiner may not change the answer, so none is run."""
        groups, records = {}, []
        for key, value in self.records:
            groups.setdefault(canonical(key), (key, []))[1].append(value)
        for key, values in groups.values():
            if order_by is not None:
                values = Sequential(values).sort(order_by).records
            results = reduce(key, iter(values))
            records += merge(key, (value for _, value in results)) if merge else results
        return Sequential(records)

    def sort(self, key=None, *, descending=False):
        key = key or (lambda record: record)
        known = [record for record in self.records if key(record) is not None]
        nulls = [record for record in self.records if key(record) is None]
        return Sequential(sorted(known, key=key, reverse=descending) + nulls)

    def collect(self):
        return self.records
