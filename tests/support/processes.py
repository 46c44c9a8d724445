"""Runs scripts and commands as a user would, and looks at what they leave behind."""

import contextlib
import glob
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil


@contextlib.contextmanager
def python_process(folder, *arguments, **options):
    """Python, working in `folder` with `folder/tmp` as its temporary folder."""
    (folder / "tmp").mkdir(exist_ok=True)
    environment = os.environ | {"TMPDIR": str(folder / "tmp"), "TERM": "xterm"}
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, env=environment, **defaults | options) as process:
        try:
            yield process
        finally:
            process.kill()


def run_python(folder, *arguments):
    with python_process(folder, *arguments) as process:
        output, errors = process.communicate(timeout=90)
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


def write_script(folder, source):
    path = folder / "driver.py"
    path.write_text(textwrap.dedent(source))
    return path


def printed_by(folder, source, *arguments):
    """The standard output of a script that must succeed."""
    result = run_python(folder, write_script(folder, source), *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wait_until(condition, timeout_s=30):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, "the awaited condition never came true"
        time.sleep(0.01)


def is_first(mark):
    """True for one caller only, even if several processes ask at once."""
    try:
        mark.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def is_alone(folder):
    """True until a second process asks. A function that is slow meanwhile is sure to be shared."""
    (callers := folder / "callers").mkdir(exist_ok=True)
    (callers / str(os.getpid())).touch()
    return len(os.listdir(callers)) == 1


def wait_for_kept_work(output):
    """A job with `resume` that fails before any of its tasks has ended leaves no journal."""
    journal = output.with_name(f".unskew-resume-{output.name}") / "journal.jsonl"
    wait_until(lambda: b'"unit"' in journal.read_bytes())


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def worker_processes(driver=None):
    """The children of a driver's fork servers. The default driver is this process."""
    workers = []
    for child in psutil.Process(driver).children():
        with contextlib.suppress(psutil.Error):
            workers += child.children() if "fork_server" in " ".join(child.cmdline()) else []
    return list(filter(lambda worker: is_running(worker.pid), workers))


def names_in(folder):
    """Hidden ones too."""
    return sorted(os.listdir(folder))


def paths_in(folder, pattern):
    """Unlike `Path.glob`, it skips a folder that an engine removes meanwhile."""
    found = glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True)
    return sorted(Path(folder, name) for name in found)


def size_of(paths):
    """Of those that are still files."""
    size = 0
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            size += path.stat().st_size * path.is_file()
    return size


def output_of(folder):
    return b"".join(part.read_bytes() for part in sorted(folder.glob("part-*")))


class Gate:
    """A mapper that holds each record back until the test opens it."""

    def __init__(self, folder):
        self.folder = folder / "gate"
        self.folder.mkdir()

    def __call__(self, record):
        (self.folder / str(os.getpid())).touch()
        wait_until((self.folder / "open").exists, timeout_s=120)
        return record

    def pids(self):
        return [int(name) for name in names_in(self.folder) if name.isdigit()]

    def wait_for(self, workers=1):
        wait_until(lambda: len(self.pids()) >= workers)

    def opened_by(self, workers):
        """For a function: holds it back until so many workers are in it."""
        (self.folder / str(os.getpid())).touch()
        self.wait_for(workers)

    def open(self):
        (self.folder / "open").touch()
