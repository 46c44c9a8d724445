"""Parses the arguments of `hadoop jar hadoop-streaming.jar`, which may come in any order."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from unskew.adapters.hadoop.distributed_cache import MissingFileError, ShippedFile, shipped_file
from unskew.adapters.hadoop.inputs import comma_list
from unskew.adapters.hadoop.properties import Properties, warn
from unskew.errors import ConfigError
from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from xml.etree import ElementTree
else:
    ElementTree = LazyModule("xml.etree.ElementTree")  # only `-conf` needs it

_SINGLE = (
    *("output", "mapper", "reducer", "combiner", "numReduceTasks", "partitioner", "io"),
    *("inputformat", "outputformat", "inputreader", "fs"),
)
_REPEATED = ("D", "conf", "files", "archives", "cmdenv")
_MULTI_VALUED = ("input", "file")
_DEPRECATED = {
    "jobconf": "D",
    "cacheFile": "files",
    "cacheArchive": "archives",
    "additionalconfspec": "conf",
    "dfs": "fs",
}
_WITHOUT_EFFECT = ("libjars", "jt", "mapdebug", "reducedebug")
_SWITCHES = ("lazyOutput", "verbose", "debug", "background")
_FLAGS = (*_SINGLE, *_REPEATED, *_MULTI_VALUED, *_DEPRECATED, *_WITHOUT_EFFECT, *_SWITCHES)


class CommandLine(NamedTuple):
    inputs: list[str]
    flags: dict[str, str]  # the flags that may be given only once
    properties: Properties
    variables: dict[str, str]
    files: list[ShippedFile]
    is_lazy: bool


def parse(words: Sequence[str]) -> CommandLine:
    given: dict[str, list[str]] = defaultdict(list)
    for flag, value in _flags(words):
        given[flag].append(value)
    for flag in "input", "output":
        if flag not in given:
            raise ConfigError(f"-{flag} is required")
    for flag in _SINGLE:
        if len(set(given.get(flag, ()))) > 1:
            raise ConfigError(f"-{flag} is given twice")
    flags = {flag: given[flag][0] for flag in _SINGLE if flag in given}
    if (system := flags.get("fs", "local")) != "local" and not system.startswith("file:"):
        raise ConfigError("-fs must be local; write each path on another file system as a URI")
    settings = [setting for path in given["conf"] for setting in _read_conf_file(path)]
    settings += [_assignment(text, "-D") for text in given["D"]]
    if "numReduceTasks" in flags:
        settings.append(("mapreduce.job.reduces", flags["numReduceTasks"]))
    files = [shipped_file(path) for path in given["file"]]
    for flag in "files", "archives":
        paths = (path for text in given[flag] for path in comma_list(text))
        files += [shipped_file(path, is_archive=flag == "archives") for path in paths]
    return CommandLine(
        [path for text in given["input"] for path in comma_list(text)] or [""],
        flags,
        Properties(settings),
        dict(_assignment(text, "-cmdenv") for text in given["cmdenv"]),
        files,
        "lazyOutput" in given,
    )


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    waiting = deque(words)
    for is_leading in ("hadoop", "yarn").__contains__, "jar".__eq__:
        if waiting and is_leading(os.path.basename(waiting[0])):
            waiting.popleft()
    if waiting and waiting[0].endswith(".jar") and not waiting[0].startswith("-"):
        waiting.popleft()
    while waiting:
        word = waiting.popleft()
        flag = word.removeprefix("-").removeprefix("-")
        if word.startswith("-D") and len(word) > 2:
            yield "D", word[2:]
            continue
        if not word.startswith("-"):
            raise ConfigError(
                f"{word[:80]!r} follows no flag; put quotes around a command that has arguments"
            )
        if flag not in _FLAGS:
            raise ConfigError(f"there is no flag {word[:80]!r}; see `unskew streaming --help`")
        if flag in _DEPRECATED:
            warn(f"-{flag} is an old form of -{_DEPRECATED[flag]}")
        elif flag in (*_WITHOUT_EFFECT, "background"):
            warn(f"-{flag} has no effect here")
        if flag not in _SWITCHES and not waiting:
            raise ConfigError(f"{word} needs a value")
        yield _DEPRECATED.get(flag, flag), "" if flag in _SWITCHES else waiting.popleft()
        while flag in _MULTI_VALUED and waiting and not waiting[0].startswith("-"):
            yield flag, waiting.popleft()


def _assignment(text: str, flag: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise ConfigError(f"{flag} {text[:80]!r} must be NAME=VALUE")
    return name.strip(), value


def _read_conf_file(path: str) -> list[tuple[str, str]]:
    try:
        root = ElementTree.parse(path).getroot()
    except OSError as error:
        raise MissingFileError(f"cannot read {path!r}: {error.strerror}") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ConfigError(f"{path!r} is not valid XML: {error}") from None
    fields = (
        (element.findtext("name"), element.findtext("value")) for element in root.iter("property")
    )
    return [(name.strip(), value) for name, value in fields if name and value is not None]
