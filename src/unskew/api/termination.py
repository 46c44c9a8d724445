"""Cleans up when SIGTERM or SIGHUP would end the process at once, and then lets it end so."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
# The interrupted code may hold a lock that a job needs in order to end.
_PATIENCE_S = 20

_cleanups: list[Callable[[], None]] = []


def add_cleanup(cleanup: Callable[[], None]) -> None:
    """It runs in the main thread, between any two steps, so it must take no lock."""
    _cleanups.append(cleanup)
    _replace_handlers(signal.SIG_DFL, _terminate)


def remove_cleanup(cleanup: Callable[[], None]) -> None:
    with contextlib.suppress(ValueError):
        _cleanups.remove(cleanup)
    if not _cleanups:
        _replace_handlers(_terminate, signal.SIG_DFL)


_Handler = Callable[[int, FrameType | None], None] | signal.Handlers


def _replace_handlers(old: _Handler, new: _Handler) -> None:
    """A program's own handler stays, and only the main thread may set one."""
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if signal.getsignal(number) == old:
                signal.signal(number, new)


def _terminate(number: int, _: FrameType | None) -> None:
    if signal.getsignal(number) != _terminate:  # a later handler calls the one that it replaced
        return

    def end(*_: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process is not ended by that

    try:
        # `timeout` and job schedulers signal both the process and its group.
        _replace_handlers(_terminate, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, end)
        signal.alarm(_PATIENCE_S)
        for cleanup in list(_cleanups):
            with contextlib.suppress(Exception):
                cleanup()
    finally:
        end()


def _forget() -> None:
    _cleanups.clear()
    _replace_handlers(_terminate, signal.SIG_DFL)


os.register_at_fork(after_in_child=_forget)
