"""Reads and cuts sources in this process. All that the tests of cuts know of internals is here."""

import itertools
import os
import random
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pytest

import unskew
from unskew.api.readers import text_format
from unskew.formats.splits import whole
from unskew.operators.context import TaskContext
from unskew.operators.instances import Instances
from unskew.operators.tables.held_batches import spool_tables
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.spans import indexes_of, merge_runs, read_catalog, write_catalog
from unskew.shuffle.spools import SpoolWriter, packed_blocks, write_spool
from unskew.storage.listing import list_files
from unskew.worker.key_ranges import KeyRange
from unskew.worker.run_merging import MergeRuns
from unskew.worker.shuffle_reader import Span, Stitch
from unskew.worker.shuffle_writer import Placement, ToRuns
from unskew.worker.splits import SpoolSplit, TextSplit, UnsplittableText

SHARES = (1e-9, 0.3, 0.5, 0.8, 1.0)
AFTER_THE_END = 10**9


class Read(NamedTuple):
    """What one attempt gave, and the sources that its cuts left."""

    records: list
    slices: tuple
    head: Any
    tails: list  # in the order of their records


class Bench:
    """Stands where a worker would, with scratch files in the current folder.

    Time is counted in steps: each record taken is one, and so is each call of `step`, by which a
    reducer lets a cut fall while it is in the middle of a key.
    """

    def __init__(self):
        # A run's blocks depend on its path, so that must be the same every time.
        self._folder = "scratch"
        os.mkdir(self._folder)
        self._attempts = itertools.count(1)
        self._functions = ()
        self._is_starved = False
        self.merges = False  # the even spills of each side into one run, and the odd ones
        self._buffer_memory = None
        self._cut_if_due = lambda: None
        self.steps = 0

    def text(self, paths, shape="lines", encoding="utf-8", errors="strict"):
        ranges = [whole(file) for file in list_files(paths)]
        return TextSplit(ranges, text_format(encoding, errors), shape)

    def bytes_of(self, split, start, stop):
        [lines] = split.ranges
        return split._replace(ranges=[lines._replace(start=start, stop=stop)])

    def unpacked(self, split):
        """A split for each range that unpacking the split's one file gives."""
        [lines], new_path = split.ranges, partial(self._context().new_path, self._folder)
        return list(
            UnsplittableText(lines.file, split.form, split.shape).divide(new_path, 1 << 20, 2)
        )

    def spool(self, records, block_size, divisible):
        path = self._context().new_path(self._folder)
        writer = SpoolWriter(path)
        for block in packed_blocks(iter(records), block_size, divisible=divisible):
            writer.write(*block)
        return SpoolSplit(writer.finish(), True)

    def span(self, job, splits, resolution, schema=None, sides=1):
        """All of the shuffle that `job` adds to a data set, with a run for each list of records.

        With a `schema`, the records are tables. The splits go to the `sides` in turn.
        """
        empty = unskew.from_items([]) if schema is None else unskew.from_arrow(schema.empty_table())
        operator = job(empty)._node.operator
        operator = operator if schema is None else operator.bound(*[schema] * sides)
        self._functions = operator.functions
        slots = tuple(None if f is None else slot for slot, f in enumerate(self._functions))
        self._spec = spec = replace(operator, functions=slots)
        placement = Placement(None if spec.is_sort else 0)
        sink = ToRuns(spec, placement, resolution, self._folder)
        spills = [
            (side_sink, spill)
            for number, split in enumerate(splits)
            for side_sink in [sink._replace(side=number % sides)]
            for spill in side_sink.consume(iter(split), self._context())
        ]
        if self.merges:
            runs = list(self._merged(spills, sides))
        else:
            runs = [spill.numbered(origin).run for origin, (_, spill) in enumerate(spills)]
        catalog = write_catalog(self._context().new_path(self._folder), (run.file for run in runs))
        cost, size = sum(run.cost for run in runs), placement.prefix_size
        return Span(spec, catalog, Bounds(), size, self._folder, cost, spec.is_divisible)

    def _merged(self, spills, sides):
        for first in range(min(2 * sides, len(spills))):
            sinks, sources = zip(*spills[first :: 2 * sides], strict=True)
            merge = MergeRuns(sinks[0], sources, names=(), number=first, block_size=1 << 16)
            yield merge.run(self._context()).merged_from(range(first, len(spills), 2 * sides)).run

    def key_range(self, span, slices):
        """All of a divided key, whose rows are these tables."""
        spools = [
            spool_tables(self._context().new_path(self._folder), [rows], 1)[0] for rows in slices
        ]
        return KeyRange(span.spec, self._folder, spools, 0, sum(map(len, slices)))

    def entry_cuts(self, span):
        """The point before each of its entries but the first."""
        runs, cuts, last_key = indexes_of(span.slices()[0]), [], None
        for position, origin, ordinal, key_length, *_ in merge_runs(runs, Bounds()).outlines():
            key = position[:key_length]
            cuts.append(Cut(position, origin, ordinal, key_length) if key == last_key else Cut(key))
            last_key = key
        return cuts[1:]

    def read_between(self, span, cuts):
        pieces = (Bounds(*pair) for pair in itertools.pairwise([None, *cuts, None]))
        return [self.read(span._replace(bounds=b, divided_keys=b.divided_keys)) for b in pieces]

    def through_key_passes(self, reads, cut_row):
        """As `joined`, for a shuffle whose divided keys are read again. Shared passes are cut."""
        slices, records = {}, []
        for key, spool in (each for read in reads for each in read.slices):
            slices.setdefault(key, []).append(spool)
        for read in reads:
            records += read.records
            for key in (key for key, _ in read.slices if key in slices):
                whole = KeyRange.of(Stitch(self._spec, self._folder, slices.pop(key)))
                records += self.all_passes(whole, cut_row)
        return records

    def all_passes(self, whole, cut_row):
        """The key's output, if each pass that tasks may share is cut at this row."""
        while True:
            is_cut = whole.key_pass.is_shared and 0 < cut_row < whole.stop
            halves = whole.cut_at(cut_row, None) if is_cut else [whole]
            records = [self.read(half).records for half in halves]
            if whole.is_last_pass:
                return [record for half in records for record in half]
            new_path = partial(self._context().new_path, self._folder)
            spools = [write_spool(new_path(), iter(half)) for half in records]
            whole = whole._replace(earlier=(*whole.earlier, spools))

    def starve(self):
        """From now on, a merge has room for only two runs at once."""
        self._is_starved = True

    def spill_alike(self, buffer_memory):
        """From now on, map tasks have this buffer and one seed, as a task and its replay do."""
        self._buffer_memory = buffer_memory

    def runs_in(self, span):
        return len(read_catalog(span.catalog))

    def divided_keys(self, span):
        return len(getattr(span, "divided_keys", ()))

    def step(self, value=None):
        self.steps += 1
        self._cut_if_due()
        return value

    def read(self, source, cuts=()):
        """Tries each `(step, share)`. Those whose step never comes are tried after the end."""
        reading, waiting = source.open(self._context()), list(cuts)
        head, tails = source, []

        def cut_if_due(is_over=False):
            nonlocal head
            while waiting and (is_over or waiting[0][0] <= self.steps):
                if halves := reading.cut(waiting.pop(0)[1]):
                    head = halves.head
                    tails.insert(0, halves.tail)

        self.steps, self._cut_if_due = 0, cut_if_due
        cut_if_due()
        records = list(map(self.step, reading.records))
        cut_if_due(is_over=True)
        return Read(records, getattr(reading.summary(), "slices", ()), head, tails)

    def joined(self, reads):
        """Their records in turn. A divided key's come after those of the read that began it."""
        slices = {}
        for read in reads:
            for key, spool in read.slices:
                slices.setdefault(key, []).append(spool)
        records = []
        for read in reads:
            records += read.records
            for key, _ in read.slices:
                if key in slices:
                    stitch = Stitch(self._spec, self._folder, slices.pop(key))
                    records += stitch.open(self._context()).records
        return records

    def _context(self):
        attempt = next(self._attempts)
        context = TaskContext(
            self._functions,
            Instances(),
            1 << 24,
            1,
            time.monotonic,
            attempt,
            False,
            lambda news: None,
            None,
        )
        context.conditions = context.conditions._replace(stores_spills=self.merges)
        if self._is_starved:
            context.merge_memory = 1
        if self._buffer_memory is not None:
            context.buffer_memory = self._buffer_memory
            context.conditions = context.conditions._replace(seed=0)
        return context


class Trial:
    """Cuts one source in many ways, and counts in `seen` what came of that."""

    def __init__(self, bench, source, expected, joined=list):
        self.bench, self.source, self.expected, self.joined = bench, source, expected, joined
        self.seen = Counter()
        self.require([bench.read(source)], "no cut")
        self.steps = bench.steps

    def require(self, reads, how):
        # Outside an assert, so that a failure does not print megabytes of difference.
        records = self.joined(self.bench.joined(reads))
        if records != self.expected:
            pytest.fail(f"{how}: {records!r:.600} is not {self.expected!r:.600}")

    def cut(self, cuts, later_cuts=()):
        """`later_cuts` are tried on each tail, and on the head when it is read again."""
        first = self.bench.read(self.source, cuts)
        if not first.tails:
            self.require([first], f"refused {cuts}")
            return first
        self.seen["cuts" if len(first.tails) == 1 else "second cuts"] += 1
        self.seen["divided keys"] += self.bench.divided_keys(first.head)
        tails = [read for tail in first.tails for read in self._reads(tail, later_cuts, "tails")]
        self.require([first, *tails], f"{cuts}, then {later_cuts}")
        again = self._reads(first.head, later_cuts, "retried heads")
        self.require([*again, *tails], f"{cuts}, then a retry and {later_cuts}")
        self.seen["moved records"] += any(read.records or read.slices for read in tails)
        return first

    def _reads(self, source, cuts, kind):
        read = self.bench.read(source, cuts)
        self.seen[f"cuts of {kind}"] += len(read.tails)
        # A head that was cut twice is read once more, as it is if its worker is lost.
        head = self.bench.read(read.head) if read.tails and kind == "retried heads" else read
        return [head, *map(self.bench.read, read.tails)]

    def everywhere(self, shares=SHARES):
        """A cut at each step with each share; then the same with more cuts to follow."""
        chance = random.Random(0)
        for step in range(self.steps + 1):
            for share in shares:
                self.cut([(step, share)])
            for share in shares[1::2]:
                second = step + chance.randrange(3), chance.choice(SHARES)
                later = [(chance.randint(1, 3), chance.choice(SHARES))]
                self.cut([(step, share), second], later)
        for share in shares:
            assert not self.cut([(AFTER_THE_END, share)]).tails
            self.cut([(1, share), (AFTER_THE_END, 1.0)])
        return self

    def require_cuts_of_every_kind(self):
        kinds = {"cuts", "second cuts", "cuts of tails", "cuts of retried heads", "moved records"}
        assert kinds <= set(+self.seen)
