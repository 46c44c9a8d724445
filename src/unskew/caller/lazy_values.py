"""Tells, from their code, which values of the user's modules a worker makes for itself.

    def model():
        global _model, _is_loaded
        if not _is_loaded:
            _model, _is_loaded = load(), True

If the script has called this and `_model` cannot travel, then `_is_loaded` must not.
"""

import builtins
import dis
import sys
from collections.abc import Iterable, Iterator, Set
from functools import cached_property, lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from unskew.caller.bytecode import nested_code
from unskew.caller.module_sources import defined_functions
from unskew.caller.module_values import Value, dump_plain
from unskew.caller.modules import user_files
from unskew.caller.reachable import Reachable

_FILLERS = frozenset({"add", "append", "extend", "insert", "setdefault", "update"})
_TRUE = dump_plain(True)


class _Function(NamedTuple):
    module: str
    name: str  # dotted
    code: CodeType


class _Effects(NamedTuple):
    names: set[str]
    assigned: set[str]
    # Those that it reads before it assigns them.
    tested: set[str]
    constants: set[bytes | None]  # pickled
    # Those that it does more with than look things up.
    handled: set[str]
    fills_a_container: bool
    # The texts that it may use as keys of what it stores.
    stored_keys: set[str]


class LazyValues:
    """A name here is dotted, as in "client.session". Code is matched by its last part."""

    def __init__(self, job_functions: Iterable[object]) -> None:
        self._job_functions = job_functions

    def has_maker(self, module: str, name: str, is_container: bool) -> bool:
        return any(self._makers(module, name, is_container))

    def is_left_unmade(self, module: str, name: str, is_container: bool) -> bool:
        """Whether the job reads it, but calls none of the functions that make it."""
        makers = list(self._makers(module, name, is_container))
        return bool(makers) and all(self._is_skipped(maker, module, name) for maker in makers)

    def is_made_alike(self, module: str, name: str, changed: Set[str]) -> bool:
        """Whether the job calls a function that makes it, or one would only make the same again.

        `changed` are the module's plain values that differ from those of its import.
        """
        return any(
            self._is_called(maker)
            or not (_has_arguments(maker.code) or _reads(maker.code, changed))
            for maker in self._makers(module, name, is_container=False)
        )

    def is_guard(
        self,
        module: str,
        name: str,
        value: Value,
        unmade: Set[str],
        changed: Set[str],
        is_empty: bool = False,
    ) -> bool:
        """Whether a worker with this value would skip work that it has yet to do.

        `unmade` are the caller's values that cannot travel, and `changed` are those that can.
        `is_empty` says that the worker's is an empty container, which its filler may test.
        """
        for function in self._makers(module, name, is_container=is_empty):
            effects = _effects(function.code)
            is_tested = is_empty or _last(name) in effects.tested
            is_constant, is_true = value.pickled in effects.constants, value.pickled == _TRUE
            has_arguments = _has_arguments(function.code)
            if any(self._writes(function, written) for written in unmade):
                is_flag = is_constant or (is_true and not has_arguments)
                # A method such as `configure` may read a setting before it assigns it too.
                is_flag |= is_tested and (not has_arguments or self._is_called(function))
                if is_flag and not self._is_skipped(function, module, name):
                    return True
            # Otherwise its work may lie where nothing travels, as in a library.
            elif is_tested and is_constant and is_true and not has_arguments:
                changes_others = any(
                    self._writes(function, written) for written in changed - {name}
                )
                if self._is_called(function) and not changes_others:
                    return True
        return False

    def is_guard_key(self, module: str, key: object, value: object, unmade: Set[object]) -> bool:
        """The same for a key or an attribute of an object, whose `unmade` ones cannot travel."""
        stored = (
            _effects(function.code).stored_keys | _effects(function.code).assigned
            for function in self._functions
            if function.module == module and not function.name.endswith("__init__")
        )
        return any(key in keys and (value is True or keys & unmade) for keys in stored)

    @cached_property
    def _functions(self) -> list[_Function]:
        return [
            _Function(module, name, function.__code__)
            for module in user_files()
            for name, function in defined_functions(vars(sys.modules[module])).items()
        ]

    @cached_property
    def _reachable(self) -> Reachable:
        return Reachable(self._job_functions)

    def _is_called(self, function: _Function) -> bool:
        has, last = self._reachable.has, _last(function.name)
        is_named = has(function.module, last) or last.startswith("__")
        return has(function.module, function.name) and is_named

    def _is_skipped(self, function: _Function, module: str, name: str) -> bool:
        """A job that does not seem to read the value may yet reach both through its records."""
        has = self._reachable.has
        return has(module, name) and not has(function.module, function.name)

    def _makers(self, module: str, name: str, is_container: bool) -> Iterator[_Function]:
        last = _last(name)
        for function in self._functions:
            # An object's class may come from any module.
            if function.module != module and not ("." in name and "." in function.name):
                continue
            codes = nested_code(function.code)
            if not function.name.endswith("__init__") and any(
                last in code.co_names or last in code.co_consts for code in codes
            ):
                is_assigned = last in _effects(function.code).assigned
                if is_assigned or (is_container and self._writes(function, name)):
                    yield function

    def _writes(self, function: _Function, name: str) -> bool:
        """Whether it, or what it calls in its module, may assign the name or fill its container."""
        called, last = [function], _last(name)
        others = [other for other in self._functions if other.module == function.module]
        for caller in called:
            names = _effects(caller.code).names
            called += [
                other for other in others if _last(other.name) in names and other not in called
            ]
        effects = [_effects(callee.code) for callee in called]
        return any(last in effect.assigned for effect in effects) or (
            any(last in effect.handled for effect in effects)
            and any(effect.fills_a_container for effect in effects)
        )


def _has_arguments(code: CodeType) -> bool:
    return bool(set(code.co_varnames[: code.co_argcount]) - {"self", "cls"})


def _reads(code: CodeType, names: Set[str]) -> bool:
    effects = _effects(code)
    return not (effects.names - effects.assigned).isdisjoint(map(_last, names))


def _last(name: str) -> str:
    return name.replace(".__wrapped__", "").removesuffix(".fget").rpartition(".")[2]


@lru_cache(1024)
def _effects(function: CodeType) -> _Effects:
    names, assigned, tested = set[str](), set[str](), set[str]()
    constants, has_item_store = list[int | str](), False
    steps = [step for code in nested_code(function) for step in dis.get_instructions(code)]
    for step in steps:
        has_item_store |= step.opname == "STORE_SUBSCR"
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and isinstance(step.argval, int | str):
            constants.append(step.argval)
        elif step.opcode in dis.hasname:
            if step.opname.startswith("STORE_"):
                tested |= {step.argval} & (names - assigned)
                assigned.add(step.argval)
            names.add(step.argval)
    if not names.isdisjoint({"setattr", "__setattr__", "globals"}):
        assigned |= {constant for constant in constants if isinstance(constant, str)}
    fills = has_item_store or not _FILLERS.isdisjoint(names)
    loads = (at for at, step in enumerate(steps) if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR"))
    handled = {steps[at].argval for at in loads if not _is_lookup(steps, at)}
    keys = {step.argval for step, after in pairwise(steps) if after.opname == "STORE_SUBSCR"}
    if not names.isdisjoint({"setdefault", "update"}):
        for step in steps:
            keys.update(step.argval if type(step.argval) is tuple else [step.argval])
    return _Effects(names, assigned, tested, set(map(dump_plain, constants)), handled, fills, keys)


def _is_lookup(steps: list[dis.Instruction], at: int) -> bool:
    """Whether what this step loads is used as in `x[k]`, `x.get`, `k in x` or `len(x)`."""
    before, after = steps[at - 1], steps[at + 1]
    if after.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return after.argval not in _FILLERS
    if (
        before.opname == "LOAD_GLOBAL"
        and "CALL" in after.opname
        and before.argval in vars(builtins)
    ):
        return True
    above = 0  # on the stack
    for step in steps[at + 1 :]:
        if (above := above + dis.stack_effect(step.opcode, step.arg, jump=False)) <= 0:
            is_item = step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"
            return is_item or step.opname.startswith(("CONTAINS_OP", "GET_ITER", "TO_BOOL", "POP_"))
    return False
