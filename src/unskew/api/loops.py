"""Catches a step that was added in a loop, and whose function reads the loop's variable.

    for word in "ab":
        data = data.filter(lambda line: line != word)

A function reads its variables when the job is submitted, so both steps would see "b". A setting
that changes between building a data set and running it is no such fault. The two are told apart
by whether a loop around the step assigns the variable.
"""

import contextlib
import dis
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CellType, CodeType, FrameType, FunctionType, MethodType
from typing import Any
from weakref import WeakValueDictionary

from unskew.caller.bytecode import all_names, nested_code
from unskew.caller.modules import is_user_code, is_user_path, namespace_of
from unskew.errors import ConfigError
from unskew.shuffle.pickle_reducers import CACHED_FUNCTION, is_importable

# A closure's cell, or the dict of a module or an object.
Holder = CellType | Mapping[str, Any]

_BACKWARD_JUMPS = {code for name, code in dis.opmap.items() if "JUMP_BACKWARD" in name}
_STORES = ("STORE_DEREF", "STORE_GLOBAL", "STORE_NAME", "STORE_ATTR")
_UNSET = object()


@dataclass(eq=False)
class ReadVariable:
    """A variable that a function reads, with the value that it had at some moment."""

    name: str
    holder: Holder
    value: object
    function: str

    def require_same_as_at(self, moment: str) -> None:
        now = _value_in(self.holder, self.name)
        if not _is_same(now, self.value):
            raise ConfigError(
                f"the function {self.function!r} {moment} when `{self.name}` was "
                f"{self.value!r:.60}, but would see its present value, {now!r:.60}; give each step "
                f"its own value, as in `lambda x, {self.name}={self.name}: ...`"
            )


@dataclass(eq=False)
class LoopVariable(ReadVariable):
    # Otherwise a change may come from the same pass of the loop, as that of a setting does.
    changes_with_the_loop: bool

    def require_unchanged(self) -> None:
        if self.changes_with_the_loop:
            self.require_same_as_at("was added in a loop")


# Each with the tokens of the caches that follow its step, any of which spares it from running.
LoopVariables = dict[tuple[LoopVariable, frozenset[str]], None]

# By the line of code that added the step.
_latest: WeakValueDictionary[tuple[object, ...], LoopVariable] = WeakValueDictionary()


def loop_variables(functions: Iterable[object]) -> list[LoopVariable]:
    """Those that these functions read, of the loops that the caller is now inside."""
    loops = [(frame, stores) for frame in _callers() if (stores := _stores_in_loop(frame))]
    found = []
    for function, holder, name in _variables(functions) if loops else ():
        for frame, stores in loops:
            offsets = [
                offset for kind, offset in stores.get(name, ()) if _may_assign(kind, frame, holder)
            ]
            if offsets and (value := _value_in(holder, name)) is not _UNSET:
                variable = LoopVariable(name, holder, value, function, max(offsets) < frame.f_lasti)
                call_site = id(frame.f_code), frame.f_lasti, id(holder), name
                found.append(_following(call_site, variable))
    return found


def read_variables(functions: Iterable[object]) -> list[ReadVariable]:
    """All that these functions read and that have a value now."""
    return [
        ReadVariable(name, holder, value, function)
        for function, holder, name in _variables(functions)
        if (value := _value_in(holder, name)) is not _UNSET
    ]


def _following(call_site: tuple[object, ...], variable: LoopVariable) -> LoopVariable:
    if (earlier := _latest.get(call_site)) is not None:
        if _is_same(earlier.value, variable.value):
            return earlier
        earlier.changes_with_the_loop = True
    _latest[call_site] = variable
    return variable


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if is_user_code(frame.f_code):
            yield frame
        frame = frame.f_back


def _stores_in_loop(frame: FrameType) -> dict[str, list[tuple[str, int]]]:
    """By name: the instructions that assign it, in the loops around the frame's present line."""
    if _BACKWARD_JUMPS.isdisjoint(frame.f_code.co_code[::2]):
        return {}
    loops, stores = _loops_and_stores(frame.f_code)
    around = [loop for loop in loops if frame.f_lasti in loop]
    found: dict[str, list[tuple[str, int]]] = {}
    for store in stores:
        if any(store.offset in loop for loop in around):
            found.setdefault(store.argval, []).append((store.opname, store.offset))
    return found


@lru_cache(64)
def _loops_and_stores(code: CodeType) -> tuple[list[range], list[dis.Instruction]]:
    instructions = list(dis.get_instructions(code))
    loops, in_handlers = [], False
    for step in instructions:
        # From Python 3.12, exception handlers lie at the end and jump back without being loops.
        in_handlers |= step.opname == "PUSH_EXC_INFO" and sys.version_info >= (3, 12)
        if step.opcode in _BACKWARD_JUMPS and not in_handlers:
            loops.append(range(step.argval, step.offset))
    return loops, [step for step in instructions if step.opname in _STORES]


def _may_assign(kind: str, frame: FrameType, holder: Holder) -> bool:
    if isinstance(holder, CellType):
        return kind == "STORE_DEREF"
    return kind == "STORE_ATTR" or (kind != "STORE_DEREF" and holder is frame.f_globals)


def _variables(functions: Iterable[object]) -> Iterator[tuple[str, Holder, str]]:
    """What these read, with the helpers that they call: the reader, the holder and the name."""
    pending: list[tuple[Any, object]] = [(each, None) for each in functions]
    seen: dict[int, object] = {}
    while pending:
        function, owner = pending.pop()
        if id(function) in seen:
            continue
        seen[id(function)] = function
        if isinstance(function, partial):
            parts = function.func, *function.args, *function.keywords.values()
            pending += [(part, None) for part in parts if callable(part)]
        elif isinstance(function, MethodType):
            pending.append((function.__func__, function.__self__))
        elif isinstance(function, CACHED_FUNCTION):
            pending.append((function.__wrapped__, None))
        elif not isinstance(function, FunctionType):
            cls = function if isinstance(function, type) else type(function)
            members = vars(cls).values() if not is_importable(cls) else [cls.__call__]
            pending += [(each, function) for each in members if isinstance(each, FunctionType)]
        elif is_user_path(function.__code__.co_filename):
            read = _read_by(function)
            values = [_value_in(*each) for each in read]
            pending += [(value, None) for value in values if callable(value)]
            names = all_names(function.__code__)
            for holder in filter(None, map(_attributes, [owner, *values])):
                read += [(holder, name) for name in names if name in holder]
            yield from ((function.__qualname__, *each) for each in read)


def _read_by(function: FunctionType) -> list[tuple[Holder, str]]:
    code, namespace = function.__code__, function.__globals__
    read: list[tuple[Holder, str]] = list(
        zip(function.__closure__ or (), code.co_freevars, strict=True)
    )
    return read + [(namespace, name) for name in _globals_in(code) if name in namespace]


@lru_cache(1024)
def _globals_in(code: CodeType) -> frozenset[str]:
    steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
    return frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL")


def _attributes(value: object) -> Mapping[str, Any]:
    with contextlib.suppress(AttributeError):
        return namespace_of(value)
    return {}


def _value_in(holder: Holder, name: str) -> object:
    if not isinstance(holder, CellType):
        return holder.get(name, _UNSET)
    with contextlib.suppress(ValueError):
        return holder.cell_contents
    return _UNSET


def _is_same(a: object, b: object) -> bool:
    if isinstance(a, FunctionType) and isinstance(b, FunctionType):  # defined again by each pass
        return _is_same(
            *(
                (each.__code__, each.__defaults__, each.__kwdefaults__, each.__closure__)
                for each in (a, b)
            )
        )
    with contextlib.suppress(Exception):  # arrays have no single answer
        return a is b or (type(a) is type(b) and bool(a == b))
    return False
