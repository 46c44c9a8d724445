"""One step: runs its maps under the job's partitioner, and tiles their runs with spans."""

import time
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle, islice, pairwise

from unskew.errors import RecordError
from unskew.operators.context import MERGE_PERCENT, TABLE_PERCENT
from unskew.operators.joins import JoinRecipe
from unskew.operators.needs import extents_of, spills_of
from unskew.operators.recipes import Recipe
from unskew.operators.reducing import Partners, Span
from unskew.operators.sinks import ToLoads
from unskew.operators.sources import Sample
from unskew.operators.spills import Placement, Spill, ToRuns
from unskew.operators.work import Pipeline, Rehearsal, Split
from unskew.planning.bdcp import assign, measured_speeds
from unskew.planning.joins import tile_join
from unskew.planning.placing import span_shares
from unskew.planning.tiling import (
    Tile,
    cut_records,
    distinct_speeds,
    heavy_places,
    sampled_costs,
    sampling_step,
    tile,
    waves_of,
)
from unskew.reporting.steps import StepLog
from unskew.runtime.channel import Submission
from unskew.runtime.execution import Execution, OnTask
from unskew.runtime.feeds import Feed
from unskew.runtime.mapping import mapped, saved
from unskew.runtime.phases import Finished
from unskew.shuffle.cost import COST_PER_S
from unskew.shuffle.partitions import PREFIX_SIZE, prefix_of
from unskew.shuffle.runs import INDEXED_SIZE, Run
from unskew.shuffle.spans import Cut, stretches

# Up to this many records, `check_merge` keeps keys whole: slices could be too short to check.
_CHECKED_WHOLE = 100_000
# What a key in BDCP's table takes, in the driver and in each worker.
_TABLE_ROW_SIZE = 200
_MOST_TABLE_ROWS = 2_000_000
# As in Hadoop, reducers start to fetch once this share of the maps is done.
_SLOW_START = 0.05
_UNEQUAL_LINKS = 1.5
# So many that two of the heaviest keys seldom share one.
_LEAST_BUCKETS = 1 << 15

Bounds = tuple[Cut | None, Cut | None]


class Partitioning:
    def __init__(self, execution: Execution, operation: Recipe, reads_all: bool) -> None:
        self._reads_all = reads_all
        self._execution, self._operation = execution, operation
        self._options = execution.program.options
        self._nodes = execution.phases.census.nodes
        self._workers = len(self._nodes)
        own = operation.placement
        self._reducers = (own and own.reducers) or self._options.reducers or execution.workers
        # The worker that each reducer is planned for.
        self._hosts = list(islice(cycle(self._nodes), self._reducers))
        self._folder = execution.new_folder()
        name = str(self._options.partitioner)
        name = name if own is None else "balanced" if own.balances else "hadoop"
        self._step = StepLog(operation.name, name, self._nodes, operation.descending)

    def shuffle(self, feeds: Sequence[Feed]) -> list[Feed]:
        """The feeds of the step's reduce tasks."""
        partitioner = self._options.partitioner
        if (own := self._operation.placement) is not None:
            placement = Placement(None, own_reducers=self._reducers)
            if own.balances and self._reducers > 1:
                return self._balanced(feeds, placement)
            return self._numbered(feeds, placement, _SLOW_START)
        if partitioner == "auto":
            return self._auto(feeds)
        if partitioner == "range":
            return self._range(self._execution.rereadable(feeds))
        if partitioner == "bdcp":
            return self._bdcp(self._execution.rereadable(feeds))
        function = self._execution.program.partition_function
        return self._numbered(feeds, Placement(self._reducers, function), _SLOW_START)

    def _auto(self, feeds: Sequence[Feed]) -> list[Feed]:
        placement = Placement(None if self._operation.is_sort else 0)
        spills = self._spills(feeds, placement)
        runs = [spill.run for spill in spills]
        waves = waves_of(sum(run.size for run in runs), len(runs), self._workers)
        # Steals mend a misjudged span, but no one steals from a whole task or under a limit.
        waves = max(waves, 2 if self._operation.has_whole_tasks else 1 if self._reads_all else 4)
        count = self._options.reducers or self._workers * waves
        is_join = isinstance(self._operation, JoinRecipe)
        if isinstance(self._operation, JoinRecipe) and self._execution.journal is None:
            return self._join(self._operation, spills, count)
        divides = self._operation.is_divisible and (
            self._reads_all or self._operation.is_sort or is_join
        )
        if self._options.check_merge and self._operation.has_merge:
            divides &= sum(run.records[-1] for run in runs) > _CHECKED_WHOLE
        if self._execution.journal is not None:
            return self._units(runs, placement, count, divides)
        costs = _costs(runs, divides, count)
        # Each further task of a program costs a start, and may print a total of its own.
        isolates = not divides and not self._operation.has_whole_tasks
        alone = heavy_places(costs, self._workers) if isolates else set()
        feeds = []
        if self._options.reducers:
            tiles = tile(costs, count)
        else:
            # The scheduler gives the heaviest span to the fastest worker.
            tiles = tile(costs, count, alone, self._speeds(runs))
        for low, high, cost in tiles:
            divided = frozenset().union(*(cut.divided_keys for cut in (low, high) if cut))
            span = self._span(runs, placement, low, high)
            span = span._replace(cost=cost, may_divide_keys=divides, divided_keys=divided)
            is_one_key = (low or min(costs, default=None)) in alone
            feeds.append(self._feed(span)._replace(is_one_key=is_one_key))
        return feeds

    def _speeds(self, runs: Sequence[Run]) -> list[float]:
        """Those of the links, if they differ by much; otherwise those that the maps showed."""
        workers, (_, bytes_per_s) = Counter(self._nodes.values()), self._execution.phases.census
        if len(workers) > 1 and bytes_per_s:
            held, cost = self._execution.files.held(extents_of(runs)), sum(r.cost for r in runs)
            shares = span_shares(held, cost, workers, bytes_per_s, COST_PER_S)
            if max(shares.values()) > _UNEQUAL_LINKS * min(shares.values()):
                return distinct_speeds([shares[node] for node in self._nodes.values()])
        return distinct_speeds(self._execution.phases.rates)

    def _units(
        self, runs: Sequence[Run], placement: Placement, count: int, divides: bool
    ) -> list[Feed]:
        """Spans of whole keys, whose bounds hold in another run. Only steals divide a key."""
        count *= 1 if self._options.reducers else self._execution.units_per_worker
        bounds = self._decided(lambda: tile(_costs(runs, False, count), count))
        spans = (self._span(runs, placement, *own) for own in bounds)
        return [self._feed(span._replace(may_divide_keys=divides)) for span in spans]

    def _decided(self, make: Callable[[], Sequence[Tile[Cut]]]) -> list[Bounds]:
        def starts() -> list[str]:
            return [own.low.position.hex() for own in make() if own.low is not None]

        cuts = [Cut(bytes.fromhex(start)) for start in self._execution.decide("bounds", starts)]
        return list(pairwise([None, *cuts, None]))

    def _join(self, recipe: JoinRecipe, spills: Sequence[Spill], count: int) -> list[Feed]:
        sides: list[list[Run]] = [[], []]
        heavy = [Counter[bytes](), Counter[bytes]()]
        for run, _, keys, *_ in spills:
            sides[run.side].append(run)
            whole = (key for key in keys if len(key.position) < INDEXED_SIZE)
            heavy[run.side].update({key.position: key.records for key in whole})
        # The maps tell nothing of the workers' speeds, since the two sides go at different paces.
        feeds = []
        for own in tile_join(sides, heavy, count, recipe.only_filters):
            span = Span(
                recipe, own.runs, PREFIX_SIZE, self._folder, own.cost, True, own.divided_keys
            )
            partners = Partners(own.partners, own.driving_side, own.fanouts)
            feeds.append(self._feed(span._replace(partners=partners)))
        return feeds

    def _range(self, feeds: Sequence[Feed]) -> list[Feed]:
        started_s, placement, folder = (
            time.monotonic(),
            Placement(None),
            self._execution.new_folder(),
        )
        sampled, _, _ = self._sample(feeds, placement, folder)
        costs = cut_records([run for run, _ in sampled])
        bounds = self._decided(lambda: tile(costs, self._reducers))
        bounds += [(Cut(b""), Cut(b""))] * (self._reducers - len(bounds))
        self._execution.files.release(folder)
        self._step.sample_s = time.monotonic() - started_s
        return self._planned(feeds, placement, bounds, _SLOW_START)

    def _bdcp(self, feeds: Sequence[Feed]) -> list[Feed]:
        started_s = time.monotonic()
        placement, folder = Placement(self._workers), self._execution.new_folder()
        runs, ratio, mappers = self._sample(feeds, placement, folder)
        made, speeds = self._rehearse(runs, placement, folder)
        self._step.speeds = speeds
        produced = {key: {str(n): c / ratio for n, c in own.items()} for key, own in made.items()}
        sizes = {key: sum(own.values()) for key, own in produced.items()}
        hosts, hosted = self._hosts, Counter(self._hosts)
        is_equal = len(set(speeds.values())) == 1
        # Unequal reducers are tied to the workers that were measured, and share those workers.
        shares = [1 if is_equal else speeds[host] / hosted[host] for host in hosts]
        nodes = [str(self._nodes[host]) for host in hosts]
        table = assign(sizes, shares, nodes, produced if len(set(nodes)) > 1 else None)
        if self._execution.journal is not None:
            own = self._execution.decide("table", lambda: [(k.hex(), n) for k, n in table.items()])
            table = {bytes.fromhex(key): reducer for key, reducer in own}
        table_path = saved(table, self._folder)
        self._step.sample_s = time.monotonic() - started_s
        # The locality rule holds only if each split is mapped where it was rehearsed.
        feeds = (
            [feed._replace(home=node) for feed, node in zip(feeds, mappers, strict=True)]
            if len(set(nodes)) > 1
            else feeds
        )
        spans = self._numbered(feeds, Placement(self._reducers, table_path=table_path), 0)
        if is_equal:
            return spans
        return [feed._replace(worker=host) for feed, host in zip(spans, hosts, strict=True)]

    def _balanced(self, feeds: Sequence[Feed], placement: Placement) -> list[Feed]:
        """BDCP on exact sizes. The maps' output is kept and weighed, since a sample reruns them."""
        started_s, buckets = time.monotonic(), max(_LEAST_BUCKETS, 16 * self._reducers)
        feeds = self._execution.spooled("map", feeds)
        mapped_s = time.monotonic()
        weighed = self._execution.pour("weigh", feeds, ToLoads(self._operation, buckets))
        loads = map(sum, zip(*(own for _, own in weighed), strict=True))
        sizes = {prefix_of(bucket): load for bucket, load in enumerate(loads) if load}
        chosen = assign(sizes, [1] * self._reducers)
        table = array("I", (chosen.get(prefix_of(bucket), 0) for bucket in range(buckets)))
        self._step.sample_s = time.monotonic() - mapped_s
        spans = self._numbered(feeds, placement._replace(table_path=saved(table, self._folder)), 0)
        self._step.map_s += mapped_s - started_s
        return spans

    def _rehearse(
        self, runs: Sequence[tuple[Run, int]], placement: Placement, folder: str
    ) -> tuple[dict[bytes, dict[int, int]], dict[int, float]]:
        """The sampled records that each node made of each key, and each worker's speed."""
        rows = min(_MOST_TABLE_ROWS, max(1000, self._execution.memory // 6 // _TABLE_ROW_SIZE))
        makers, submissions = {run.path: node for run, node in runs}, []
        for number, worker in enumerate(self._nodes):
            span = self._span([run for run, _ in runs], placement, *_partition(number))
            work = Rehearsal(span._replace(folder=folder), rows // self._workers + 1, makers)
            submissions.append(
                Submission(work, span.cost, worker, may_back_up=True, memory=MERGE_PERCENT)
            )
        tasks = self._execution.phases.run("rehearse", submissions, counts=False)
        self._execution.files.release(folder)
        commits = [task.commit for task in tasks]
        speeds = measured_speeds([c.work for c in commits], [c.busy_s for c in commits])
        made = {key: own for task in tasks for key, own in task.result.items()}
        return made, dict(zip(self._nodes, speeds, strict=True))

    def _sample(
        self, feeds: Sequence[Feed], placement: Placement, folder: str
    ) -> tuple[list[tuple[Run, int]], float, list[int]]:
        """The sample's runs with their nodes, its share of the records, and each feed's node."""
        sink, submissions = self._sink(len(feeds), placement, folder), []
        for seed, feed in enumerate(feeds):
            assert isinstance(feed.source, Split)
            sample = Sample(feed.source, self._options.sample_ratio, seed)
            work = Pipeline(sample, feed.rows, sink._replace(side=feed.side))
            submission = Submission(work, sample.cost, may_back_up=True, memory=TABLE_PERCENT)
            submissions.append(self._execution.near(submission, feed))
        tasks = self._execution.phases.run("sample", submissions, counts=False)
        sampled = sum(task.result.read[0] for task in tasks)
        total = sum(task.result.read[1] for task in tasks)
        known = {**self._nodes, **self._execution.phases.census.nodes}
        nodes = [known.get(task.commit.worker, -1) for task in tasks]
        runs = [
            (spill.run, node)
            for task, node in zip(tasks, nodes, strict=True)
            for spill in task.result.written
        ]
        return runs, sampled / total if total else 1, nodes

    def _numbered(self, feeds: Sequence[Feed], placement: Placement, start: float) -> list[Feed]:
        return self._planned(feeds, placement, list(map(_partition, range(self._reducers))), start)

    def _planned(
        self, feeds: Sequence[Feed], placement: Placement, bounds: Sequence[Bounds], start: float
    ) -> list[Feed]:
        """Each reducer's node fetches as the maps end, from when the share `start` of them has."""
        homes, unfetched = [self._nodes[host] for host in self._hosts], list[Run]()

        def fetch_ahead(task: Finished, share: float) -> None:
            unfetched.extend(spill.run for spill in spills_of(task.result))
            if start <= share < 1 and unfetched:
                self._step.first_fetch_s = self._step.first_fetch_s or time.monotonic()
                by_node: dict[int, list[Run]] = {}
                for home, (low, high) in zip(homes, bounds, strict=True):
                    by_node.setdefault(home, []).extend(stretches(unfetched, low, high))
                for node, runs in by_node.items():
                    self._execution.files.prefetch(node, extents_of(runs))
                unfetched.clear()

        is_spread = len(set(self._nodes.values())) > 1
        spills = self._spills(feeds, placement, fetch_ahead if is_spread else None)
        runs = [spill.run for spill in spills]
        return [
            self._feed(self._span(runs, placement, *own))._replace(home=home if is_spread else None)
            for own, home in zip(bounds, homes, strict=True)
        ]

    def _spills(
        self, feeds: Sequence[Feed], placement: Placement, on_task: OnTask | None = None
    ) -> list[Spill]:
        started_s = time.monotonic()
        sink = self._sink(len(feeds), placement, self._folder)
        spills = mapped(self._execution, feeds, sink, on_task)
        if placement.function is not None:
            _require_one_partition_a_key(spills)
        heavy = (
            (key.position[placement.prefix_size :], key.label, key.records)
            for spill in spills
            for key in spill.heavy_keys
            if key.records
        )
        records = sum(spill.records for spill in spills)
        self._step.add_map(records, len(spills), heavy, started_s, time.monotonic())
        self._step.add_workers(self._execution.phases.census.nodes)  # some may have joined
        self._execution.steps.append(self._step)
        return spills

    def _sink(self, tasks: int, placement: Placement, folder: str) -> ToRuns:
        # The indexes together have some hundreds of rows for each span that may be cut.
        resolution = 256 * max(self._workers, self._reducers) // max(1, tasks)
        return ToRuns(self._operation, placement, min(2048, resolution), folder)

    def _span(
        self, runs: Sequence[Run], placement: Placement, low: Cut | None, high: Cut | None
    ) -> Span:
        own = [run for run in stretches(runs, low, high) if run.firsts]
        is_join = isinstance(self._operation, JoinRecipe)
        return Span(
            self._operation,
            [run for run in own if not run.side],
            placement.prefix_size,
            self._folder,
            sum(run.cost for run in own),
            check_merge=self._options.check_merge,
            partners=Partners([run for run in own if run.side], 0, {}) if is_join else None,
        )

    def _feed(self, span: Span) -> Feed:
        self._step.reducers += 1
        return Feed(span, step=self._step, folder=self._folder)


def _costs(runs: Sequence[Run], divide_keys: bool, spans: int) -> dict[Cut, float]:
    step = sampling_step(sum(run.size for run in runs), spans)
    return sampled_costs(runs, divide_keys, spans, step)


def _partition(number: int) -> tuple[Cut, Cut]:
    return Cut(prefix_of(number)), Cut(prefix_of(number + 1))


def _require_one_partition_a_key(spills: Sequence[Spill]) -> None:
    """Catches a function, such as one that uses hash(None), that differs by process."""
    partitions: dict[bytes, bytes] = {}
    keys = (key for spill in spills for key in spill.heavy_keys if key.is_placed)
    for position, label, *_ in keys:
        prefix, key = position[:PREFIX_SIZE], position[PREFIX_SIZE:]
        if len(position) < INDEXED_SIZE and partitions.setdefault(key, prefix) != prefix:
            raise RecordError(
                f"the partitioner sent the key {label!r} to two reducers; it must give equal "
                "keys the same number, in every process"
            )
