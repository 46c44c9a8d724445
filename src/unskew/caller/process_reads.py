"""Notes which environment variables a job's functions read, and whether they read `sys.argv`.

`resume` compares only those, since every new shell differs in some others. The reads are watched
as they happen, because a name may be computed, or read by a library on a function's behalf.
"""

import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from unskew.caller.modules import is_user_code

# What is noted, besides "$NAME" for one variable.
ARGUMENTS, ALL_VARIABLES = "sys.argv", "os.environ"
_ENGINE = tuple(f"unskew.{name}." for name in ("caller", "formats", "node", "storage", "worker"))
# These describe a machine or a login. They count only if the user's own code names them.
_SESSION_NAMES = {"_", "COLUMNS", "DISPLAY", "HOME", "HOSTNAME", "LINES", "LOGNAME", "OLDPWD"}
_SESSION_NAMES |= {"PATH", "PWD", "SHELL", "SHLVL", "TEMP", "TERM", "TMP", "TMPDIR", "USER"}
_SESSION_PREFIXES = ("CUDA_", "RAY_", "SLURM_", "SSH_", "TERM_", "TMUX", "XDG_")
_GO_BETWEENS = {__name__, "os", "_collections_abc", "collections.abc"}

_reads: set[str] = set()
# Code that has listed the variables. It then looks up each one, whether it needs that or not.
_listers: set[CodeType] = set()


def note_reads_in(reads: set[str] | None) -> None:
    """From now on. With None, the process is as it was."""
    global _reads
    _reads = set() if reads is None else reads
    _listers.clear()
    os.environ.__class__ = os.environb.__class__ = os._Environ if reads is None else _Environment
    if isinstance(sys.argv, _Arguments) != (reads is not None):
        sys.argv = (list if reads is None else _Arguments)(sys.argv)


def describes_session(name: str) -> bool:
    return name in _SESSION_NAMES or name.startswith(_SESSION_PREFIXES)


def _reader() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    return frame


def _is_for_user(reader: FrameType) -> bool:
    """Not so for the engine itself, nor for a library that is setting itself up on import."""
    if str(reader.f_globals.get("__name__")).startswith(_ENGINE):
        return False
    frame: FrameType | None = reader
    while frame is not None and not is_user_code(frame.f_code):
        if frame.f_code.co_name == "<module>" and frame.f_back is not None:
            return False
        frame = frame.f_back
    return True


class _Environment(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, key: Any) -> Any:
        if (read := f"${os.fsdecode(key)}") not in _reads:
            reader = _reader()
            counts = is_user_code(reader.f_code) or not describes_session(read[1:])
            if counts and reader.f_code not in _listers and _is_for_user(reader):
                _reads.add(read)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Any]:
        _listers.add((reader := _reader()).f_code)
        if is_user_code(reader.f_code):
            _reads.add(ALL_VARIABLES)
        return super().__iter__()


def _note_arguments() -> None:
    if ARGUMENTS not in _reads and _is_for_user(_reader()):
        _reads.add(ARGUMENTS)


def _noting(method: Callable[..., Any]) -> Any:
    def noted(*arguments: Any) -> Any:
        _note_arguments()
        return method(*arguments)

    return noted


class _Arguments(list[str]):
    def __getitem__(self, index: Any) -> Any:
        if index != 0:  # the script's name, which is no argument
            _note_arguments()
        return super().__getitem__(index)

    __iter__, __reversed__ = _noting(list.__iter__), _noting(list.__reversed__)
    __len__, __contains__ = _noting(list.__len__), _noting(list.__contains__)
    __eq__, __ne__ = _noting(list.__eq__), _noting(list.__ne__)
    __add__, __radd__ = _noting(list.__add__), _noting(lambda argv, other: other + argv.copy())
    __repr__, __reduce__ = _noting(list.__repr__), _noting(lambda argv: (list, (argv.copy(),)))
    copy, count, index = _noting(list.copy), _noting(list.count), _noting(list.index)
    pop = _noting(list.pop)
