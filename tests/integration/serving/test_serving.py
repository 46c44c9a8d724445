"""`unskew serve` and its clients, as real processes."""

import enum
import grp
import os
import pty
import resource
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from operator import add, le
from pathlib import Path

import psutil
import pytest

import unskew
from tests.support.processes import (
    Gate,
    is_running,
    names_in,
    output_of,
    printed_by,
    python_process,
    run_python,
    wait_until,
    write_script,
)
from tests.support.unskew_server import running_server


@pytest.fixture
def socket_folder():
    """A socket's path may have only about a hundred bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def test_a_cache_lives_on_the_server_until_its_engine_closes(socket_folder, tmp_path):
    def noted(number):
        with open(tmp_path / "calls", "a") as calls:
            calls.write(".")
        return {"odd": number % 2, "n": number}

    numbers = unskew.from_items(range(10)).map(noted).select("odd", "n").cache()
    with running_server(socket_folder, "--scratch-dir", tmp_path / "scratch") as served:
        with unskew.Engine(address=served.address):
            totals = numbers.aggregate("odd", total=("n", "sum")).sort("odd").to_arrow()
            assert totals.to_pydict() == {"odd": [0, 1], "total": [20, 25]}
            assert len(numbers.join(numbers, "n", how="semi").collect()) == 10
            assert list(tmp_path.glob("scratch/*/cache-*"))
        wait_until(lambda: not list(tmp_path.glob("scratch/*/cache-*")))
    assert (tmp_path / "calls").read_text() == "." * 10


def start_gated_job(server, tmp_path, **options):
    gate, engine = Gate(tmp_path), unskew.Engine(address=server.address)
    numbers = unskew.from_items(range(10)).map(gate)
    run = numbers.write_text(tmp_path / "out", wait=False, engine=engine, **options)
    gate.wait_for(2)
    return gate, run


@pytest.mark.parametrize("partitioner", ["auto", "bdcp", lambda key, count: key % count])
def test_a_job_gives_the_same_records_as_on_an_embedded_engine(server, partitioner):
    @dataclass
    class Point:
        x: int

    def total(key, points):
        unskew.increment("keys")
        yield Point(sum(point.x for point in points))

    points = unskew.from_items(map(Point, range(30_000))).union(unskew.from_items([]))
    totals = points.map(lambda point: (point.x % 100, point)).reduce_groups(total)
    with unskew.Engine(address=Path(server.address)):
        served = totals.collect(partitioner=partitioner)
        assert points.limit(25_000).collect() == list(map(Point, range(25_000)))
    assert all(type(point) is Point for point in served)
    assert sorted(point.x for point in served) == [sum(range(k, 30_000, 100)) for k in range(100)]


def test_a_command_runs_on_the_server_with_its_own_relative_paths(server, tmp_path):
    (tmp_path / "in.txt").write_text("b a b\n")
    arguments = "wordcount", "in.txt", "-o", "out", "--address", server.address
    result = run_python(tmp_path, "-m", "unskew", *arguments)
    assert "2 records" in result.stderr and "lower bound: " in result.stderr
    assert sorted(output_of(tmp_path / "out").splitlines()) == [b"a\t1", b"b\t2"]
    assert names_in(tmp_path / "tmp") == []


def test_streaming_and_mrjob_run_on_the_server(server, tmp_path):
    (tmp_path / "in").write_text("b\na\nb\n")
    (tmp_path / "count").write_text("uniq -c | xargs")
    start, address = ("-m", "unskew"), ("--address", server.address)
    flags = "-input in -output out -mapper cat -reducer count -file count"
    assert run_python(tmp_path, *start, "streaming", *flags.split(), *address).returncode == 0
    assert output_of(tmp_path / "out") == b"1 a 2 b\t\n"
    job = find_spec("mrjob.examples.mr_word_freq_count").origin
    with python_process(tmp_path, *start, "mrjob", job, *address, stdin=subprocess.PIPE) as process:
        assert process.communicate("b a b")[0] == '"a"\t1\n"b"\t2\n'


def test_each_job_has_its_own_folder_environment_and_current_modules(server, tmp_path):
    source = """
        import os, sys, unskew, rules
        os.environ["WHO"] = sys.argv[2]
        with unskew.Engine(address=sys.argv[1]):
            print(*set(unskew.from_items(range(8)).map(rules.tell).collect()))
    """
    for name, edition in ("a", "1"), ("b", "22"), ("a", "333"):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        (folder / "note").write_text(name)
        (folder / "rules.py").write_text(
            f"import os\ndef tell(_): return open('note').read() + os.environ['WHO'] + '{edition}'"
        )
        assert printed_by(folder, source, server.address, name) == f"{name}{name}{edition}\n"


def test_a_script_run_again_imports_its_modules_afresh(server, tmp_path):
    (tmp_path / "rules.py").write_text(
        "import sys, time\nDAY = sys.argv[2]\ndef tell(_): return DAY + time.strftime('%Z')"
    )
    source = """
        import os, sys, unskew, rules
        os.environ["TZ"] = sys.argv[3] + "-9"
        with unskew.Engine(address=sys.argv[1]):
            print(*set(unskew.from_items(range(8)).map(rules.tell).collect()))
    """
    for day, zone in ("mon", "JST"), ("tue", "KST"):
        assert printed_by(tmp_path, source, server.address, day, zone) == f"{day}{zone}\n"


def test_a_module_with_a_librarys_name_is_its_own_jobs_alone(server, tmp_path):
    source = """
        import statistics, sys, unskew
        with unskew.Engine(address=sys.argv[1]):
            print(*set(unskew.from_items([[1, 3]] * 8).map(statistics.mean).collect(split_size=1)))
    """
    (shadowing := tmp_path / "own").mkdir()
    (shadowing / "statistics.py").write_text("def mean(_): return 'own'")
    printed = [
        printed_by(folder, source, server.address) for folder in (tmp_path, shadowing, tmp_path)
    ]
    assert printed == ["2\n", "own\n", "2\n"]


def test_a_relative_module_path_stays_the_jobs_own_after_another_job_ran(tmp_path, monkeypatch):
    def who(_):
        return __import__("who").NAME

    def slowly(number):
        (tmp_path / "started").touch()
        time.sleep(0 if (tmp_path / "other").exists() else 0.02)
        return 0, number

    monkeypatch.setattr("sys.path", ["lib", *sys.path])
    for name in "ab":
        (tmp_path / name / "lib").mkdir(parents=True)
        (tmp_path / name / "lib" / "who.py").write_text(f"NAME = {name!r}")
    with unskew.Engine(workers=1):
        monkeypatch.chdir(tmp_path / "a")
        names = unskew.from_items(range(2000)).map(slowly).reduce_by_key(max).map(who)
        run = names.write_text(tmp_path / "out", wait=False)
        wait_until((tmp_path / "started").exists)
        monkeypatch.chdir(tmp_path / "b")
        assert unskew.from_items([0]).map(who).collect() == ["b"]
        (tmp_path / "other").touch()
    assert run.report.to_dict()["preemptions"] >= 1 and output_of(tmp_path / "out") == b"a\n"


def test_a_counter_may_be_named_by_an_enum_that_the_server_cannot_load(server, tmp_path):
    kinds = enum.StrEnum("Kinds", "BAD")
    counted = unskew.from_items([1]).map(lambda _: unskew.increment(kinds.BAD) or "")
    run = counted.write_text(tmp_path / "out", engine=unskew.Engine(address=server.address))
    assert run.report.to_dict()["counters"] == {"bad": 1}


def test_a_server_short_of_files_refuses_a_job_and_keeps_the_others(socket_folder, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 128))

    gate, runs = Gate(tmp_path), []
    with (
        running_server(socket_folder, preexec_fn=limit) as served,
        unskew.Engine(address=served.address),
    ):
        with pytest.raises(unskew.ServerError, match="5 jobs, all that its open files allow"):
            for name in map(str, range(99)):
                runs.append(
                    unskew.from_items([1]).map(gate).write_text(socket_folder / name, wait=False)
                )
        gate.open()
        assert [run.report.to_dict()["records"] for run in runs] == [1] * 5


def test_errors_reach_the_client_and_the_server_goes_on(server, tmp_path):
    with unskew.Engine(address=server.address):
        with pytest.raises(unskew.UserCodeError, match=r"(?s)item 1.*test_serving.py.*Zero"):
            unskew.from_items([1, 0]).map(lambda n: 1 / n).collect()
        with socket.socket() as unpicklable, pytest.raises(unskew.ConfigError, match="pickled"):
            unskew.from_items(range(50_000)).map(lambda n: unpicklable).collect()
        with pytest.raises(unskew.OutputError, match="exists"):
            unskew.from_items([1]).write_text(tmp_path)
        assert unskew.from_items([(1, 2), (1, 3)]).reduce_by_key(add).collect() == [(1, 5)]
    assert server.rows() == []


def test_jobs_lists_a_job_as_text_and_cancel_ends_it(server, tmp_path):
    gate, run = start_gated_job(server, tmp_path, name="[red]x\x1b[2J")
    [row] = server.rows()
    assert [row[1], *row[3:5], row[6]] == [r"[red]x\x1b[2J", "running", "map", "2"]
    assert server.command("cancel", row[0]).returncode == 0
    with pytest.raises(unskew.Cancelled):
        run.wait()
    assert not any(map(is_running, gate.pids())) and names_in(tmp_path) == ["gate"]
    again = server.command("cancel", row[0])
    assert again.returncode == 1 and "no job" in again.stderr


def test_jobs_is_live_on_a_terminal(server, tmp_path):
    ours, its = pty.openpty()
    arguments = "-m", "unskew", "jobs", "--address", server.address
    with (
        python_process(server.folder, *arguments, stdout=its) as watcher,
        open(ours, "rb", 0) as screen,
    ):
        os.close(its)

        def wait_for(text):
            shown = b""
            while text not in shown:
                shown += screen.read(4096)

        wait_for(b"0 of 2 workers")
        _, run = start_gated_job(server, tmp_path, name="latecomer")
        wait_for(b"latecomer")
        run.cancel()
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(10) == 0


def test_one_clients_small_job_preempts_anothers_long_one(server, tmp_path):
    gate, run = start_gated_job(server, tmp_path)
    assert unskew.from_items([1]).collect(engine=unskew.Engine(address=server.address)) == [1]
    gate.open()
    assert run.report.to_dict()["preemptions"] >= 1


def test_a_clients_death_ends_its_jobs_even_if_a_fork_of_it_lives(server, tmp_path):
    source = """
        import os, sys, time, unskew
        with unskew.Engine(address=sys.argv[1]):
            unskew.from_items([99, 99]).map(time.sleep).write_text("out", wait=False)
            if child := os.fork():
                print(child, flush=True)
            time.sleep(99)
    """
    with python_process(tmp_path, write_script(tmp_path, source), server.address) as client:
        child = int(client.stdout.readline())
        try:
            assert len(server.rows()) == 1
            client.kill()
            wait_until(lambda: server.rows() == [])
        finally:
            os.kill(child, signal.SIGKILL)
    assert names_in(tmp_path) == ["driver.py", "tmp"]


@pytest.mark.parametrize(
    ("number", "message"), [(signal.SIGKILL, "has gone"), (signal.SIGTERM, "was stopped")]
)
def test_the_servers_end_is_a_clear_error_and_leaves_nothing(
    socket_folder, tmp_path, number, message
):
    with running_server(socket_folder) as served:
        gate, run = start_gated_job(served, tmp_path)
        served.process.send_signal(number)
        with pytest.raises(unskew.ServerError, match=message):
            run.wait()
        assert served.process.wait(20) == (0 if number == signal.SIGTERM else -number)
    wait_until(lambda: not any(map(is_running, gate.pids())))
    with pytest.raises(unskew.ServerError, match="cannot reach"):
        unskew.from_items([1]).collect(engine=unskew.Engine(address=served.address))
    with running_server(socket_folder) as served:  # on the same socket
        served.process.terminate()
        served.process.wait(20)
    assert (names_in(socket_folder), names_in(socket_folder / "tmp"), names_in(tmp_path)) == (
        ["tmp"],
        [],
        ["gate"],
    )


def test_only_the_owner_or_the_named_group_may_connect(server, socket_folder):
    assert stat.S_IMODE(os.stat(server.address).st_mode) == 0o600
    groups = grp.getgrall() if os.getuid() == 0 else map(grp.getgrgid, [os.getgid()])
    group = max(groups, key=lambda each: each.gr_gid)
    with running_server(socket_folder, "--group", group.gr_name) as served:
        status = os.stat(served.address)
    assert (stat.S_IMODE(status.st_mode), status.st_gid) == (0o660, group.gr_gid)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--socket", "s"], "already listening"),
        (["--socket", "tmp"], "not a socket"),
        (["--socket", "x" * 120], "too long"),
        (["--socket", "t", "--group", "no such group"], "no group"),
    ],
)
def test_a_server_that_cannot_listen_says_why_and_harms_nothing(server, flags, message):
    result = run_python(server.folder, "-m", "unskew", "serve", "--workers", 1, *flags)
    assert result.returncode == 1 and message in result.stderr
    assert server.command("jobs").returncode == 0


def test_the_servers_settings_are_refused_beside_an_address(server):
    with pytest.raises(unskew.ConfigError, match="workers is the server's"):
        unskew.Engine(address=server.address, workers=2)


def test_a_client_from_another_environment_is_refused(server, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    with pytest.raises(unskew.ServerError, match="another Python environment"):
        unskew.from_items([1]).collect(engine=unskew.Engine(address=server.address))


def test_many_jobs_leave_the_server_no_threads_files_or_scratch(server):
    def holdings():
        process = psutil.Process(server.process.pid)
        # `os.walk` skips a folder that is freed meanwhile, where a glob would raise.
        names = sum(len(folders + files) for _, folders, files in os.walk(server.folder / "tmp"))
        return process.num_threads(), process.num_fds(), names

    with unskew.Engine(address=server.address):
        unskew.from_items(range(9)).sort().collect()
        time.sleep(0.3)
        before = holdings()
        for _ in range(30):
            unskew.from_items(range(9)).sort().collect()
    wait_until(lambda: all(map(le, holdings(), before)))
