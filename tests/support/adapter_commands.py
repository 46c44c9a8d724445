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


def invoked(command, words, stdin=None):
    with mock.patch.object(adapters, "_engine", lambda flags: contextlib.nullcontext()):
        return CliRunner().invoke(command, list(map(str, words)), input=stdin)


def streaming(flags, text=None):
    """From `in`, which gets the text, to `out`."""
    if text is not None:
        Path("in").write_bytes(text)
    words = shlex.split(flags)
    start = ["-input", "in"] * ("-input" not in words) + ["-output", "out"] * (
        "-output" not in words
    )
    return invoked(adapters.streaming, [*start, *words])


def parts(folder="out"):
    return [path.read_bytes() for path in sorted(Path(folder).glob("part-*"))]


def parts_after(flags, text=None):
    result = streaming(f"{flags} --overwrite", text)
    assert result.exit_code == 0, result.stderr or result.exception
    return parts()


def report(folder="out"):
    return json.loads(Path(folder, "_report.json").read_text())


def written(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(source).lstrip("\n"))
    return name
