"""Only this host's dead jobs are swept, and a job that is terminated cleans up after itself."""

import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import unskew
from tests.support.processes import (
    is_running,
    names_in,
    output_of,
    python_process,
    run_python,
    wait_until,
    write_script,
)
from unskew.api.engine import current_engine
from unskew.storage import owned_folders

# It makes a folder as this host, boot and container would, or as others, and waits.
OWNER = """
    import fcntl, os, sys
    from unskew.storage import owned_folders

    differing, locks = sys.argv[1:]
    if differing != "none":
        process = owned_folders._this_process()
        other = "".join(f"{15 - int(digit, 16):x}" for digit in getattr(process, differing))
        owned_folders._this_process = lambda: process._replace(**{differing: other})
    if locks == "unseen":
        fcntl.flock = lambda *_: None
    folder = owned_folders.OwnedFolder("shared", "job-")
    print(folder.path, flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("differing", "locks", "is_swept_when_dead"),
    [
        ("none", "seen", True),
        ("none", "unseen", True),
        ("host", "unseen", False),
        ("boot", "unseen", False),  # a clone of this machine, with its name
        ("pid_namespace", "seen", True),
    ],
)
def test_a_folder_is_swept_only_if_its_owner_is_known_to_be_dead(
    tmp_path, differing, locks, is_swept_when_dead
):
    shared, rescued = str(tmp_path / "shared"), []
    with python_process(
        tmp_path, write_script(tmp_path, OWNER), differing, locks, stdin=-1
    ) as owner:
        folder = tmp_path / owner.stdout.readline().strip()
        owned_folders.sweep(shared, "job-", rescued.append)
        assert folder.parent.name == "shared" and folder.exists()
    owned_folders.sweep(shared, "job-", rescued.append)
    assert (not folder.exists()) == bool(rescued) == is_swept_when_dead


@pytest.mark.parametrize("differing", ["boot", "none"])
def test_a_folder_from_before_this_boot_or_before_its_pids_new_user_is_swept(tmp_path, differing):
    with python_process(
        tmp_path, write_script(tmp_path, OWNER), differing, "unseen", stdin=-1
    ) as owner:
        os.utime(tmp_path / owner.stdout.readline().strip(), (0, 0))
        owned_folders.sweep(str(tmp_path / "shared"), "job-", print)
    assert names_in(tmp_path / "shared") == []


def test_a_folder_that_a_sweep_locks_before_its_owner_is_not_left(tmp_path, monkeypatch):
    answers = iter([False, True])
    monkeypatch.setattr(owned_folders, "try_lock", lambda _: next(answers))
    owned_folders.OwnedFolder(str(tmp_path), "job-").remove()
    assert (list(answers), names_in(tmp_path)) == ([], [])


TERMINATED = """
    import os, pathlib, sys, time, unskew

    def hold(record):
        pathlib.Path("pids", str(os.getpid())).touch()
        time.sleep(100)

    def items():
        yield Slow()

    class Slow:
        def __reduce__(self):
            hold(None)

    job, where = unskew.from_items([1, 2]).distinct().map(hold), sys.argv[1]
    with unskew.Engine(workers=1):
        job.write_text("data/out", overwrite=True, wait=where == "waiting")
        if where == "pickling":
            unskew.from_items(items()).collect()
"""


@pytest.mark.parametrize(
    ("where", "number"),
    [("waiting", signal.SIGTERM), ("pickling", signal.SIGTERM), ("closing", signal.SIGHUP)],
)
def test_a_terminated_script_leaves_nothing_and_ends_by_the_signal(engine, tmp_path, where, number):
    unskew.from_items(["old"]).write_text(tmp_path / "data/out")
    (pids := tmp_path / "pids").mkdir()
    source = "    import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)" + TERMINATED
    with python_process(
        tmp_path, write_script(tmp_path, source), where, start_new_session=True
    ) as driver:
        wait_until(lambda: len(names_in(pids)) == 1 + (where == "pickling"))
        assert names_in(tmp_path / "tmp") and len(names_in(tmp_path / "data")) == 2
        os.killpg(driver.pid, number)
        assert (driver.communicate(timeout=15)[1], driver.returncode) == ("", -number)
    assert (names_in(tmp_path / "tmp"), names_in(tmp_path / "data")) == ([], ["out"])
    assert output_of(tmp_path / "data/out") == b"old\n"
    assert not any(is_running(int(pid)) for pid in names_in(pids))


def test_a_programs_own_handler_and_its_forked_children_are_left_alone(tmp_path):
    source = """
        import os, signal, unskew

        with unskew.Engine(workers=1):
            if (child := os.fork()) == 0:
                signal.raise_signal(signal.SIGTERM)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            print(unskew.from_items([1]).collect())
        print(signal.getsignal(signal.SIGTERM).name)
        signal.signal(signal.SIGTERM, lambda *_: print("mine"))
        with unskew.Engine(workers=1):
            signal.raise_signal(signal.SIGTERM)
            print(unskew.from_items([2]).collect())
    """
    result = run_python(tmp_path, write_script(tmp_path, source))
    assert result.stdout.split() == ["-15", "[1]", "SIG_DFL", "mine", "[2]"], result.stderr


def test_a_thread_with_no_block_does_not_use_another_threads_engine(engine):
    entered, leave, seen = threading.Event(), threading.Event(), []

    def in_block():
        with unskew.Engine(workers=1) as inner:
            seen.extend([inner, current_engine()])
            entered.set()
            leave.wait()

    with ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as cleanup:
        cleanup.callback(leave.set)
        pool.submit(in_block)
        entered.wait()
        default = pool.submit(current_engine).result()
        assert current_engine() is engine
    assert seen[0] is seen[1]
    assert default not in (engine, seen[0])
