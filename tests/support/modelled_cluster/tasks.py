"""What a worker would make of a task, if the keys were all different and spread evenly."""

import random
from itertools import pairwise

from tests.support.modelled_cluster import LINE_SIZE
from unskew.operators.contracts.samples import LISTED_KEYS
from unskew.operators.reader import Halves
from unskew.shuffle.cost import cost_of
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.runs import RunFile, SortedRun
from unskew.shuffle.spans import read_catalog
from unskew.worker.run_merging import MergeRuns
from unskew.worker.shuffle_reader import ReduceSummary, SlowKey, Span
from unskew.worker.sinks import WrittenText
from unskew.worker.spills import HeavyKey, Spill, StoredSpill
from unskew.worker.tasks import TaskResult

_POSITION_SIZE = 16
_POSITIONS = 1 << 8 * _POSITION_SIZE


class Ledger:
    """The work that the nodes have finished, to check against the input."""

    def __init__(self, file_sizes, costs):
        self.costs, self.chance = costs, random.Random(0)
        self._file_sizes, self.lines = file_sizes, sum(file_sizes.values()) // LINE_SIZE
        self.mapped = {path: set() for path in file_sizes}
        self.reduced, self.catalogs = set(), set()
        self.runs = {}  # the lines of each that has not been merged into another
        self.map_runs = 0

    def check_runs(self, catalog):
        """The reducers must be told of every record, once."""
        if catalog not in self.catalogs:
            self.catalogs.add(catalog)
            assert sum(self.runs[file.path] for file in read_catalog(catalog)) == self.lines

    def check(self):
        for path, size in self._file_sizes.items():
            _check_tiling(self.mapped[path], size)
        _check_tiling(self.reduced, _POSITIONS)

    def spill(self, path, lines, rows, sink):
        chance, size = self.chance, self.run_size(lines)
        phase = chance.random()
        shares = [0, *((row + phase) / rows for row in range(rows)), 1]
        middles = [0, *((low + high) / 2 for low, high in pairwise(shares[1:]))]
        records = [int(lines * share) for share in shares]
        run = SortedRun(
            RunFile(path, (size, size + size // 1000, size + size // 999)),
            [self._position(share) for share in middles],
            [_POSITION_SIZE] * len(middles),
            [(0, ordinal) for ordinal in records[:-1]],
            [int(size * share) for share in shares],
            records,
            list(records),
        )
        assert not sink.spec.has_contract, "or else a real task would add a sample of its keys"
        keys = [chance.randbytes(_POSITION_SIZE) for _ in range(LISTED_KEYS)]
        heavy = [HeavyKey(key, key[:5].hex(), 2) for key in keys]
        return Spill(run, lines, heavy, chance.getrandbits(64))

    def run_size(self, lines):
        return int(lines * LINE_SIZE * self.costs.run_growth)

    def _position(self, share):
        return (int(share * _POSITIONS) + self.chance.getrandbits(64)).to_bytes(_POSITION_SIZE)


def _check_tiling(pieces, size):
    ends = [(0, 0), *sorted(pieces), (size, size)]
    assert all(before[1] == after[0] for before, after in pairwise(ends)), "a gap or an overlap"


def task_of(work, ledger, path_in):
    """`path_in` gives the name of the attempt's nth file in a folder."""
    if isinstance(work, MergeRuns):
        return _Merge(work, ledger, path_in)
    return (_Reduce if isinstance(work.source, Span) else _Map)(work, ledger, path_in)


class _Task:
    """`cost` is in the units of its heartbeats, and a usual worker reads it in `seconds`."""

    shuffled_cost = fetched = opening_s = 0

    def __init__(self, work, ledger, path_in):
        self._work, self._ledger, self._path_in = work, ledger, path_in

    def cut(self, kept):
        """Keeps this share of itself, from its start."""
        if halves := self._halves(self._work.source, kept):
            self._work = self._work._replace(source=halves.head)
        return halves


class _Map(_Task):
    kind = "map"

    @property
    def cost(self):
        return self._work.source.cost

    @property
    def seconds(self):
        return self.cost / self._ledger.costs.map_rate

    def _halves(self, split, kept):
        head, tail, left = [], [], max(1, int(kept * self.cost))
        for each in split.ranges:
            middle = each.start + min(left, each.cost)
            head += [each._replace(stop=middle)] if middle > each.start else []
            tail += [each._replace(start=middle)] if middle < each.stop else []
            left -= middle - each.start
        if not tail:
            return None
        return Halves(head=split._replace(ranges=head), tail=split._replace(ranges=tail))

    def finish(self):
        ledger, sink, lines = self._ledger, self._work.sink, 0
        for each in self._work.source.ranges:
            ledger.mapped[each.file.path].add((each.start, each.stop))
            lines += each.stop // LINE_SIZE - each.start // LINE_SIZE
        most = ledger.costs.run_lines
        runs = {
            self._path_in(sink.folder, number): min(most, lines - first)
            for number, first in enumerate(range(0, lines, most))
        }
        ledger.runs |= runs
        ledger.map_runs += len(runs)
        self.shuffled_cost = cost_of(lines, lines, ledger.run_size(lines))
        sizes = {path: ledger.run_size(count) for path, count in runs.items()}
        outlines = [
            Spill(SortedRun(None, [], [], [], [0, n], [], []), 0, [], 0) for n in sizes.values()
        ]
        if sink.size.is_worth_merging(outlines, self.cost):
            digest = ledger.chance.getrandbits(62)
            written = [StoredSpill(path, n, n + 4000, digest) for path, n in sizes.items()]
        else:
            written = [
                ledger.spill(path, count, sink.resolution_of(number), sink)
                for number, (path, count) in enumerate(runs.items())
            ]
        return TaskResult(read=None, written=written)


class _Merge(_Task):
    kind = "merge"

    @property
    def cost(self):
        return sum(source.size for source in self._work.sources)

    @property
    def seconds(self):
        return self.cost / self._ledger.costs.run_growth / self._ledger.costs.merge_rate

    def finish(self):
        ledger, sink = self._ledger, self._work.sink
        path = self._path_in(sink.folder, 0)
        node = path.rpartition("/")[0]
        assert all(source.path.startswith(node) for source in self._work.sources), "not local"
        ledger.runs[path] = sum(ledger.runs.pop(source.path) for source in self._work.sources)
        return ledger.spill(path, ledger.runs[path], sink.resolution, sink)


class _Reduce(_Task):
    kind = "reduce"

    def __init__(self, work, ledger, path_in):
        super().__init__(work, ledger, path_in)
        ledger.check_runs(work.source.catalog)
        self.opening_s = len(ledger.runs) * ledger.costs.slice_s

    @property
    def cost(self):
        return self._cost_of(*self._ends())

    @property
    def fetched(self):
        return self._ledger.run_size(self._lines(*self._ends()))

    @property
    def seconds(self):
        return self._lines(*self._ends()) * LINE_SIZE / self._ledger.costs.reduce_rate

    def _ends(self):
        low, high = self._work.source.bounds
        return (
            int.from_bytes(low.position) if low else 0,
            int.from_bytes(high.position) if high else _POSITIONS,
        )

    def _lines(self, low, high):
        return self._ledger.lines * high // _POSITIONS - self._ledger.lines * low // _POSITIONS

    def _cost_of(self, low, high):
        return cost_of(lines := self._lines(low, high), lines, self._ledger.run_size(lines))

    def _halves(self, span, kept):
        low, high = self._ends()
        if not low < (middle := low + int((high - low) * kept)) < high:
            return None
        cut = Cut(middle.to_bytes(_POSITION_SIZE))
        head = span._replace(bounds=Bounds(span.bounds.low, cut), cost=self._cost_of(low, middle))
        tail = span._replace(bounds=Bounds(cut, span.bounds.high), cost=self._cost_of(middle, high))
        return Halves(head=head, tail=tail._replace(check=None))

    def finish(self):
        self._ledger.reduced.add(ends := self._ends())
        lines, path = self._lines(*ends), self._path_in(self._work.sink.folder, 0)
        with open(path, "wb") as part:
            part.truncate(lines * LINE_SIZE)
        slowest = SlowKey(1e-4, 1, "0123456789", None)
        read = ReduceSummary(records=lines, size=self.fetched, slowest_key=slowest)
        return TaskResult(read=read, written=WrittenText(path=path, lines=lines))
