"""Makes a worker import the user's modules from a job's own snapshot of their source."""

import marshal
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any, Protocol

from unskew.caller.applications import is_installed
from unskew.caller.module_sources import ModuleSource, Sources, defined_functions, read_source
from unskew.caller.modules import is_user_path
from unskew.caller.originals import remember_originals
from unskew.errors import ConfigError

# Bytecode is matched to its source by whole seconds, so it could hide an edit to a new file.
_LEAST_AGE_FOR_BYTECODE_S = 2


class ImportingJob(Protocol):
    sources: Sources
    submitted_ns: int
    copies: Mapping[str, str]

    def importing(self, module: str) -> AbstractContextManager[None]:
        """Returns the context in which the code of one of the user's modules runs."""

    def on_library(self, module: str) -> Callable[[], None] | None:
        """Returns what to call once this library has been imported, if anything."""


class JobFinder:
    """It stands just before the finder of `sys.path`, and asks that on its behalf."""

    def __init__(self) -> None:
        self.job: ImportingJob | None = None
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (job := self.job) is None:
            return None
        spec, source = PathFinder.find_spec(name, path), job.sources.by_name.get(name)
        if source is not None:
            source = source._replace(path=_on_this_machine(source.path, job.copies))
            if is_installed(source.path) and not os.path.exists(source.path):
                # Its data files do not travel, so a node needs its own installation.
                if spec is None or spec.origin is None:
                    return spec
                source = source._replace(path=spec.origin)
            # A function may have changed the module path, and so which file the name means.
            if spec is None or spec.origin == source.path or name in job.sources.editions:
                return _spec_of(name, source, job)
        if spec is None or spec.origin is None or type(spec.loader) is not SourceFileLoader:
            return spec
        if is_user_path(spec.origin):
            source = read_source(spec.origin)
            _require_unedited(name, source.path, job)
            return _spec_of(name, source, job)
        if callback := job.on_library(name):
            spec.loader = _LibraryLoader(name, spec.origin, callback)
        return spec


def _on_this_machine(path: str, copies: Mapping[str, str]) -> str:
    for folder in sorted(copies, key=len, reverse=True):
        if path.startswith(folder) and os.path.exists(copy := copies[folder] + path[len(folder) :]):
            return copy
    return path


def _require_unedited(name: str, path: str, job: ImportingJob) -> None:
    existed = any(f"{name}.".startswith(f"{package}.") for package in job.sources.unread)
    if existed and not job.copies and os.stat(path).st_ctime_ns > job.submitted_ns:
        raise ConfigError(
            f"the module {name!r} was saved after the job began, so workers could run two "
            "versions of it; run the job again, or import the module in the script"
        )


def _spec_of(name: str, source: ModuleSource, job: ImportingJob) -> ModuleSpec | None:
    return spec_from_file_location(name, source.path, loader=_SnapshotLoader(name, source, job))


class _SnapshotLoader(SourceFileLoader):
    def __init__(self, name: str, source: ModuleSource, job: ImportingJob) -> None:
        super().__init__(name, source.path)
        self._source = source
        self._job: ImportingJob | None = job

    def get_data(self, path: str) -> bytes:
        return self._source.text if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> dict[str, Any]:
        return {"mtime": self._source.modified_s, "size": len(self._source.text)}

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        if time.time() - self._source.modified_s > _LEAST_AGE_FOR_BYTECODE_S:
            super().set_data(path, data, _mode=_mode)

    def exec_module(self, module: ModuleType) -> None:
        # The module outlives the job, and must not keep it in memory.
        job, self._job = self._job, None
        if job is None:
            return super().exec_module(module)
        with job.importing(self.name):
            super().exec_module(module)
            remember_originals(module)
            return self._use_callers_code(module)

    def _use_callers_code(self, module: ModuleType) -> None:
        functions = defined_functions(vars(module))
        for name, code in marshal.loads(self._source.code).items() if self._source.code else ():
            if name in functions and (imported := functions[name].__code__) != code:
                is_counterpart = (
                    imported.co_filename == self.path and imported.co_freevars == code.co_freevars
                )
                functions[name].__code__ = code if is_counterpart else imported


class _LibraryLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, on_loaded: Callable[[], None]) -> None:
        super().__init__(name, path)
        self._on_loaded = [on_loaded]

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self._on_loaded:
            self._on_loaded.pop()()
