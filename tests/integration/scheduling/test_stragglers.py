"""Steals, divided keys, checkpoints and backups on real workers. The answer must not show them."""

import ctypes
import gzip
import itertools
import os
import random
import signal
import time
from collections import Counter
from operator import itemgetter

import pytest

import unskew
from tests.support.processes import is_running, names_in, wait_until
from tests.support.sequential import Sequential, bag, lines_by_part, list_values

RUNS_ON_RAY = True

NUMBERS = range(2000)
# One map task and one reduce task, so that a second worker can join in only by stealing.
ONE_TASK = {"split_size": "1GB", "reducers": 1}


@pytest.fixture(scope="module")
def one_worker_engine():
    """An engine that has no one to steal, and whose tasks end before their first checkpoint."""
    with unskew.Engine(workers=1, checkpoint_s=3600) as started:
        yield started


@pytest.fixture(scope="module")
def checkpointing_engine():
    with unskew.Engine(workers=1, checkpoint_s=0.03) as started:
        yield started


@pytest.fixture(scope="module")
def racing_engine():
    """Its checkpoints come so often that they race with steals and with the ends of tasks."""
    with unskew.Engine(workers=3, checkpoint_s=0.001) as started:
        yield started


def no_delay(value):
    return value


@pytest.fixture
def check(engine, one_worker_engine, tmp_path):
    """Runs `job(data, visit)`, requires the sequential answer, and returns the report."""
    outputs = (tmp_path / f"out{number}" for number in itertools.count())

    def run(data, **options):
        out = next(outputs)
        report = data.map(repr).write_text(out, **options).report.to_dict()
        assert all(name.startswith(("part-", "_SUCCESS", "_report")) for name in names_in(out))
        return report | {
            "parts": lines_by_part(out),
            "lines": list(itertools.chain(*lines_by_part(out))),
        }

    def checked(job, records, visit, *, data=None, engine=engine, **options):
        data = data or unskew.from_items(records)
        # The order of keys is the engine's own, so that comes from a run without cuts.
        fixed = {name: options[name] for name in ("partitioner", "reducers") if name in options}
        fixed = fixed if "partitioner" in fixed else ONE_TASK
        calm = run(job(data, no_delay), engine=one_worker_engine, **fixed)
        expected = job(Sequential(records), no_delay).map(repr).collect()
        assert bag(calm["lines"]) == bag(expected)
        if job in (map_job, sort_job, descending_sort_job):
            assert calm["lines"] == expected
        # The tests count the visits, to which the check of a merge would add its own.
        report = run(job(data, visit), engine=engine, check_merge=False, **options)
        assert report["lines"] == calm["lines"]
        assert report["counters"] == calm["counters"]
        return report | {"calm parts": calm["parts"]}

    return checked


# Jobs on pairs. Each calls `visit` on every value, in the phase that is to straggle.


def counted(visit, value):
    unskew.increment("visits")
    return visit(value)


def map_job(data, visit):
    return data.map(lambda pair: (pair[0], counted(visit, pair[1])))


def sort_job(data, visit):
    return map_job(data.sort(itemgetter(0)), visit)


def descending_sort_job(data, visit):
    return map_job(data.sort(itemgetter(0), descending=True), visit)


def group_job(data, visit, **functions):
    def reduce(key, values):
        yield key, [counted(visit, value) for value in values]

    return data.reduce_groups(reduce, **functions)


def concatenated(key, results):
    unskew.increment("merges")
    yield key, [value for result in results for value in result]


def merge_job(data, visit):
    return group_job(data, visit, merge=concatenated)


def ordered_merge_job(data, visit):
    return group_job(data, visit, merge=concatenated, order_by=lambda value: value % 5)


def map_then_group_job(data, visit):
    return map_job(data, visit).reduce_groups(list_values)


SMALL_KEYS = [(number % 500, number) for number in NUMBERS]
ONE_KEY = [("hot", number) for number in NUMBERS]
HOT_AND_SMALL = [(250 if number % 10 else number // 4, number) for number in NUMBERS]

PHASES = pytest.mark.parametrize(
    ("job", "pairs"),
    [(map_then_group_job, SMALL_KEYS), (group_job, SMALL_KEYS), (merge_job, ONE_KEY)],
    ids=["map", "reduce", "inside a key"],
)


def is_first(mark):
    """True for one caller in the whole job, whose pid the mark then holds."""
    try:
        mark.symlink_to(str(os.getpid()))
    except FileExistsError:
        return False
    return True


def pid_in(mark):
    assert mark.is_symlink(), f"{mark.name!r} never happened"
    return int(os.readlink(mark))


def sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


class VisitLog:
    """Notes which process saw which value."""

    def __init__(self, folder, pause_s=0):
        self.folder, self.pause_s = folder / "seen", pause_s
        self.folder.mkdir()

    def __call__(self, value):
        with open(self.folder / str(os.getpid()), "a") as log:
            log.write(f"{value}\n")
        self.pause()
        return value

    def pause(self):
        time.sleep(self.pause_s)

    def workers(self):
        return len(os.listdir(self.folder))

    def values(self):
        logs = (log.read_text().split() for log in self.folder.iterdir())
        return sorted(map(int, itertools.chain(*logs)))


class SlowWhileAlone(VisitLog):
    """Slow until a second worker joins in. No race: a lone worker would need many seconds."""

    def __init__(self, folder, pause_s=0.01):
        super().__init__(folder, pause_s)

    def pause(self):
        if self.workers() < 2:
            super().pause()


@PHASES
def test_an_idle_worker_takes_the_tail_of_a_slow_task(check, tmp_path, job, pairs):
    drag = SlowWhileAlone(tmp_path)
    report = check(job, pairs, drag, **ONE_TASK)
    assert report["steals"] >= 1 and drag.workers() >= 2
    assert drag.values() == list(NUMBERS)
    assert (report["retries"], report["backups"]) == (0, 0)
    [step] = report["steps"]
    assert sum(worker["records"] for worker in step["workers"]) == len(pairs)
    assert step["divided_keys"] == (job is merge_job)


@pytest.mark.parametrize("name", ["in.txt", "in.gz"])
def test_a_slow_task_of_text_is_stolen_from(check, tmp_path, name):
    # So short that a gzip unpacks into one piece.
    content = "".join(f"{number}\r\n" for number in range(700)).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name == "in.gz" else content)
    data = unskew.read_text(tmp_path / name).map(lambda line: ("k", int(line)))
    pairs, drag = [("k", number) for number in range(700)], SlowWhileAlone(tmp_path, pause_s=0.03)
    assert check(map_job, pairs, drag, data=data, **ONE_TASK)["steals"] >= 1
    assert drag.values() == list(range(700))


def test_costly_keys_that_look_small_are_shared_out(check, tmp_path):
    drag = SlowWhileAlone(tmp_path, pause_s=0.1)

    def visit(number):
        return drag(number) if 100 <= number < 200 else number

    # Sorted, the costly twentieth lies together, well inside the first of three equal spans.
    report = check(sort_job, [(number, number) for number in NUMBERS], visit, reducers=3)
    assert report["steals"] >= 1 and drag.workers() >= 2
    assert drag.values() == list(range(100, 200))


@pytest.mark.parametrize("reducers", [1, None], ids=["by a steal", "by the plan"])
@pytest.mark.parametrize("job", [sort_job, descending_sort_job, merge_job, ordered_merge_job])
def test_a_hot_key_is_divided_and_its_values_keep_their_order(check, tmp_path, job, reducers):
    drag, hot = SlowWhileAlone(tmp_path), [number for key, number in HOT_AND_SMALL if key == 250]
    hot_set = set(hot)

    def visit(number):
        return drag(number) if number in hot_set else number

    report = check(job, HOT_AND_SMALL, visit, reducers=reducers)
    assert drag.workers() >= 2
    assert drag.values() == hot
    assert report["steals"] >= 1 or reducers is None
    [step] = report["steps"]
    assert step["divided_keys"] >= 1 or job in (sort_job, descending_sort_job)
    assert step["held_up_by"] is None


@pytest.mark.parametrize("reducers", [1, None], ids=["by a steal", "by the plan"])
def test_a_hot_key_of_a_fold_is_divided_and_its_values_keep_their_order(check, tmp_path, reducers):
    drag = SlowWhileAlone(tmp_path, pause_s=0.1)

    def folding(data, visit):
        def concatenate(left, right):
            if len(right) > 1:  # what a map task has folded already
                visit(right[0])
            return left + right

        return data.map(lambda pair: (pair[0], [pair[1]])).reduce_by_key(concatenate)

    report = check(folding, ONE_KEY, drag, split_size=400, reducers=reducers)
    assert drag.workers() >= 2
    assert report["steps"][0]["divided_keys"] == 1


def test_equal_keys_in_a_sort_are_spread_evenly_in_input_order(check):
    pairs = [("same", number) for number in range(10_000)]
    report = check(sort_job, pairs, no_delay, reducers=5)
    # The bounds are estimates, which vary with the steals among the maps.
    assert list(map(len, report["parts"])) == pytest.approx([2000] * 5, rel=0.4)


def test_a_key_without_a_merge_reaches_one_call_and_is_named_in_the_report(engine, tmp_path):
    def count(key, values):
        seen = 0
        for seen, _ in enumerate(values, 1):
            if key == "whale" and seen % 20 == 0:
                time.sleep(0.01)
        unskew.increment("calls")
        yield key, seen

    pairs = [("whale", number) for number in NUMBERS] + [(str(key), 0) for key in range(50)]
    data = unskew.from_items(pairs).reduce_groups(count)
    report = data.write_text(tmp_path / "out", engine=engine).report
    expected = [f"{key}\t{size}" for key, size in Counter(key for key, _ in pairs).items()]
    assert bag(itertools.chain(*lines_by_part(tmp_path / "out"))) == bag(expected)
    assert report.to_dict()["counters"] == {"calls": 51}
    [step] = report.to_dict()["steps"]
    assert step["divided_keys"] == 0
    assert (step["held_up_by"]["key"], step["held_up_by"]["records"]) == ("whale", 2000)
    assert any("'whale'" in line and "`merge`" in line for line in str(report).splitlines())


@pytest.mark.parametrize("workers", ["one", "three"])
def test_a_death_after_one_slice_has_finished_repeats_no_id(
    check, engine, one_worker_engine, tmp_path, workers
):
    def job(data, visit):
        def reduce(key, values):
            ids = list(values)
            unskew.increment("ids", len(ids))
            yield key, visit(ids)

        return data.reduce_groups(reduce, merge=concatenated)

    def die_in_a_later_slice(ids):
        if not is_first(tmp_path / "slice") and is_first(tmp_path / "death"):
            sigkill()
        return ids

    # A lone worker has committed the first slice by the time that it starts on the second.
    options = {"engine": one_worker_engine if workers == "one" else engine, "reducers": 4}
    pairs = [("hot", number) for number in range(100_000)]
    report = check(job, pairs, die_in_a_later_slice, **options)
    assert not is_running(pid_in(tmp_path / "death"))
    assert (report["retries"], report["steps"][0]["divided_keys"]) == (1, 1)


@PHASES
@pytest.mark.parametrize("who", ["victim before the cut", "victim after the cut", "thief"])
def test_a_death_around_a_steal_changes_nothing(check, tmp_path, job, pairs, who):
    drag = SlowWhileAlone(tmp_path)

    def visit(number):
        is_first(tmp_path / "victim")
        if who == "victim before the cut" and is_first(tmp_path / "death"):
            sigkill()
        drag(number)
        is_victim = pid_in(tmp_path / "victim") == os.getpid()
        is_doomed = drag.workers() > 1 and is_victim == (who != "thief")
        if is_doomed and is_first(tmp_path / "death"):
            sigkill()
        return number

    report = check(job, pairs, visit, **ONE_TASK)
    assert not is_running(pid_in(tmp_path / "death"))
    assert report["retries"] == 1 and report["steals"] >= 1


def test_a_retry_after_an_exception_repeats_only_its_call(check, tmp_path):
    drag = SlowWhileAlone(tmp_path)

    def visit(number):
        is_first(tmp_path / "victim")
        drag(number)
        is_victim = pid_in(tmp_path / "victim") == os.getpid()
        if is_victim and drag.workers() > 1 and is_first(tmp_path / "error"):
            raise ConnectionError("try again")
        return number

    report = check(map_job, SMALL_KEYS, visit, retries=1, **ONE_TASK)
    assert report["retries"] == 1 and report["steals"] >= 1
    assert len(drag.values()) == len(NUMBERS) + 1


@pytest.mark.parametrize(
    ("job", "pairs"),
    [(map_job, SMALL_KEYS), (group_job, SMALL_KEYS), (merge_job, ONE_KEY)],
    ids=["map", "reduce", "inside a key"],
)
def test_a_task_that_hangs_once_is_backed_up(check, tmp_path, job, pairs):
    def visit(number):
        if number == 1234 and is_first(tmp_path / "hang"):
            time.sleep(60)
        return number

    report = check(job, pairs, visit, backups=True)
    assert not is_running(pid_in(tmp_path / "hang"))
    assert report["backups"] >= 1 and report["retries"] == 0


@pytest.mark.parametrize("hangs_in", ["sample", "rehearsal"])
def test_a_hang_before_the_map_phase_is_backed_up(tmp_path, hangs_in):
    def visit(phase, value):
        if phase == hangs_in and is_first(tmp_path / "hang"):
            time.sleep(600)
        return value

    pairs = unskew.from_items(range(900)).map(lambda n: visit("sample", (n % 9, 1)))
    counts = pairs.reduce_groups(lambda key, ones: [visit("rehearsal", sum(ones))])
    with unskew.Engine(workers=2):
        assert counts.collect(partitioner="bdcp", backups=True) == [100] * 9
    assert not is_running(pid_in(tmp_path / "hang"))


def test_a_cut_that_is_accepted_after_a_backup_has_begun_doubles_nothing(check, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    drag = SlowWhileAlone(tmp_path)

    def visit(number):
        if number == -1:  # keeps the other worker from asking for a cut too soon
            wait_until((tmp_path / "stuck").is_symlink)
            return number
        if number == 30 and is_first(tmp_path / "stuck"):
            # PyDLL keeps the GIL, so no cut is answered until the backup opens the other end.
            os.close(ctypes.PyDLL(None).open(bytes(fifo), os.O_RDONLY))
            # The backup covers the tail too, so it must not outlive the cut.
            wait_until(lambda: not is_running(pid_in(tmp_path / "backup")), timeout_s=15)
        elif number == 30 and is_first(tmp_path / "backup"):
            os.close(os.open(fifo, os.O_WRONLY))
            time.sleep(60)
        is_backup_replaying = number <= 30 and (tmp_path / "stuck").is_symlink()
        return number if is_backup_replaying else drag(number)

    data = unskew.from_items(ONE_KEY).union(unskew.from_items([("other", -1)]))
    with unskew.Engine(workers=2) as pair:
        options = {"data": data, "engine": pair, "backups": True, **ONE_TASK}
        report = check(map_job, [*ONE_KEY, ("other", -1)], visit, **options)
        assert not is_running(pid_in(tmp_path / "backup"))
    assert report["backups"] >= 1 and report["steals"] >= 1


def three_shuffle_job(data, visit):
    """Three shuffles. The last one's ties show the order in which the others gave their keys."""
    spread = merge_job(map_job(data, visit), visit).flat_map(
        lambda group: [(value % 3, (place, value)) for place, value in enumerate(group[1])]
    )

    def reduce(key, values):
        yield key, [counted(visit, value) for _, value in values]

    ranked = spread.reduce_groups(reduce, merge=concatenated, order_by=lambda value: value)
    pairs = ranked.flat_map(
        lambda group: [(place % 2, value) for place, value in enumerate(group[1])]
    )
    return sort_job(pairs, visit)


class RandomFaults:
    """Pauses at random values, and at a few others does each of `strikes` once."""

    def __init__(self, folder, seed, strikes):
        chance, self.folder = random.Random(seed), folder
        self.pauses_s = {number: chance.uniform(0, 0.008) for number in chance.sample(NUMBERS, 60)}
        # `chained` visits each value once in each of its four phases.
        numbers = chance.sample(NUMBERS, len(strikes))
        self.strikes = {
            number: (strike, chance.randrange(4))
            for number, strike in zip(numbers, strikes, strict=True)
        }

    def __call__(self, number):
        if number in self.pauses_s:
            time.sleep(self.pauses_s[number])
        if number in self.strikes:
            strike, due = self.strikes[number]
            if next(n for n in itertools.count() if is_first(self._mark(number, n))) == due:
                strike()
        return number

    def _mark(self, number, visit):
        return self.folder / f"visit {visit} to {number}"

    def victims(self):
        return [pid_in(self._mark(number, due)) for number, (_, due) in self.strikes.items()]


def hang():
    time.sleep(60)


@pytest.mark.parametrize(
    ("seed", "strikes"),
    [(1, []), (4, [sigkill] * 3), (5, [hang, sigkill])],
    ids=["only cuts", "three deaths", "a hang and a death"],
)
def test_racing_cuts_leave_chained_shuffles_unchanged(
    check, racing_engine, tmp_path, seed, strikes
):
    mishaps = RandomFaults(tmp_path, seed, strikes)
    options = {"engine": racing_engine, "reducers": 1 + seed % 2, "split_size": "1GB"}
    report = check(three_shuffle_job, HOT_AND_SMALL, mishaps, backups=hang in strikes, **options)
    assert report["steals"] + report["checkpoints"] >= 2
    assert not any(map(is_running, mishaps.victims()))
    assert report["retries"] == strikes.count(sigkill)
    assert bool(report["backups"]) == (hang in strikes)


def test_cuts_that_race_with_the_end_of_their_tasks_show_no_record_twice(
    check, racing_engine, tmp_path
):
    chance, pairs = random.Random(0), HOT_AND_SMALL[:120]
    pauses_s = [chance.choice([0, 0, 0.01, 0.03]) for _ in pairs]
    log = VisitLog(tmp_path)

    def visit(number):
        time.sleep(pauses_s[number])
        return log(number)

    # Tasks of a few records each, which are often over by the time that a cut reaches them.
    report = check(map_job, pairs, visit, engine=racing_engine, split_size=100)
    assert report["steals"] + report["checkpoints"] >= 1
    assert log.values() == list(range(120))


@pytest.mark.parametrize(
    ("job", "pairs"),
    [(map_job, ONE_KEY[:400]), (sort_job, SMALL_KEYS[:400]), (merge_job, ONE_KEY[:400])],
    ids=["map", "reduce", "inside a key"],
)
def test_a_crash_repeats_only_the_work_since_a_checkpoint(
    check, checkpointing_engine, tmp_path, job, pairs
):
    log = VisitLog(tmp_path, pause_s=0.002)

    def visit(number):
        if number == 350 and is_first(tmp_path / "death"):
            sigkill()
        return log(number)

    report = check(job, pairs, visit, engine=checkpointing_engine, **ONE_TASK)
    assert not is_running(pid_in(tmp_path / "death"))
    assert report["checkpoints"] >= 1 and (report["retries"], report["steals"]) == (1, 0)
    repeated = [number for number, visits in Counter(log.values()).items() if visits > 1]
    assert repeated == list(range(350 - len(repeated), 350))
    assert 0 not in repeated
    assert len(report["parts"]) == 1


def test_checkpoints_leave_one_part_for_each_reducer_under_hash(
    check, checkpointing_engine, tmp_path
):
    log, pairs = VisitLog(tmp_path, pause_s=0.002), [(number // 4, number) for number in range(400)]
    report = check(
        merge_job, pairs, log, engine=checkpointing_engine, partitioner="hash", reducers=2
    )
    assert report["checkpoints"] >= 1
    assert len(report["parts"]) == 2
    assert report["parts"] == report["calm parts"]
    assert log.values() == list(range(400))
    assert report["steps"][0]["divided_keys"] == 0


@pytest.mark.parametrize(
    "partitioner",
    ["hash", "range", "bdcp", lambda key, reducers: 0],
    ids=["hash", "range", "bdcp", "function"],
)
def test_a_fixed_partitioner_never_steals_or_divides(check, partitioner):
    def job(data, visit):
        def reduce(key, values):
            unskew.increment("calls")
            yield key, list(map(visit, values))

        return map_job(data, visit).reduce_groups(reduce, merge=concatenated)

    def visit(number):
        time.sleep(0.002)
        return number

    # Two workers stand idle through both phases.
    report = check(job, HOT_AND_SMALL[:150], visit, partitioner=partitioner, **ONE_TASK)
    assert (report["steals"], report["steps"][0]["divided_keys"]) == (0, 0)
    assert report["counters"]["calls"] == report["counters"]["merges"]
