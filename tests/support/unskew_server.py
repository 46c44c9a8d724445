"""`unskew serve`, as a real process."""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.processes import python_process, run_python


@dataclass
class Server:
    folder: Path
    process: object

    @property
    def address(self):
        return str(self.folder / "s")

    def command(self, *arguments):
        return run_python(self.folder, "-m", "unskew", *arguments, "--address", self.address)

    def rows(self):
        return [line.split() for line in self.command("jobs").stdout.splitlines()[2:]]


@contextlib.contextmanager
def running_server(folder, *flags, **options):
    arguments = "-m", "unskew", "serve", "--socket", "s", "--workers", 2, *flags
    with python_process(folder, *arguments, **options) as process:
        assert process.stderr.readline().startswith("serving 2 workers")
        yield Server(folder, process)


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, running_server(Path(folder)) as served:
        yield served
