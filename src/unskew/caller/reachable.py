"""Which values of the user's modules a job's functions can reach, as far as their code tells.

Only those travel if they are not plain, and `resume` compares only those. Others, such as the time
at which the script started, may differ from run to run. This follows the names in the code, so it
leaves out what a module merely holds; `references` follows all that a module holds.
"""

import contextlib
import gc
import re
import sys
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from unskew.caller.bytecode import all_names, nested_code
from unskew.caller.imports import imported_by, reachable_files
from unskew.caller.modules import is_user_code, namespace_of, user_files
from unskew.shuffle.pickle_reducers import is_importable

# Code that uses one of these may reach a value whose name it does not spell.
_LOOKUPS = frozenset({"getattr", "attrgetter", "vars", "globals", "eval", "__dict__"})
_IMPORTERS = frozenset({"import_module", "__import__", "modules"})
# As in `frame.query("x > @LIMIT")` and `"{settings.NAME}".format(...)`.
_NAMES_IN_TEXT = re.compile(r"[@{][\w.]+")
_LEAVES = frozenset({bool, bytes, float, int, str, type(None), FrameType})


class Reachable:
    def __init__(self, functions: Iterable[object]) -> None:
        self._user_files = user_files()
        self._names: set[str] = set()
        self.modules: dict[str, dict[str, Any]] = {}
        self.code: set[CodeType] = set()  # that of the user's functions
        self._seen: dict[int, object] = {}
        waiting = list(functions)
        while waiting:
            while waiting:
                waiting += self._visit(waiting.pop())
            waiting = [
                value
                for module, namespace in self.modules.items()
                for name, value in list(namespace.items())
                if self.has(module, name) and not name.startswith("__")
                if type(value) not in _LEAVES and id(value) not in self._seen
            ]

    def has(self, module: str, name: str) -> bool:
        """`name` may be dotted, as in "Config.RATE"."""
        is_named = name.partition(".")[0] in self._names or not _LOOKUPS.isdisjoint(self._names)
        return is_named and module in self.modules

    def _visit(self, thing: Any) -> list[Any]:
        """Returns what it refers to."""
        if type(thing) in _LEAVES or id(thing) in self._seen:
            return []
        self._seen[id(thing)], kind = thing, type(thing)
        if issubclass(kind, ModuleType):
            self._enter(namespace_of(thing).get("__name__"))
            return []
        if kind is FunctionType:
            return self._visit_function(thing)
        if issubclass(kind, type):
            is_library = thing.__module__ == "builtins" or is_importable(thing)
            if is_library and thing.__module__ not in self._user_files:
                return []
            self._enter(thing.__module__)
            self._add_name(thing.__qualname__)
            return [*thing.__bases__, *vars(thing).values()]
        return [kind, *filter(gc.is_tracked, gc.get_referents(thing))]

    def _visit_function(self, function: FunctionType) -> list[Any]:
        """A library's function may be a decorator's wrapper, which holds one of the user's."""
        held = [function.__closure__, vars(function)]
        code, namespace = function.__code__, function.__globals__
        if not is_user_code(code):
            return held
        self.code.add(code)
        names = all_names(code) | _names_in_text(code)
        self._names |= names
        self._add_name(function.__qualname__)
        self._enter(namespace.get("__name__"))
        self._follow_imports(list(imported_by(code, namespace.get("__package__") or "")))
        for module in () if _IMPORTERS.isdisjoint(names) else self._user_files:
            self._enter(module)
        held += [namespace[name] for name in names if name in namespace]
        return [*held, function.__defaults__, function.__kwdefaults__]

    def _follow_imports(self, modules: list[str]) -> None:
        """Of a module that only the workers import, all the code counts."""
        unloaded = [module for module in modules if module not in sys.modules]
        for module, path in reachable_files(unloaded).items() if unloaded else ():
            modules.append(module)
            if module not in sys.modules:
                with (
                    contextlib.suppress(OSError, SyntaxError, ValueError),
                    open(path, "rb") as file,
                ):
                    self._names |= all_names(compile(file.read(), path, "exec"))
        for module in modules:
            while module:  # `import a.b` gives the name `a`
                self._enter(module)
                module = module.rpartition(".")[0]

    def _add_name(self, qualified: str) -> None:
        """Not that of an enclosing function, which is often the script's `main`."""
        if "<locals>" not in qualified:
            self._names.add(qualified.partition(".")[0])

    def _enter(self, module: Any) -> None:
        if module in self._user_files:
            self.modules[module] = namespace_of(sys.modules[module])


def _names_in_text(function: CodeType) -> set[str]:
    constants = (constant for code in nested_code(function) for constant in code.co_consts)
    found = _NAMES_IN_TEXT.findall(" ".join(text for text in constants if isinstance(text, str)))
    return {name for dotted in found for name in dotted[1:].split(".")}
