"""`unskew streaming` and `unskew mrjob`, which run jobs that were written for Hadoop."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from unskew.adapters.hadoop import distributed_cache
from unskew.api.actions import start
from unskew.api.engine import Engine
from unskew.api.run import Run
from unskew.cli.flags import ENGINE_FLAGS, ENGINE_PARAMETERS, SHARED_OPTIONS, with_parameters
from unskew.errors import ConfigError, Error, InputError, OutputError, StorageError
from unskew.formats.splits import whole
from unskew.formats.text.lines import TextFormat, line_blocks
from unskew.lazy import LazyModule
from unskew.operators.writes import CollectBlocks
from unskew.reporting.terminal import printable
from unskew.storage import listing

if TYPE_CHECKING:
    from unskew.adapters.hadoop import command_line, settings
    from unskew.adapters.hadoop import streaming as streaming_jobs
    from unskew.adapters.mrjob import jobs as mrjob_jobs
    from unskew.adapters.mrjob import loader as mrjob_loader
else:
    command_line = LazyModule("unskew.adapters.hadoop.command_line")
    settings = LazyModule("unskew.adapters.hadoop.settings")
    streaming_jobs = LazyModule("unskew.adapters.hadoop.streaming")
    mrjob_jobs = LazyModule("unskew.adapters.mrjob.jobs")
    mrjob_loader = LazyModule("unskew.adapters.mrjob.loader")

# None of these flags has a single dash, or click would find it among the letters of Hadoop's flags.
_PARAMETERS = [
    click.option(
        "--balance", is_flag=True, help="Assign keys to reducers by size, and not by hash."
    ),
    *(
        SHARED_OPTIONS[name]
        for name in ("overwrite", "split_size", "backups", "progress", "address")
    ),
    click.option(
        "--retries", type=click.IntRange(min=0), help="How often a task that fails is tried again."
    ),
    SHARED_OPTIONS["report_keys"],
    click.option("--quiet", is_flag=True, help="Print no progress bars, report or task logs."),
    *ENGINE_PARAMETERS,
]
# The exit statuses of Hadoop Streaming.
_FAILED, _NO_FILE, _INVALID, _OUTPUT_EXISTS, _CANNOT_START, _INTERRUPTED = range(1, 7)


def _adapter_flags(flags: dict[str, Any]) -> "settings.AdapterFlags":
    return settings.AdapterFlags(
        flags["balance"], flags["retries"], flags["backups"], flags["quiet"]
    )


def _start(
    job: "settings.TranslatedJob",
    output: str | None,
    flags: dict[str, Any],
    deliver: Callable[[bytes], object] | None = None,
) -> Run:
    options = job.options.copy()
    options["overwrite"], options["split_size"] = flags["overwrite"], flags["split_size"]
    options["report_keys"] = flags["report_keys"]
    # Progress bars would be drawn over records that are printed to the same terminal.
    shares_terminal = output is None and sys.stdout.isatty()
    options["progress"] = flags["progress"] and not flags["quiet"] and not shares_terminal
    destination = CollectBlocks() if output is None else job.write
    return start(job.dataset._action(destination, output, options), deliver)


def _engine(flags: dict[str, Any]) -> Engine:
    return Engine(**{flag: flags[flag] for flag in ENGINE_FLAGS})


class _StreamingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            asks_for_help = args in (["-h"], ["-help"], ["-info"])
            return super().parse_args(ctx, ["--help"] if asks_for_help else args)
        except click.UsageError as error:
            error.exit_code = _INVALID  # type: ignore[misc]
            raise


@contextmanager
def _hadoop_exit_status(statuses: dict[type[Error], int]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        click.echo("unskew: " + printable(str(error), keep="\n\t"), err=True)
        sys.exit(next((n for kind, n in statuses.items() if isinstance(error, kind)), _FAILED))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


@click.command(
    cls=_StreamingCommand,
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@with_parameters(_PARAMETERS)
def streaming(arguments: tuple[str, ...], **flags: Any) -> None:
    """Run a Hadoop Streaming job.

    ARGUMENTS are those of `hadoop jar hadoop-streaming.jar`, in any order:

    \b
      -input PATH...  -output FOLDER  -numReduceTasks N  -lazyOutput
      -mapper COMMAND  -combiner COMMAND  -reducer COMMAND|NONE|aggregate
      -D NAME=VALUE  -conf FILE  -cmdenv NAME=VALUE
      -files A,B#ALIAS  -archives A.tgz#FOLDER  -file FILE
      -partitioner CLASS  -inputformat CLASS  -outputformat CLASS  -io ID

    Each task runs its own process, and bytes are never decoded. Properties reach the programs as
    variables, such as mapreduce_map_input_file, and in a value ${name} stands for another property.
    -libjars, -jt, -mapdebug, -reducedebug and -background have no effect.

    There is one reducer by default. Splits have 64 KB to 128 MB, unless mapreduce.job.maps is set,
    and no file is split under a record delimiter. One combiner process takes all the partitions of
    a spill. UniqValueCount and ValueHistogram hold one key's distinct values in memory, and
    --memory does not count the programs' own.

    Counters go into the report as GROUP,NAME. Other lines of standard error are passed on, and an
    error quotes the last 40. Files in mapreduce_task_output_dir are kept if their attempt wins, and
    --overwrite will not replace an output that holds any. A task waits for a background process
    that keeps its output open.

    The status is Hadoop's: 1 if the job failed, 2 for a missing file to ship, 3 for a bad
    configuration, 4 if the output exists, 5 for missing input, and 6 after Ctrl-C.
    """
    at_launch: dict[type[Error], int] = {
        distributed_cache.MissingFileError: _NO_FILE,
        ConfigError: _INVALID,
        OutputError: _OUTPUT_EXISTS,
        InputError: _CANNOT_START,
        StorageError: _CANNOT_START,
    }
    with _hadoop_exit_status(at_launch), _engine(flags):
        line = command_line.parse(arguments)
        job = streaming_jobs.StreamingJob(line, _adapter_flags(flags)).translate()
        run = _start(job, line.flags["output"], flags)
        with _hadoop_exit_status({}):
            report = run.report
    if not flags["quiet"]:
        click.echo(report, err=True)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", metavar="JOB.py")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[INPUT]... [JOB OPTIONS]")
@with_parameters(_PARAMETERS)
def mrjob(script: str, arguments: tuple[str, ...], **flags: Any) -> None:
    """Run an MRJob.

    After JOB.py comes what `python JOB.py` would take. Without INPUT it reads standard input, and
    without --output-dir it prints its records. The options below may come there too, unless the
    job has one of the same name.

    What a task prints is output, but not what its subprocesses print. With setup, py_files or
    python_bin, or if the job overrides run_mapper or the like, each task gets a process of its own,
    as under -r local. By default the script's top level runs in your working folder, and the
    section `inline` of mrjob.conf applies. With another -r, they are the task's folder and `local`.

    By default, reducers get ranges of the sorted keys, about two for each worker, so the output is
    in the order of the last shuffle's encoded keys. Java classes other than those that `unskew
    streaming` knows are ignored with a warning, and binary formats are refused.
    """
    _require_mrjob()
    command = click.get_current_context().command
    takes_value = {
        name: not option.is_flag
        for option in command.params
        if isinstance(option, click.Option)
        for name in option.opts + option.secondary_opts
    }
    with mrjob_loader.loaded_job(script, arguments, takes_value) as (source, job, engine_words):
        # The engine's flags that came after JOB.py override those that came before it.
        late = command.make_context("unskew mrjob", [*engine_words, script])
        given = (f for f in flags if late.get_parameter_source(f) == ParameterSource.COMMANDLINE)
        flags |= {flag: late.params[flag] for flag in given}
        flags["quiet"] |= bool(job.options.quiet)
        output, prints = job.options.output_dir, job._should_cat_output()
        translation = mrjob_jobs.translated(source, job, _adapter_flags(flags))
        with _engine(flags), translation as translated:
            report = _start(translated, output, flags, _print if prints else len).report
        if output is not None and prints:
            _print_parts(output)
    if not flags["quiet"]:
        click.echo(report, err=True)


def _require_mrjob() -> None:
    try:
        import_module("mrjob.local")
    except ImportError as error:
        raise ConfigError(f"cannot import mrjob ({error}); install unskew[mrjob]") from None


def _print(block: bytes) -> None:
    try:
        sys.stdout.buffer.write(block)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # Click ends quietly on this, as it should after `| head`.
        raise
    except OSError as error:
        raise StorageError(f"cannot write to standard output: {error.strerror}") from None


def _print_parts(folder: str) -> None:
    for file in listing.list_files([folder]):
        for _, block in line_blocks(whole(file), TextFormat("latin-1")):
            _print(block)
