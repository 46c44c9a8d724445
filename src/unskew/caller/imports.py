"""The user's own modules that some code may import, found without running any of them.

One that is imported inside a function is loaded only by the workers, so `sys.modules` misses it.
`resume` compares these files, so the answer must be exact: `module_sources` finds a superset more
quickly, but an edit to a module that the job never imports must not stop it from resuming.

The standard library's `modulefinder` will not do. It starts from a file, where a job starts from a
function's code. It raises on a namespace package. And it reads every library that it finds on the
path, anew for each job: `import json` alone leads it through hundreds of modules.
"""

import dis
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from types import CodeType

from unskew.caller.modules import is_user_path, package_folders


def imported_by(code: CodeType, package: str = "") -> Iterator[str]:
    """Some of these names are attributes, which `from a import b` does not tell from modules."""
    before: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from imported_by(instruction.argval, package)
        elif instruction.opname == "IMPORT_NAME":
            level, members = (step.argval for step in before)
            try:
                name = resolve_name("." * level + instruction.argval, package)
            except ImportError:
                continue
            yield from [name, *(f"{name}.{member}" for member in members or ())]
        if instruction.opname != "EXTENDED_ARG":
            before = [*before[-1:], instruction]


def reachable_files(names: list[str]) -> dict[str, str]:
    """By module: the user's files among these, and among all that they import in turn."""
    files: dict[str, str] = {}
    # Where each module's submodules are looked for.
    folders: dict[str, list[str]] = {"": [os.path.abspath(folder) for folder in sys.path]}
    waiting = list(names)

    def visit(name: str) -> list[str]:
        if name not in folders:
            parent, _, last = name.rpartition(".")
            spec = PathFinder.find_spec(last, visit(parent))
            folders[name] = list(filter(is_user_path, package_folders(spec))) if spec else []
            if spec and spec.origin and is_user_path(spec.origin):
                files[name] = spec.origin
                waiting.extend(_imports_of(spec.origin, name if folders[name] else parent))
        return folders[name]

    while waiting:
        visit(waiting.pop())
    return files


def _imports_of(path: str, package: str) -> tuple[str, ...]:
    try:
        with open(path, "rb") as file:
            return _imports_in(file.read(), package) if path.endswith(".py") else ()
    except (OSError, SyntaxError, ValueError):
        return ()


@lru_cache(4096)  # a second for each 20,000 lines, which every job of a program would pay again
def _imports_in(source: bytes, package: str) -> tuple[str, ...]:
    return tuple(imported_by(compile(source, "<module>", "exec"), package))
