"""A forked worker must be as one that the caller started at that moment."""

import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

import unskew
from tests.support.paths import ROOT
from tests.support.processes import (
    Gate,
    is_running,
    printed_by,
    python_process,
    wait_until,
    write_script,
)
from tests.support.unskew_server import running_server

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")


def is_loaded(module):
    return module in sys.modules


@on_linux
def test_a_worker_that_replaces_a_dead_one_has_its_libraries_already():
    with unskew.Engine(workers=1):
        table = unskew.from_arrow(pa.table({"k": [1]}))
        [row] = table.map_groups("k", lambda _: {"pid": os.getpid()}, format="pandas").collect()
        psutil.Process(row["pid"]).kill()
        assert unskew.from_items(["pandas"]).map(is_loaded).collect() == [True]


SERVED_JOB = """
    import os, sys, unskew, pyarrow as pa

    def seen(rows):
        return [{"parent": os.getppid(), "threads": pa.cpu_count()}]

    os.environ["OMP_NUM_THREADS"] = sys.argv[2]
    with unskew.Engine(address=sys.argv[1]):
        print(*unskew.from_arrow(pa.table({"k": [1]})).map_batches(seen).collect()[0].values())
"""


def has_arrow(pid):
    return any("libarrow" in mapping.path for mapping in psutil.Process(int(pid)).memory_maps())


@on_linux
def test_a_server_imports_libraries_once_for_the_callers_that_have_the_same_variables(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, running_server(Path(folder)) as served:

        def run(threads):
            return printed_by(tmp_path, SERVED_JOB, served.address, threads).split()

        first, other, again = run("3"), run("5"), run("3")
        assert first == again and (first[1], other[1]) == ("3", "5")
        assert has_arrow(first[0]) and has_arrow(other[0])
        with unskew.Engine(address=served.address):
            assert unskew.from_items(["pyarrow"]).map(is_loaded).collect() == [False]

        # A caller with a copy of its own must not get the server's.
        (tmp_path / "pandas.py").write_text("raise ImportError")
        assert not has_arrow(run("3")[0])


def test_forked_workers_draw_different_numbers(tmp_path):
    gate = Gate(tmp_path)

    def draw(group):
        import random

        import numpy

        gate.opened_by(2)
        return {"python": random.random(), "numpy": numpy.random.random()}

    with unskew.Engine(workers=2):
        table = unskew.from_arrow(pa.table({"k": range(100)}))
        rows = table.map_groups("k", draw, format="pandas").collect()
    assert len({row["python"] for row in rows}) == len({row["numpy"] for row in rows}) == 100


def test_what_changes_after_the_first_read_reaches_the_workers(tmp_path):
    (tmp_path / "in.csv").write_text("k\n1\n")
    source = """
        import os, resource, unskew

        def settings(_):
            import pyarrow
            print(pyarrow.cpu_count(), os.umask(0), resource.getrlimit(resource.RLIMIT_NOFILE)[0])

        rows = unskew.read_csv("in.csv")
        os.environ["OMP_NUM_THREADS"] = "7"
        rows.map(settings).collect(engine=(engine := unskew.Engine(workers=1)))
        os.umask(0o77)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        os.dup2(os.open("log", os.O_CREAT | os.O_WRONLY), 1)
        # The first job has changed its worker's umask, so this one gets another worker.
        rows.map(settings).collect(engine=engine)
    """
    assert printed_by(tmp_path, source).startswith("7 ")
    assert (tmp_path / "log").read_text() == "7 63 200\n"


def test_a_job_outlives_the_fork_server(tmp_path):
    gate = Gate(tmp_path)
    with unskew.Engine(workers=2):
        run = unskew.from_items(range(4)).map(gate).write_text(tmp_path / "out", wait=False)
        gate.wait_for()
        held = gate.pids()
        psutil.Process(held[0]).parent().kill()
        wait_until(lambda: not any(map(is_running, held)))
        gate.open()
        assert run.report.to_dict()["retries"] >= 1
        assert unskew.read_text(tmp_path / "out").collect() == ["0", "1", "2", "3"]


def test_a_stopped_fork_server_does_not_hang_a_cancel(tmp_path):
    gate = Gate(tmp_path)
    with unskew.Engine(workers=1):
        run = unskew.from_items([1]).map(gate).write_text(tmp_path / "out", wait=False)
        gate.wait_for()
        psutil.Process(gate.pids()[0]).parent().send_signal(signal.SIGSTOP)
        run.cancel()
        with pytest.raises(unskew.Cancelled):
            run.wait()
        assert unskew.from_items([1]).collect() == [1]


def with_site_customization(tmp_path, monkeypatch, source):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(source)
    paths = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))


def test_workers_are_not_forked_from_a_process_with_threads(tmp_path, monkeypatch):
    monitor = "threading.Thread(target=time.sleep, args=[100], name='monitor', daemon=True)"
    with_site_customization(tmp_path, monkeypatch, f"import threading, time; {monitor}.start()")

    def has_monitor(_):
        import threading

        return any(thread.name == "monitor" for thread in threading.enumerate())

    with unskew.Engine(workers=2):
        assert unskew.from_items([1]).map(has_monitor).collect() == [True]
        with pytest.raises(unskew.WorkerError, match="exited with status 3"):
            unskew.from_items([3]).map(os._exit).collect()


def test_a_slow_start_is_not_taken_for_silence(tmp_path, monkeypatch):
    with_site_customization(tmp_path, monkeypatch, "import time; time.sleep(3)")
    with unskew.Engine(workers=1, heartbeat_timeout_s=1.5):
        run = unskew.from_items([1]).write_text(tmp_path / "out")
    assert run.report.to_dict()["retries"] == 0


def test_a_fork_server_that_cannot_start_fails_the_job(tmp_path, monkeypatch):
    with_site_customization(tmp_path, monkeypatch, "import os; os._exit(9)")
    with unskew.Engine(workers=1), pytest.raises(unskew.WorkerError, match="exited with status 9"):
        unskew.from_items([1]).collect()


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_program_that_runs_no_job_leaves_no_process(tmp_path, is_killed):
    source = """
        import unskew

        unskew.read_parquet("clicks")
        print(flush=True)
        input()
    """
    with python_process(tmp_path, write_script(tmp_path, source), stdin=-1) as driver:
        driver.stdout.readline()
        [server] = psutil.Process(driver.pid).children()
        driver.kill() if is_killed else driver.communicate("\n")
        wait_until(lambda: not is_running(server.pid))


@pytest.mark.parametrize("victim", ["worker", "fork server"])
def test_a_script_that_would_die_of_sigpipe_survives_a_write_to_a_dead_process(tmp_path, victim):
    source = """
        import os, signal, sys
        import unskew
        sys.path.append(sys.argv[2])
        from tests.support.processes import is_running, wait_until
        from unskew.node import launcher, pipes

        def kill_before(owner, method, pid):
            def write(*arguments):
                setattr(owner, method, original)
                os.kill(pid, signal.SIGKILL)
                wait_until(lambda: not is_running(pid))
                return original(*arguments)

            original = getattr(owner, method)
            setattr(owner, method, write)

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with unskew.Engine(workers=1):
            pids = unskew.from_items([0]).map(lambda _: (os.getpid(), os.getppid()))
            [(worker, server)] = pids.collect()
            if sys.argv[1] == "worker":
                kill_before(pipes.Pipes, "send", worker)
            else:
                kill_before(launcher, "send_request", server)
            print(unskew.from_items([1]).map(str).collect())
        wait_until(lambda: not is_running(worker) and not is_running(server))
    """
    assert printed_by(tmp_path, source, victim, ROOT) == "['1']\n"


@pytest.fixture
def impatient_sockets():
    socket.setdefaulttimeout(1e-6)
    yield
    socket.setdefaulttimeout(None)


def test_a_default_timeout_of_sockets_does_not_apply_to_the_engine_s_own(impatient_sockets):
    with unskew.Engine(workers=1):
        assert unskew.from_items([1]).map(str).collect() == ["1"]


def test_nor_does_it_apply_to_a_connection_to_a_server(server, impatient_sockets):
    with unskew.Engine(address=server.address):
        assert unskew.from_items([1]).map(str).collect() == ["1"]
