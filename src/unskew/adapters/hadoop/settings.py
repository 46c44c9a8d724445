"""Turns the properties that Streaming and mrjob jobs share into the engine's settings."""

from collections.abc import Sequence
from typing import NamedTuple

from unskew.adapters.hadoop.attempts import FilterChain
from unskew.adapters.hadoop.properties import Properties, java_class
from unskew.api.dataset import Dataset
from unskew.api.options import MOST_REDUCERS, Options
from unskew.operators.whole_tasks import MapWholeTask
from unskew.operators.writes import WriteBlocks

REDUCERS = "mapreduce.job.reduces"
_CODECS = {
    "GzipCodec": "gzip",
    "BZip2Codec": "bzip2",
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "ZStandardCodec": "zstd",
}
_PHASES = ("reduce", "map")


class AdapterFlags(NamedTuple):
    """The flags that unskew adds to a job's command line. The job's properties override them."""

    balance: bool = False
    retries: int | None = None
    backups: bool = False
    is_quiet: bool = False


class TranslatedJob(NamedTuple):
    """A Streaming or mrjob job in the engine's terms, ready to start."""

    dataset: Dataset
    write: WriteBlocks
    options: Options


def add_tasks(chain: FilterChain, dataset: Dataset) -> Dataset:
    return Dataset(MapWholeTask(functions=(chain,)), dataset)


def reducers_of(properties: Properties) -> int:
    return properties.number(REDUCERS, 1, most=MOST_REDUCERS)


def codec_of(properties: Properties) -> str | None:
    name = "mapreduce.output.fileoutputformat.compress"
    if not properties.is_set(name):
        return None
    return _CODECS[java_class(properties.get(f"{name}.codec", "GzipCodec"), "codec", _CODECS)]


def most_attempts(properties: Properties, is_map: bool, flags: AdapterFlags, default: int) -> int:
    default = default if flags.retries is None else flags.retries + 1
    return properties.number(f"mapreduce.{_PHASES[is_map]}.maxattempts", default, least=1)


def timeout_s(properties: Properties, default_s: int) -> float:
    return properties.number("mapreduce.task.timeout", 1000 * default_s) / 1000


def job_options(
    steps: Sequence[Properties], flags: AdapterFlags, attempts: int, name: str
) -> Options:
    """Backups are set for the whole job, so one phase that forbids them turns them off."""
    most = max(
        most_attempts(step, is_map, flags, attempts) for step in steps for is_map in (True, False)
    )
    names = [f"mapreduce.{phase}.speculative" for phase in _PHASES]
    backups = [step.is_set(name) for step in steps for name in names if name in step]
    return Options(
        retries=most - 1,
        backups=all(backups) if backups else flags.backups,
        name=steps[0].get("mapreduce.job.name", name),
    )
