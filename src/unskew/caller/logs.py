"""The caller's side of logging: what its workers must know, and what it does with their notes."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from unskew.frozen import frozen
from unskew.shuffle.pickling import unpickled

# A handler's class, and its file if it has one.
HandlerKind = tuple[str, str | None]


class Loggers(NamedTuple):
    """By name, where the root's is empty."""

    levels: Mapping[str, int] = {}
    handlers: Mapping[str, frozenset[HandlerKind]] = {}
    disabled: int = logging.NOTSET

    def tells(self, level: int) -> bool:
        """Whether the logger `unskew` takes records of this level."""
        least = self.levels.get("unskew") or self.levels.get("", logging.WARNING)
        return level >= least and level > self.disabled


def current_loggers() -> Loggers:
    known = {**logging.root.manager.loggerDict, "": logging.root}
    loggers = {name: each for name, each in known.items() if isinstance(each, logging.Logger)}
    return Loggers(
        {name: int(each.level) for name, each in loggers.items() if each.level or not name},
        {
            name: frozenset(map(handler_kind, each.handlers))
            for name, each in loggers.items()
            if each.handlers
        },
        int(logging.root.manager.disable),
    )


def handler_kind(handler: logging.Handler) -> HandlerKind:
    is_file = isinstance(handler, logging.FileHandler)
    return type(handler).__qualname__, vars(handler)["baseFilename"] if is_file else None


@frozen(kw_only=True)
class Notice:
    """From the engine itself."""

    level: int
    text: str


@frozen(kw_only=True)
class Logged:
    """A worker's log record. A field that is not plain is there as its repr, and as a pickle."""

    fields: dict[str, Any]
    pickles: dict[str, bytes]
    is_handled: bool  # by a handler that only the worker has


@frozen(kw_only=True)
class Warned:
    text: str
    pickled_category: bytes | None
    filename: str
    line: int
    module: str


Note = Notice | Logged | Warned


class NoteReader:
    """Gives one job's notes to the caller's handlers and filters."""

    def __init__(self) -> None:
        self._shown_warnings: dict[Any, Any] = {}

    def __call__(self, note: Note) -> None:
        if isinstance(note, Notice):
            logging.getLogger("unskew").log(note.level, "%s", note.text)
        elif isinstance(note, Logged):
            loaded = {name: unpickled(value) for name, value in note.pickles.items()}
            fields = note.fields | {name: each for name, each in loaded.items() if each is not None}
            logger = logging.getLogger(fields["name"])
            if logger.hasHandlers() or not note.is_handled:
                logger.handle(logging.makeLogRecord(fields))
        else:
            self._warn(note)

    def _warn(self, note: Warned) -> None:
        category = unpickled(note.pickled_category) or UserWarning
        warning = category.__new__(category)  # whose `__init__` may take more than a text
        warning.args = (note.text,)
        place = category, note.filename, note.line
        try:
            warnings.warn_explicit(warning, *place, note.module, self._shown_warnings)
        except Warning:  # the function's own filter let it pass, and this thread is not the place
            warnings.showwarning(warning, *place)
