"""Sends a worker's log records and warnings to its caller, whose handlers and filters apply."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from unskew.caller.logs import Logged, Loggers, Note, Warned, handler_kind
from unskew.caller.settings import warn_of_everything
from unskew.shuffle.pickling import pickled

_PLAIN = (type(None), bool, int, float, str)


class Forwarder:
    def __init__(self, send: Callable[[Note], bool]) -> None:
        """`send` returns False if no task is running, so that there is no caller to tell."""
        self._send, self._process, self._callers = send, os.getpid(), Loggers()
        self._call_handlers, self._show_warning = logging.Logger.callHandlers, warnings.showwarning
        self._replaced_levels: dict[str, int] = {}
        # Not a handler on the root, which would disarm `basicConfig` and miss some loggers.
        logging.Logger.callHandlers = lambda *given: self._log(*given)  # type: ignore[method-assign]
        warnings.showwarning = self._warn
        warn_of_everything()

    def serve(self, callers: Loggers) -> None:
        """From now on, for a job whose caller has these."""
        for name, level in self._replaced_levels.items():
            logging.getLogger(name).setLevel(level)
        self._replaced_levels = {name: logging.getLogger(name).level for name in callers.levels}
        for name, level in callers.levels.items():
            logging.getLogger(name).setLevel(level)
        logging.disable(callers.disabled)
        self._callers = callers
        # Entering it makes Python forget which warnings it has shown.
        with warnings.catch_warnings():
            pass

    def _log(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        own = list(self._own_handlers(logger))
        try:
            is_sent = os.getpid() == self._process and self._send(_logged(record, bool(own)))
        except Exception:  # such as a message that does not fit its arguments
            is_sent = False
        if not is_sent:
            return self._call_handlers(logger, record)
        for handler in own:
            if record.levelno >= handler.level:
                handler.handle(record)
        return None

    def _own_handlers(self, logger: logging.Logger | None) -> Iterator[logging.Handler]:
        """Without those that a module added as it was imported, of which the caller has twins."""
        while logger is not None:
            twins = self._callers.handlers.get(logger.name if logger.parent else "", frozenset())
            yield from (
                handler for handler in logger.handlers if handler_kind(handler) not in twins
            )
            logger = logger.parent if logger.propagate else None

    def _warn(
        self,
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        note = Warned(
            text=str(message),
            pickled_category=pickled(category),
            filename=filename,
            line=lineno,
            module=_module_at(filename),
        )
        if os.getpid() != self._process or not self._send(note):
            self._show_warning(message, category, filename, lineno, file, line)


def _logged(record: logging.LogRecord, is_handled: bool) -> Logged:
    fields: dict[str, Any] = vars(record) | {"msg": record.getMessage(), "args": None}
    if record.exc_info:
        text = logging.Formatter().formatException(record.exc_info)
        fields |= {"exc_info": None, "exc_text": text}
    others = {name: value for name, value in fields.items() if type(value) not in _PLAIN}
    return Logged(
        fields=fields | {name: repr(value) for name, value in others.items()},
        pickles={name: data for name, value in others.items() if (data := pickled(value))},
        is_handled=is_handled,
    )


def _module_at(filename: str) -> str:
    """A filter may name it, but `showwarning` is not told."""
    frame = sys._getframe()
    while frame.f_code.co_filename != filename and frame.f_back is not None:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))
