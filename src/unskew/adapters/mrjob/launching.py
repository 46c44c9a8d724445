"""Loads a job in the caller's process, and tells its arguments from the engine's."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from unskew.adapters.hadoop.properties import warn
from unskew.adapters.mrjob.scripts import Script, as_main
from unskew.errors import ConfigError, Error
from unskew.operators.failures import describe_failure


@contextlib.contextmanager
def loaded(
    path: str, words: Sequence[str], own_flags: Mapping[str, bool]
) -> Iterator[tuple[Script, Any, list[str]]]:
    """The script, its job, and the words that are ours. `own_flags` say if they take a value."""
    try:
        import mrjob.local  # noqa: F401
    except ImportError as error:
        raise ConfigError(f"cannot import mrjob ({error}); install unskew[mrjob]") from None
    script = Script.at(os.path.abspath(path))
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    module = script.new_module()
    with as_main(module, [script.path, *words]), _jobs_errors(path):
        unparsed = script.unparsed_job(module)
        taken = unparsed.arg_parser._option_string_actions
        theirs, ours = _divided(words, {k: v for k, v in own_flags.items() if k not in taken})
        sys.argv[1:] = theirs
        try:
            job = type(unparsed)(theirs)
        except ValueError as error:  # how mrjob reports a bad argument
            raise ConfigError(f"{path}: {error}") from None
        if job.is_task():
            raise ConfigError("--mapper, --combiner, --reducer and --spark are for mrjob's own use")
        if job.options.runner not in (None, "inline", "local"):
            warn(f"-r {job.options.runner} has no effect here")
        yield script, job, ours


@contextlib.contextmanager
def _jobs_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except Exception as error:
        if type(error).__module__.startswith("click."):
            raise
        failure = describe_failure(error, lambda: None)
        raise failure.kind(failure.message.replace("a function", repr(path), 1)) from None


def _divided(words: Sequence[str], own_flags: Mapping[str, bool]) -> tuple[list[str], list[str]]:
    theirs, ours, rest = list[str](), list[str](), iter(words)
    for word in rest:
        flag, equals, _ = word.partition("=")
        if word == "--":
            theirs += [word, *rest]
        elif flag not in own_flags:
            theirs.append(word)
        else:
            ours.append(word)
            if own_flags[flag] and not equals and (value := next(rest, None)) is not None:
                ours.append(value)
    return theirs, ours
