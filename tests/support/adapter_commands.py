"""Runs `unskew streaming` and `unskew mrjob` in this process, on the tests' current engine."""

import contextlib
import json
import shlex
import textwrap
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from unskew.cli import adapters

KEY_FIELDS = "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
COMPARING = (
    "-D mapreduce.job.output.key.comparator.class="
    "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator"
)


def run_command(command, words, stdin=None):
    with mock.patch.object(adapters, "_engine", lambda flags: contextlib.nullcontext()):
        return CliRunner().invoke(command, list(map(str, words)), input=stdin)


def run_streaming(flags, text=None):
    """From `in`, which gets the text, to `out`."""
    if text is not None:
        Path("in").write_bytes(text)
    words = shlex.split(flags)
    start = ["-input", "in"] * ("-input" not in words) + ["-output", "out"] * (
        "-output" not in words
    )
    return run_command(adapters.streaming, [*start, *words])


def part_contents(folder="out"):
    return [path.read_bytes() for path in sorted(Path(folder).glob("part-*"))]


def streaming_parts(flags, text=None):
    result = run_streaming(f"{flags} --overwrite", text)
    assert result.exit_code == 0, result.stderr or result.exception
    return part_contents()


def stored_report(folder="out"):
    return json.loads(Path(folder, "_report.json").read_text())


def write_file(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(source).lstrip("\n"))
    return name
