"""Who takes part, and the command that runs each."""

import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from benchmarks.outputs import Fingerprint, same_bytes, same_lines, same_rows, same_untabbed_lines
from benchmarks.processes import CORES

SCRIPTS = Path(__file__).parent / "contenders"

PEERS = (
    "multiprocessing",
    "spark",
    "dask",
    "daft",
    "ray",
    "duckdb",
    "polars",
    "pandas",
    "joblib",
    "gnu",
    "mrjob",
)

_INPUT, _OUTPUT = "{input}", "{output}"
_UNSKEW = str(Path(sys.executable).with_name("unskew"))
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
    return Contender("unskew", (_UNSKEW, job, _INPUT, "-o", _OUTPUT, *flags), fingerprint)


def gnu_sort() -> Contender:
    tuning = (f"--parallel={CORES}", "--buffer-size=200M")
    sort = (_GNU_SORT, "-s", "-t", "\t", "-k1,1", *tuning, "-o", _OUTPUT, _INPUT)
    return Contender("gnu", ("env", "LC_ALL=C", *sort), same_bytes)


def python_command(script: str) -> str:
    return shlex.join([sys.executable, str(SCRIPTS / script)])


def streaming(mapper: str, reducer: str) -> list[Contender]:
    """With Hadoop's one reducer, with one for each core, and as the pipeline that it stands for."""
    flags = "-input", _INPUT, "-output", _OUTPUT, "-mapper", mapper, "-reducer", reducer
    spread = "-numReduceTasks", str(CORES), "--balance"
    sort = f"LC_ALL=C {_GNU_SORT} --parallel={CORES} --buffer-size=1G"
    pipeline = f'set -o pipefail; {mapper} <"$1" | {sort} | {reducer} >"$2"'
    commands = {
        "unskew": (_UNSKEW, "streaming", *flags),
        "unskew_balanced": (_UNSKEW, "streaming", *flags, *spread),
        "gnu": ("bash", "-c", pipeline, "bash", _INPUT, _OUTPUT),
    }
    return [Contender(name, command, same_untabbed_lines) for name, command in commands.items()]


def mrjob_word_count() -> list[Contender]:
    """mrjob's own example, which the `bench` extra installs."""
    job = str(Path(sysconfig.get_path("purelib"), "mrjob/examples/mr_word_freq_count.py"))
    arguments = job, _INPUT, "--no-conf", "--output-dir", _OUTPUT
    return [
        Contender("unskew", (_UNSKEW, "mrjob", *arguments), same_lines),
        Contender("mrjob", (sys.executable, *arguments, "-r", "local"), same_lines),
    ]


def is_installed(peer: str) -> bool:
    if peer == "gnu":
        return shutil.which(_GNU_SORT) is not None
    return find_spec("pyspark" if peer == "spark" else peer) is not None
