"""Who takes part, and the command that runs each."""

import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from benchmarks.outputs import Fingerprint, same_bytes, same_lines, same_rows
from benchmarks.processes import CORES

SCRIPTS = Path(__file__).parent / "contenders"

PEERS = ("multiprocessing", "spark", "dask", "daft", "ray", "duckdb", "polars", "gnu")

_INPUT, _OUTPUT = "{input}", "{output}"
_GNU_SORT = shutil.which("gsort") or "sort"  # Homebrew's name for it comes first.


@dataclass(frozen=True)
class Contender:
    name: str
    template: tuple[str, ...]
    fingerprint: Fingerprint

    @property
    def tool(self) -> str:
        return self.name.partition("_")[0]

    def command(self, source: Path, output: Path) -> list[str]:
        paths = {_INPUT: str(source), _OUTPUT: str(output)}
        return [paths.get(argument, argument) for argument in self.template]


def script(
    job: str, name: str, *arguments: str, fingerprint: Fingerprint = same_lines
) -> Contender:
    path = SCRIPTS / f"{job}_{name}.py"
    return Contender(name, (sys.executable, str(path), _INPUT, _OUTPUT, *arguments), fingerprint)


def table_script(job: str, name: str, *arguments: str) -> Contender:
    return script(job, name, *arguments, fingerprint=same_rows)


def built_in(job: str, *flags: str, fingerprint: Fingerprint = same_lines) -> Contender:
    program = Path(sys.executable).with_name("unskew")
    return Contender("unskew", (str(program), job, _INPUT, "-o", _OUTPUT, *flags), fingerprint)


def gnu_sort() -> Contender:
    tuning = (f"--parallel={CORES}", "--buffer-size=200M")
    sort = (_GNU_SORT, "-s", "-t", "\t", "-k1,1", *tuning, "-o", _OUTPUT, _INPUT)
    return Contender("gnu", ("env", "LC_ALL=C", *sort), same_bytes)


def is_installed(peer: str) -> bool:
    if peer == "gnu":
        return shutil.which(_GNU_SORT) is not None
    return find_spec("pyspark" if peer == "spark" else peer) is not None
