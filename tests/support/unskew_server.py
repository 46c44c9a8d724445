"""`unskew serve`, as a real process."""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.processes import finished, started


@dataclass
class Served:
    folder: Path
    process: object

    @property
    def address(self):
        return str(self.folder / "s")

    def command(self, *arguments):
        return finished(self.folder, "-m", "unskew", *arguments, "--address", self.address)

    def rows(self):
        return [line.split() for line in self.command("jobs").stdout.splitlines()[2:]]


@contextlib.contextmanager
def serving(folder, *flags, **options):
    arguments = "-m", "unskew", "serve", "--socket", "s", "--workers", 2, *flags
    with started(folder, *arguments, **options) as process:
        assert process.stderr.readline().startswith("serving 2 workers")
        yield Served(folder, process)


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, serving(Path(folder)) as served:
        yield served
