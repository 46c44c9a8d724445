"""Finds the attributes that the script assigns, as in `settings.DB = connect(...)`, in its code.

One connection looks like another, so nothing else tells that the script has replaced a module's.
"""

import contextlib
import dis
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from unskew.caller.modules import is_user_code, namespace_of

_LOADS = ("LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME")


def script_assignments() -> set[tuple[int, str]]:
    """Each is the id of an object, and the name of its attribute."""
    frames = list(_running_frames())
    running = frozenset(frame.f_code for frame in frames)
    found: set[tuple[int, str]] = set()
    for frame in frames:
        paths = list(_paths(frame.f_code, frame.f_lasti, running))
        found.update(_resolved(paths, {**frame.f_globals, **frame.f_locals} if paths else {}))
    script = vars(sys.modules["__main__"])
    cells = script.get("In")  # a notebook's
    for cell in reversed(cells) if type(cells) is list else ():
        found.update(_resolved(_paths_in_cell(str(cell)), script))
        if "reload(" in str(cell):
            break
    return found


def _running_frames() -> Iterator[FrameType]:
    innermost = sys._current_frames()
    for thread in {threading.get_ident(), threading.main_thread().ident or 0}:
        frame = innermost.get(thread)
        while frame is not None:
            if is_user_code(frame.f_code):
                yield frame
            frame = frame.f_back


@lru_cache(1024)
def _paths_in_cell(text: str) -> list[list[str]]:
    try:
        return list(_paths(compile(text, "<cell>", "exec"), sys.maxsize, frozenset()))
    except (SyntaxError, ValueError):
        return []


def _paths(code: CodeType, position: int, running: frozenset[CodeType]) -> Iterator[list[str]]:
    """The dotted names that it may have assigned so far, also in the functions that it defines."""
    steps = _steps(code)
    loops = (step for step in steps if "BACKWARD" in step.opname and step.argval <= position)
    end = max([position, *(step.offset for step in loops)])
    path: list[str] = []
    for step in steps:
        if step.offset > end:
            return
        if isinstance(step.argval, CodeType) and step.argval not in running:
            yield from _paths(step.argval, sys.maxsize, running)
        if path and step.opname == "STORE_ATTR":
            yield [*path, step.argval]
        if any(load in step.opname for load in _LOADS):  # which may load two variables
            path = [step.argval[-1] if isinstance(step.argval, tuple) else step.argval]
        elif step.opname != "EXTENDED_ARG":
            path = [*path, step.argval] if path and step.opname == "LOAD_ATTR" else []


@lru_cache(1024)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _resolved(paths: list[list[str]], names: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    for first, *steps, attribute in paths:
        with contextlib.suppress(AttributeError, KeyError):
            owner = names[first]
            for step in steps:
                owner = (vars(owner) if issubclass(type(owner), type) else namespace_of(owner))[
                    step
                ]
            yield id(owner), attribute
