"""Workers that die, fall silent or meet damage. The answer must not show it."""

import codecs
import ctypes
import gzip
import operator
import os
import resource
import signal
from collections import Counter

import pytest

import unskew
from tests.support.processes import Gate, is_running, names_in, output_of, paths_in, wait_until

LINES = [f"hot w{number % 97} only{number}" for number in range(3000)]


def sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def exit_quietly():
    os._exit(0)


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def raise_connection_error():
    raise ConnectionError("try again")


class Fault:
    """Strikes once in a whole job, at some worker's `call`-th visit to `stage`."""

    def __init__(self, folder, stage, strike, call=1):
        self.mark, self.stage, self.strike, self.calls_left = folder / "struck", stage, strike, call

    def __call__(self, stage):
        self.calls_left -= stage == self.stage
        if stage == self.stage and self.calls_left == 0:
            try:
                self.mark.symlink_to(str(os.getpid()))
            except FileExistsError:
                return
            self.strike()

    def victim(self):
        assert self.mark.is_symlink(), "the fault never struck"
        return int(os.readlink(self.mark))


def two_shuffles(lines, fault):
    """Words by their count. The second reducer shows the order in which its values came."""

    def split(line):
        fault("map")
        unskew.increment("lines")
        return [(word, 1) for word in line.split()]

    def combine(word, counts):
        fault("combine")
        yield word, sum(counts)

    def total(word, counts):
        fault("reduce")
        unskew.increment("words")
        yield word, sum(counts)

    def swap(pair):
        fault("chained map")
        return pair[::-1]

    def gather(count, words):
        for word in words:
            fault("last reduce")
            unskew.increment("written")
            yield count, word

    return (
        lines.flat_map(split).reduce_groups(total, combine=combine).map(swap).reduce_groups(gather)
    )


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "lines.txt"
    path.write_text("\n".join(LINES))
    return unskew.read_text(path)


@pytest.fixture(scope="module")
def faultless_result(engine, lines, tmp_path_factory):
    """The output and the counters of a run with no fault."""
    out = tmp_path_factory.mktemp("calm") / "out"
    report = two_shuffles(lines, lambda stage: None).write_text(out).report.to_dict()
    counts = Counter(" ".join(LINES).split())
    expected = sorted(f"{count}\t{word}" for word, count in counts.items())
    assert sorted(output_of(out).decode().splitlines()) == expected
    assert report["counters"] == {"lines": 3000, "words": len(counts), "written": len(counts)}
    assert report["retries"] == 0
    return output_of(out), report["counters"]


def run_despite(fault, lines, out, **options):
    report = two_shuffles(lines, fault).write_text(out, **options).report.to_dict()
    assert not is_running(fault.victim())
    assert report["retries"] >= 1
    return output_of(out), report["counters"]


@pytest.mark.parametrize(
    ("stage", "strike"),
    [
        ("map", sigkill),
        ("map", exit_quietly),
        ("map", segfault),
        ("combine", segfault),
        ("reduce", sigkill),
        ("chained map", exit_quietly),
        ("last reduce", sigkill),
    ],
)
def test_a_death_in_any_phase_changes_nothing(lines, faultless_result, tmp_path, stage, strike):
    assert (
        run_despite(Fault(tmp_path, stage, strike, call=100), lines, tmp_path / "out")
        == faultless_result
    )


@pytest.mark.parametrize(
    ("partitioner", "stage"),
    [("range", "map"), ("bdcp", "map"), ("bdcp", "reduce")],
    ids=["sample for range", "sample for bdcp", "rehearsal"],
)
def test_a_death_before_the_real_maps_changes_nothing(
    lines, faultless_result, tmp_path, partitioner, stage
):
    fault = Fault(tmp_path, stage, sigkill, call=5)
    output, counters = run_despite(fault, lines, tmp_path / "out", partitioner=partitioner)
    assert sorted(output.splitlines()) == sorted(faultless_result[0].splitlines())
    assert counters == faultless_result[1]


def test_half_a_written_part_is_thrown_away(engine, tmp_path):
    # However the three workers share the records, one of them gets this many.
    fault = Fault(tmp_path, "map", sigkill, call=300)

    def widen(number):
        fault("map")
        return f"{number:03000}"

    unskew.from_items(range(1000)).map(widen).write_text(tmp_path / "out", split_size="1GB")
    assert not is_running(fault.victim())
    assert list(map(int, output_of(tmp_path / "out").split())) == list(range(1000))


class DecoderFault(Fault):
    """Unpacking runs no function of the job, but it does run the handler of decoding errors."""

    def __setstate__(self, state):
        vars(self).update(state)
        codecs.register_error("fault", lambda error: self("unpack") or ("", error.end))


@pytest.mark.parametrize("partitioner", ["auto", "range"])
def test_a_death_halfway_through_a_gzip_repeats_no_line(engine, tmp_path, partitioner):
    numbers = [str(number) for number in range(60_000)]
    halves = ("\n".join(half).encode("utf-16-le") for half in (numbers[:40_000], numbers[40_000:]))
    newline_and_lone_surrogate = b"\n\0\0\xdc"
    (tmp_path / "in.gz").write_bytes(gzip.compress(newline_and_lone_surrogate.join(halves)))
    codecs.register_error("fault", codecs.ignore_errors)
    fault = DecoderFault(tmp_path, "unpack", sigkill)
    lines = unskew.read_text(tmp_path / "in.gz", encoding="utf-16-le", errors="fault")
    mapped = lines.map(lambda line: fault("map") or line)
    assert mapped.sort(lambda line: 0).collect(partitioner=partitioner) == numbers
    assert not is_running(fault.victim())


def test_a_death_while_closing_keeps_the_output(engine, tmp_path):
    fault = Fault(tmp_path, "close", sigkill)

    class Double:
        def __call__(self, number):
            unskew.increment("calls")
            return 2 * number

        def close(self):
            fault("close")

    run = unskew.from_items(range(100)).map(Double).write_text(tmp_path / "out")
    assert not is_running(fault.victim())
    assert list(map(int, output_of(tmp_path / "out").split())) == list(range(0, 200, 2))
    assert run.report.to_dict()["counters"] == {"calls": 100}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_worker_lost_while_idle_is_replaced(number):
    with unskew.Engine(workers=1, heartbeat_timeout_s=1):
        pids = unskew.from_items([0]).map(lambda _: os.getpid())
        [first] = pids.collect()
        os.kill(first, number)
        assert pids.collect() != [first]
        assert not is_running(first)


@pytest.mark.parametrize("stage", ["map", "reduce"])
def test_a_silent_worker_is_replaced(lines, faultless_result, tmp_path, stage):
    with unskew.Engine(workers=2, heartbeat_timeout_s=1):
        fault = Fault(tmp_path, stage, freeze, call=100)
        assert run_despite(fault, lines, tmp_path / "out") == faultless_result


def test_a_worker_that_holds_the_gil_is_not_taken_for_silent(tmp_path):
    with unskew.Engine(workers=1, heartbeat_timeout_s=1):
        # PyDLL keeps the GIL during a call, and sleep(3) returns the seconds that it left out.
        held = unskew.from_items([2]).map(lambda seconds: ctypes.PyDLL(None).sleep(seconds))
        assert held.write_text(tmp_path / "out").report.to_dict()["retries"] == 0
    assert output_of(tmp_path / "out") == b"0\n"


def test_a_death_is_noticed_though_a_forked_child_lives_on(tmp_path):
    def fork_and_die(_):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            signal.pause()
        (tmp_path / str(child)).touch()
        os._exit(3)

    with unskew.Engine(workers=1):
        with pytest.raises(unskew.WorkerError, match="status 3"):
            unskew.from_items([7]).map(fork_and_die).collect()
        wait_until(lambda: not any(is_running(int(pid)) for pid in names_in(tmp_path)))


def test_a_record_that_kills_every_worker_is_named(engine, lines, tmp_path):
    poisoned = lines.map(lambda line: segfault() if line == LINES[1233] else line)
    with pytest.raises(unskew.WorkerError, match=r"lines\.txt', line 1234\b.*SIGSEGV"):
        poisoned.write_text(tmp_path / "out")
    assert names_in(tmp_path) == []
    assert lines.collect() == LINES


@pytest.mark.parametrize("role", ["reduce", "combine"])
def test_a_key_that_kills_every_worker_is_named(engine, role):
    def first(key, values):
        yield key, next(values)

    def die(key, values):
        yield key, os._exit(3) if key == "k17" else next(values)

    pairs = unskew.from_items([(f"k{number % 50}", number) for number in range(500)])
    with pytest.raises(unskew.WorkerError, match=r"'k17'.*status 3"):
        pairs.reduce_groups(**{"reduce": first, role: die}).collect()
    assert len(pairs.reduce_groups(first).collect()) == 50


def test_a_poisoned_job_does_not_harm_its_neighbour(engine, tmp_path):
    gate = Gate(tmp_path)
    neighbour = unskew.from_items(["safe"]).map(gate).write_text(tmp_path / "out", wait=False)
    gate.wait_for()
    with pytest.raises(unskew.WorkerError, match=r"'poison'.*SIGKILL"):
        unskew.from_items(["poison"]).map(lambda _: sigkill()).collect()
    gate.open()
    assert neighbour.report.to_dict()["retries"] == 0
    assert output_of(tmp_path / "out") == b"safe\n"


@pytest.mark.parametrize("damage", ["flip", "truncate", "delete"])
def test_a_damaged_run_is_never_read_as_data(tmp_path, damage):
    scratch = tmp_path / "scratch"

    def damage_a_run():
        files = filter(os.path.isfile, paths_in(scratch, "**/*"))
        run = next(path for path in files if b"payload" in path.read_bytes())
        content = run.read_bytes()
        run.unlink()
        if damage != "delete":
            flipped = content.replace(b"payload", b"paYload", 1)
            run.write_bytes(flipped if damage == "flip" else content[: len(content) // 2])

    fault = Fault(tmp_path, "map", damage_a_run, call=1900)
    (tmp_path / "in").write_text("payload\n" * 2000)
    pairs = unskew.read_text(tmp_path / "in").map(lambda line: fault("map") or ("key", line))
    with (
        unskew.Engine(workers=1, scratch_dir=scratch),
        pytest.raises(unskew.StorageError, match="scratch file"),
    ):
        pairs.reduce_by_key(operator.add).write_text(tmp_path / "out", split_size=4000)
    assert names_in(tmp_path) == ["in", "scratch", "struck"]


@pytest.mark.parametrize("stage", ["map", "combine", "last reduce"])
def test_retries_outlast_a_passing_exception(lines, faultless_result, tmp_path, stage):
    fault = Fault(tmp_path, stage, raise_connection_error, call=100)
    report = two_shuffles(lines, fault).write_text(tmp_path / "out", retries=1).report.to_dict()
    assert is_running(fault.victim())
    assert (output_of(tmp_path / "out"), report["counters"], report["retries"]) == (
        *faultless_result,
        1,
    )


@pytest.mark.parametrize(("options", "attempts"), [({}, 1), ({"retries": 2}, 3)])
def test_a_lasting_exception_is_tried_only_as_often_as_asked(engine, tmp_path, options, attempts):
    def fail(_):
        with open(tmp_path / "attempts", "a") as log:
            log.write("x")
        raise_connection_error()

    with pytest.raises(unskew.UserCodeError, match="try again"):
        unskew.from_items([0]).map(fail).collect(**options)
    assert (tmp_path / "attempts").read_text() == "x" * attempts


def test_a_rehearsals_exception_is_ignored(lines, faultless_result, tmp_path):
    fault = Fault(tmp_path, "reduce", raise_connection_error)
    run = two_shuffles(lines, fault).write_text(tmp_path / "out", partitioner="bdcp")
    assert is_running(fault.victim())
    assert run.report.to_dict()["counters"] == faultless_result[1]
