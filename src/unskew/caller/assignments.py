"""Finds the attributes that the script assigns, as in `settings.DB = connect(...)`, in its code.

One connection looks like another, so no comparison tells that the script has replaced a module's.
"""

import contextlib
import dis
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from unskew.caller.bytecode import all_names, nested_code
from unskew.caller.modules import attributes_of, is_user_code
from unskew.caller.thread_frames import innermost_frame

Place = tuple[int, str]  # the id of an object, and the name of its attribute

_LOADS = ("LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME")
_names = lru_cache(64)(all_names)


def script_assignments(job_code: Iterable[CodeType] = ()) -> set[Place]:
    """Those that may have run. What `job_code` assigns, it assigns in the workers too."""
    frames = list(_running_frames())
    skipped = frozenset([*job_code, *(frame.f_code for frame in frames)])
    found: set[Place] = set()
    for frame in frames:
        paths = list(_paths(frame.f_code, frame.f_lasti, skipped))
        found.update(_resolved(paths, {**frame.f_globals, **frame.f_locals} if paths else {}))
    script = vars(sys.modules["__main__"])
    cells = script.get("In")  # a notebook's
    for cell in reversed(cells) if type(cells) is list else ():
        if code := _compiled(str(cell)):
            found.update(_resolved(_paths(code, sys.maxsize, skipped), script))
        if "reload(" in str(cell):
            break
    return found


def may_assign(attribute: str) -> bool:
    """Whether the running code assigns an attribute of this name anywhere, also further on."""
    return any(
        path[-1] == attribute
        for frame in _running_frames()
        if attribute in _names(frame.f_code)  # which is far quicker to tell
        for path in _paths(frame.f_code, sys.maxsize, frozenset())
    )


def _running_frames() -> Iterator[FrameType]:
    for thread in {threading.get_ident(), threading.main_thread().ident or 0}:
        frame = innermost_frame(thread)
        while frame is not None:
            if is_user_code(frame.f_code):
                yield frame
            frame = frame.f_back


@lru_cache(1024)
def _compiled(cell: str) -> CodeType | None:
    try:
        return compile(cell, "<cell>", "exec")
    except (SyntaxError, ValueError):
        return None


def _paths(code: CodeType, position: int, skipped: frozenset[CodeType]) -> Iterator[list[str]]:
    """The dotted names that it may have assigned so far, also in the functions that it defines."""
    if not _stores_attributes(code):
        return
    steps = _steps(code)
    loops = (step for step in steps if "BACKWARD" in step.opname and step.argval <= position)
    end = max([position, *(step.offset for step in loops)])
    path: list[str] = []
    for step in steps:
        if step.offset > end:
            return
        if isinstance(step.argval, CodeType) and step.argval not in skipped:
            yield from _paths(step.argval, sys.maxsize, skipped)
        if path and step.opname == "STORE_ATTR":
            yield [*path, step.argval]
        if any(load in step.opname for load in _LOADS):  # which may load two variables
            path = [step.argval[-1] if isinstance(step.argval, tuple) else step.argval]
        elif step.opname != "EXTENDED_ARG":
            path = [*path, step.argval] if path and step.opname == "LOAD_ATTR" else []


@lru_cache(1024)
def _stores_attributes(code: CodeType) -> bool:
    return any(dis.opmap["STORE_ATTR"] in inner.co_code[::2] for inner in nested_code(code))


@lru_cache(1024)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _resolved(paths: Iterable[list[str]], names: Mapping[str, Any]) -> Iterator[Place]:
    for first, *steps, attribute in paths:
        with contextlib.suppress(AttributeError, KeyError):
            owner = names[first]
            for step in steps:
                owner = attributes_of(owner)[step]
            yield id(owner), attribute
