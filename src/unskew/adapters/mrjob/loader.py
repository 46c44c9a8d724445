"""Loads an MRJob in the caller's process, and separates its arguments from the engine's."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from unskew.adapters.hadoop.properties import warn
from unskew.adapters.mrjob.scripts import JobScript, as_main
from unskew.errors import ConfigError, Error
from unskew.operators.failures import describe_failure


@contextlib.contextmanager
def loaded_job(
    path: str, words: Sequence[str], engine_flags: Mapping[str, bool]
) -> Iterator[tuple[JobScript, Any, list[str]]]:
    """Yields the script, its job, and those of the `words` that are meant for the engine.

    `engine_flags` says of each of the engine's flags whether it takes a value.
    """
    script = JobScript.at(os.path.abspath(path))
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    module = script.new_module()
    with as_main(module, [script.path, *words]), _describing_errors(path):
        unparsed = script.unparsed_job(module)
        taken = unparsed.arg_parser._option_string_actions
        job_words, engine_words = _separate_words(
            words, {k: v for k, v in engine_flags.items() if k not in taken}
        )
        sys.argv[1:] = job_words
        try:
            job = type(unparsed)(job_words)
        except ValueError as error:  # how mrjob reports a bad argument
            raise ConfigError(f"{path}: {error}") from None
        if job.is_task():
            raise ConfigError("--mapper, --combiner, --reducer and --spark are for mrjob's own use")
        if job.options.runner not in (None, "inline", "local"):
            warn(f"-r {job.options.runner} has no effect here")
        yield script, job, engine_words


@contextlib.contextmanager
def _describing_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except Exception as error:
        if type(error).__module__.startswith("click."):
            raise
        failure = describe_failure(error, lambda: None)
        raise failure.kind(failure.message.replace("a function", repr(path), 1)) from None


def _separate_words(
    words: Sequence[str], engine_flags: Mapping[str, bool]
) -> tuple[list[str], list[str]]:
    job_words, engine_words, rest = list[str](), list[str](), iter(words)
    for word in rest:
        flag, equals, _ = word.partition("=")
        if word == "--":
            job_words += [word, *rest]
        elif flag not in engine_flags:
            job_words.append(word)
        else:
            engine_words.append(word)
            if engine_flags[flag] and not equals and (value := next(rest, None)) is not None:
                engine_words.append(value)
    return job_words, engine_words
