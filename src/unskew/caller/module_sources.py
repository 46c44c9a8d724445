"""The source of the user's own modules as it is when a job is submitted, which its workers run.

That is every module that the caller has imported, and those that an import statement may yet
reach. The search for the latter goes by words, since parsing every module would delay the job.
"""

import contextlib
import itertools
import marshal
import os
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dis import opmap
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from unskew.caller.bytecode import nested_code
from unskew.caller.modules import is_user_path, namespace_of, package_folders, user_files

_IMPORT = re.compile(
    rb"(?:import|from)[ \t]+(\([^)]*\)|(?:[\w.,\x80-\xff \t]|\\\r?\n)+(?:\([^)]*\))?)"
    rb"""|(?:import_module|__import__)\(\s*f?["']([\w.]*)"""
)
# These make an import whose name may be computed.
_IMPORTERS = frozenset({"import_module", "__import__"})
_MOST_GUESSED_BYTES = 16 << 20


class ModuleSource(NamedTuple):
    path: str
    text: bytes
    modified_s: float
    # The caller's functions by name, marshalled: the file may have been edited since its import.
    code: bytes = b""


class Sources(NamedTuple):
    by_name: dict[str, ModuleSource]
    # A number for each module that the caller has loaded, which changes when it is reloaded.
    editions: dict[str, int]
    # Modules and packages that seemed out of the job's reach.
    unread: list[str]


class _Loaded(NamedTuple):
    spec: ModuleSpec | None
    edition: int
    source: ModuleSource | None
    # IPython's autoreload gives functions new code without importing their module again.
    code: frozenset[CodeType]


_loaded: dict[str, _Loaded] = {}
_next_edition = itertools.count().__next__


def loaded_sources() -> dict[str, ModuleSource]:
    return {name: module.source for name, module in _loaded_modules().items() if module.source}


def pickled_sources(job_words: set[str]) -> bytes:
    """`job_words` is from `imported_words`."""
    loaded = _loaded_modules()
    search = _Search({name: module.source for name, module in loaded.items() if module.source})
    search.run(job_words, loaded)
    editions = {name: module.edition for name, module in loaded.items()}
    return pickle.dumps(Sources(search.found, editions, search.unread()), 5)


def read_source(path: str) -> ModuleSource:
    with open(path, "rb") as file:
        return ModuleSource(path, file.read(), os.fstat(file.fileno()).st_mtime)


def defined_functions(namespace: dict[str, Any], prefix: str = "") -> dict[str, FunctionType]:
    """A module's functions and methods, also behind decorators, by their dotted names."""
    found: dict[str, FunctionType] = {}
    for name, value in list(namespace.items()):
        if issubclass(type(value), type):
            is_at_home = value.__qualname__ == f"{prefix}{name}"
            if is_at_home and value.__module__ == namespace.get(
                "__module__", namespace.get("__name__")
            ):
                found |= defined_functions(dict(vars(value)), f"{prefix}{name}.")
        elif callable(value) or type(value) in (classmethod, property):
            found |= _unwrapped(value, f"{prefix}{name}")
    return found


def _unwrapped(value: Any, name: str) -> dict[str, FunctionType]:
    found = {name: value} if type(value) is FunctionType else {}
    inner = "fget" if type(value) is property else "__wrapped__"
    # Not getattr, which a proxy would answer.
    with contextlib.suppress(AttributeError, RecursionError):
        found |= _unwrapped(object.__getattribute__(value, inner), f"{name}.{inner}")
    return found


def _loaded_modules() -> dict[str, _Loaded]:
    modules = {}
    for name, path in user_files().items():
        namespace = namespace_of(sys.modules[name])
        spec, known = namespace.get("__spec__"), _loaded.get(name)
        code = _own_code(namespace)
        if known is None or known.spec is not spec or not code <= known.code:
            is_readable = path is not None and path.endswith(".py") and spec and spec.name == name
            source = _with_code(namespace) if is_readable else None
            known = _loaded[name] = _Loaded(spec, _next_edition(), source, code)
        modules[name] = known
    return modules


def _own_code(namespace: dict[str, Any]) -> frozenset[CodeType]:
    """Without what the script has put there. autoreload adds a function as if by `exec`."""
    files = namespace.get("__file__"), "<string>"
    code = (function.__code__ for function in defined_functions(namespace).values())
    return frozenset(each for each in code if each.co_filename in files)


def _with_code(namespace: dict[str, Any]) -> ModuleSource | None:
    try:
        source = read_source(namespace["__file__"])
    except OSError:  # inside a zip, or removed
        return None
    # Another loader, such as pytest's, may have rewritten the code to need names of its own.
    if type(namespace["__spec__"].loader) is not SourceFileLoader:
        return source
    code = {name: function.__code__ for name, function in defined_functions(namespace).items()}
    in_file = {name: each for name, each in code.items() if each.co_filename == source.path}
    return source._replace(code=marshal.dumps(in_file))


class _Search:
    def __init__(self, loaded: dict[str, ModuleSource]) -> None:
        self.found = loaded
        self._words = set[str]().union(
            *(_words_in_imports(source.text) for source in loaded.values())
        )
        # By name: whether it is a file, and the folders to find it in, unless it is top-level.
        self._candidates: dict[str, tuple[bool, list[str] | None]] = {}
        self._guessed_bytes = 0

    def run(self, job_words: set[str], loaded: Iterable[str]) -> None:
        self._words |= job_words
        self._candidates = dict.fromkeys(sorted(job_words - sys.modules.keys()), (False, None))
        self._list("", [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)])
        for name in loaded:
            namespace = namespace_of(sys.modules[name])
            self._list(name, list(namespace.get("__path__") or ()))
        while wanted := [name for name in self._candidates if self._is_wanted(name)]:
            for name in filter(self._is_wanted, wanted):
                with contextlib.suppress(OSError, ImportError, ValueError):
                    self._take(name, self._candidates.pop(name)[1])

    def unread(self) -> list[str]:
        return sorted(self._candidates)

    def _is_wanted(self, name: str) -> bool:
        if name.rpartition(".")[2] in self._words:
            return True
        is_file, _ = self._candidates[name]
        has_room = self._guessed_bytes < _MOST_GUESSED_BYTES
        return is_file and has_room and not _IMPORTERS.isdisjoint(self._words)

    def _list(self, package: str, folders: list[str]) -> None:
        for folder in folders:
            with contextlib.suppress(OSError):
                for entry in os.listdir(folder) if is_user_path(folder + os.sep) else ():
                    stem = entry.removesuffix(".py")
                    name = f"{package}.{stem}" if package else stem
                    if (
                        stem.isidentifier()
                        and not stem.startswith("__")
                        and name not in sys.modules
                    ):
                        self._candidates[name] = stem != entry, folders if package else None

    def _take(self, name: str, folders: list[str] | None) -> None:
        stem = name.rpartition(".")[2]
        spec = find_spec(name) if folders is None else PathFinder.find_spec(stem, folders)
        if spec is None:
            return
        if spec.origin and spec.origin.endswith(".py") and is_user_path(spec.origin):
            source = self.found[name] = read_source(spec.origin)
            self._guessed_bytes += len(source.text)
            self._words |= _words_in_imports(source.text)
        self._list(name, package_folders(spec))


@lru_cache(4096)
def _words_in_imports(text: bytes) -> frozenset[str]:
    statements = b" ".join(match[0] for match in _IMPORT.finditer(text))
    return frozenset(re.findall(r"\w+", statements.decode(errors="replace")))


def imported_words(job_code: Iterable[CodeType]) -> Iterator[str]:
    """The names in those functions that import something."""
    for code in itertools.chain.from_iterable(map(nested_code, job_code)):
        names: Sequence[str] = code.co_names
        if not _IMPORTERS.isdisjoint(names):
            names = [
                *names,
                *(constant for constant in code.co_consts if isinstance(constant, str)),
            ]
        elif opmap["IMPORT_NAME"] not in code.co_code[::2]:
            continue
        yield from filter(str.isidentifier, ".".join(names).split("."))
