"""Engines and jobs start, share and end, and leave nothing behind."""

import operator
import os
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import unskew
from tests.support.processes import (
    Gate,
    is_running,
    names_in,
    output_of,
    paths_in,
    printed_by,
    python_process,
    run_python,
    wait_until,
    write_script,
)

# Two workers start a child each, say so in `pids`, and end as the file `go` tells them to.
FAMILY = """
    import os, pathlib, signal, subprocess, sys, time, unskew

    def work(number):
        child = subprocess.Popen(["sleep", "100"])
        for pid in os.getpid(), child.pid:
            pathlib.Path("pids", str(pid)).touch()
        while not os.path.lexists("go"):
            time.sleep(0.01)
        return number / int(os.readlink("go"))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    numbers = unskew.from_items([1]).union(unskew.from_items([2]))
    numbers.map(work).write_text("out", overwrite=True, engine=unskew.Engine(workers=2))
"""


def recorded_pids(folder):
    wait_until(lambda: len(names_in(folder / "pids")) == 4)
    return list(map(int, names_in(folder / "pids")))


@pytest.mark.parametrize("ending", ["success", "failure", "ctrl-c"])
def test_a_script_leaves_no_process_and_no_file(tmp_path, ending):
    (tmp_path / "pids").mkdir()
    with python_process(tmp_path, write_script(tmp_path, FAMILY), start_new_session=True) as driver:
        pids = recorded_pids(tmp_path)
        if ending == "ctrl-c":
            os.killpg(driver.pid, signal.SIGINT)
        else:
            (tmp_path / "go").symlink_to("1" if ending == "success" else "0")
        _, errors = driver.communicate(timeout=30)
    wait_until(lambda: not any(map(is_running, pids)))
    assert (driver.returncode == 0) == (errors == "") == (ending == "success")
    assert errors.count("KeyboardInterrupt") == (ending == "ctrl-c")
    left = set(names_in(tmp_path)) - {"driver.py", "go", "pids", "tmp"}
    assert left == ({"out"} if ending == "success" else set())
    assert names_in(tmp_path / "tmp") == []


def test_a_killed_drivers_workers_end_and_the_next_start_removes_its_files(engine, tmp_path):
    unskew.from_items(["old"]).write_text(tmp_path / "out")
    (tmp_path / "pids").mkdir()
    with python_process(tmp_path, write_script(tmp_path, FAMILY)) as driver:
        pids = recorded_pids(tmp_path)
        living = names_in(tmp_path), names_in(tmp_path / "tmp")
        with unskew.Engine(workers=1, scratch_dir=tmp_path / "tmp"):
            pass
        assert (names_in(tmp_path), names_in(tmp_path / "tmp")) == living
        driver.kill()
    wait_until(lambda: not any(map(is_running, pids)))
    assert names_in(tmp_path / "tmp") != []
    (tmp_path / "tmp" / "unskew-notes").mkdir()
    with unskew.Engine(workers=1, scratch_dir=tmp_path / "tmp"):
        pass
    assert names_in(tmp_path / "tmp") == ["unskew-notes"]
    assert names_in(tmp_path) == ["driver.py", "out", "pids", "tmp"]
    assert output_of(tmp_path / "out") == b"old\n"


def test_the_engine_is_usable_after_ctrl_c(tmp_path):
    source = """
        import os, signal, time, unskew

        def interrupt(_, driver=os.getpid()):
            time.sleep(0.2)
            os.kill(driver, signal.SIGINT)
            time.sleep(100)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with unskew.Engine(workers=1):
            try:
                unskew.from_items([1]).map(interrupt).write_text("out")
            except KeyboardInterrupt:
                print(sorted(os.listdir()), unskew.from_items([1]).collect())
    """
    assert printed_by(tmp_path, source) == "['driver.py', 'tmp'] [1]\n"


def test_cancel_stops_the_work_and_its_children(engine, tmp_path):
    gate = Gate(tmp_path)

    def work(record):
        (gate.folder / str(subprocess.Popen(["sleep", "100"]).pid)).touch()
        return gate(record)

    run = unskew.from_items([1]).map(work).write_text(tmp_path / "out", wait=False)
    gate.wait_for(2)
    run.cancel()
    assert names_in(tmp_path) == ["gate"]
    wait_until(lambda: not any(map(is_running, gate.pids())))
    for ask in run.wait, lambda: run.report:
        with pytest.raises(unskew.Cancelled):
            ask()
    assert unskew.from_items(range(9)).collect() == list(range(9))


def test_cancel_spares_other_jobs_and_finished_ones(engine, tmp_path):
    gate = Gate(tmp_path)
    held = unskew.from_items(["kept"]).map(gate)
    kept, dropped = (held.write_text(tmp_path / name, wait=False) for name in ("kept", "dropped"))
    gate.wait_for(2)
    dropped.cancel()
    gate.open()
    kept.wait().cancel()
    assert kept.report.to_dict()["retries"] == 0
    assert output_of(tmp_path / "kept") == b"kept\n"
    assert names_in(tmp_path) == ["gate", "kept"]


def test_leaving_the_block_waits_for_jobs_and_ends_the_workers(tmp_path):
    pids = unskew.from_items(range(20)).map(lambda _: os.getpid()).distinct()
    with unskew.Engine(workers=2, scratch_dir=tmp_path / "scratch") as closed:
        pids.write_text(tmp_path / "out", wait=False)
    workers = list(map(int, output_of(tmp_path / "out").split()))
    assert workers
    assert not any(map(is_running, workers))
    assert names_in(tmp_path / "scratch") == []
    with pytest.raises(unskew.ConfigError, match="closed"):
        pids.collect(engine=closed)


def test_an_exception_in_the_block_cancels_its_jobs(tmp_path):
    gate = Gate(tmp_path)
    with pytest.raises(LookupError), unskew.Engine(workers=1):
        run = unskew.from_items([1]).map(gate).write_text(tmp_path / "out", wait=False)
        gate.wait_for()
        raise LookupError
    with pytest.raises(unskew.Cancelled):
        run.wait()
    assert not any(map(is_running, gate.pids()))
    assert names_in(tmp_path) == ["gate"]


def test_a_script_that_ends_without_waiting_still_gets_its_output(tmp_path):
    source = """
        import unskew

        unskew.from_items("cab").sort().write_text("out", wait=False, partitioner="range")
    """
    printed_by(tmp_path, source)
    assert output_of(tmp_path / "out") == b"a\nb\nc\n"
    assert names_in(tmp_path / "tmp") == []


def test_scratch_and_staging_are_private(tmp_path):
    gate = Gate(tmp_path)
    with unskew.Engine(workers=1, scratch_dir=tmp_path / "scratch"):
        unskew.from_items([1]).map(gate).write_text(tmp_path / "parent" / "out", wait=False)
        gate.wait_for()
        folders = [*(tmp_path / "scratch").iterdir(), *(tmp_path / "parent").iterdir()]
        assert [stat.S_IMODE(folder.stat().st_mode) for folder in folders] == [0o700, 0o700]
        gate.open()


def test_many_jobs_leave_no_open_files_threads_or_scratch(tmp_path):
    def run_jobs(count):
        for _ in range(count):
            letters.distinct().write_text(tmp_path / "out", overwrite=True, partitioner="range")
            with pytest.raises(unskew.UserCodeError):
                letters.sort().map(int).write_text(tmp_path / "failed")
            [worker] = letters.map(lambda _: os.getpid()).distinct().collect()
        return psutil.Process(worker)

    (tmp_path / "in").write_text("a\nb\na\n")
    letters, driver = unskew.read_text(tmp_path / "in"), psutil.Process()
    open_files, threads = driver.num_fds(), driver.num_threads()
    with unskew.Engine(workers=1, scratch_dir=tmp_path / "scratch"):
        workers_files, drivers_files = run_jobs(1).num_fds(), driver.num_fds()
        scratch = paths_in(tmp_path / "scratch", "**/*")
        worker = run_jobs(20)
        assert paths_in(tmp_path / "scratch", "**/*") == scratch
        assert driver.num_fds() <= drivers_files
        # Just after a job, a worker lists its open files, which takes one more for a moment.
        wait_until(lambda: worker.num_fds() <= workers_files)
    assert driver.num_fds() <= open_files
    wait_until(lambda: driver.num_threads() <= threads)


def test_jobs_from_several_threads_keep_their_own_records_and_counters(engine, tmp_path):
    def job(factor):
        def scale(number):
            unskew.increment("sum", factor)
            return "total", number * factor

        totals = unskew.from_items(range(1000)).map(scale).reduce_by_key(operator.add)
        run = totals.write_text(tmp_path / str(factor), engine=engine)
        return output_of(tmp_path / str(factor)), run.report.to_dict()["counters"]

    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(job, range(1, 13)))
    assert results == [(b"total\t%d\n" % (499_500 * n), {"sum": 1000 * n}) for n in range(1, 13)]


def test_a_script_needs_no_main_guard_and_finds_its_helpers(tmp_path):
    source = """
        import dataclasses, helper, unskew

        @dataclasses.dataclass
        class Point:
            x: int

        def locate(number):
            import late_helper
            print("from a worker")
            return Point(helper.double(number) + late_helper.OFFSET)

        print("started", flush=True)
        print(unskew.from_items([1]).map(helper.double).map(locate).collect() == [Point(104)])
    """
    project = tmp_path / "project"
    project.mkdir()
    (project / "helper.py").write_text("def double(number):\n    return 2 * number\n")
    (project / "late_helper.py").write_text("OFFSET = 100\n")
    result = run_python(tmp_path, write_script(project, source))
    assert (result.stdout, result.stderr) == ("started\nfrom a worker\nTrue\n", "")


def test_files_in_the_working_folder_do_not_shadow_the_workers_modules(tmp_path):
    for name in "random", "pickle", "unskew":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')\n")
    (tmp_path / "project").mkdir()
    source = "import unskew; print(unskew.from_items([2, 1]).sort().collect(partitioner='range'))"
    assert run_python(tmp_path, write_script(tmp_path / "project", source)).stdout == "[1, 2]\n"


def test_a_job_sees_the_folder_and_the_environment_of_its_start(engine, tmp_path, monkeypatch):
    look = unskew.from_items(range(9)).map(lambda _: (os.getcwd(), os.getenv("FLAVOUR"))).distinct()
    assert look.collect() == [(os.getcwd(), None)]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLAVOUR", "mint")
    assert look.collect() == [(os.getcwd(), "mint")]


def test_a_deleted_working_folder_is_named_and_the_engine_lives_on(engine, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    numbers = unskew.from_items([1]).map(str)
    assert numbers.collect() == ["1"]
    gone.rmdir()
    for start in numbers.collect, lambda: unskew.Engine(scratch_dir="here"):
        with pytest.raises(unskew.ConfigError, match="working folder has been deleted"):
            start()
    monkeypatch.chdir(tmp_path)
    assert numbers.collect() == ["1"]


def test_a_forked_child_has_its_own_engine_and_spares_its_parents(tmp_path):
    source = """
        import os, sys, unskew

        numbers = unskew.from_items([2, 1]).sort()
        numbers.collect()
        if os.fork() == 0:
            print(numbers.collect())
            sys.exit()
        print(os.wait()[1], numbers.collect())
    """
    assert printed_by(tmp_path, source) == "[1, 2]\n0 [1, 2]\n"
    assert names_in(tmp_path / "tmp") == []


def test_workers_see_a_module_as_it_is_now_and_keep_it_while_it_is_unchanged(tmp_path):
    source = """
        import importlib, pathlib, sys, time, unskew

        sys.dont_write_bytecode = True
        pathlib.Path("tools").mkdir()
        def write(word):
            text = f"import os\\nload = os.urandom(8)\\ndef tag(_): return {word!r}, load"
            pathlib.Path("tools/tags.py").write_text(text)
            time.sleep(0.1)

        write("old")
        from tools import tags
        with unskew.Engine(workers=1):
            first, again = (unskew.from_items([0]).map(tags.tag).collect() for _ in range(2))
            write("edited")
            importlib.reload(tags)
            print(first == again, unskew.from_items([0]).map(tags.tag).collect()[0][0])
    """
    assert printed_by(tmp_path, source) == "True edited\n"


def test_a_failure_that_no_one_waited_for_is_raised_when_the_block_ends(tmp_path):
    failing = unskew.from_items([0]).map(lambda n: 1 / n)
    with pytest.raises(unskew.UserCodeError, match="ZeroDivision"), unskew.Engine(workers=1):
        failing.write_text(tmp_path / "out", wait=False)
    with unskew.Engine(workers=1), pytest.raises(unskew.UserCodeError):
        failing.write_text(tmp_path / "out", wait=False).wait()


def test_a_failure_that_no_one_waited_for_is_shown_when_python_exits(tmp_path):
    source = """
        import unskew
        unskew.from_items([0]).map(lambda n: 1 / n).write_text("out", wait=False)
    """
    errors = run_python(tmp_path, write_script(tmp_path, source)).stderr
    assert "never waited for" in errors
    assert "ZeroDivisionError" in errors
