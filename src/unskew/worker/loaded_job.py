"""A job inside a worker: it makes the process look as the job's caller did at submission.

One caller's jobs take turns in a process for as long as they leave it as they found it.

Before a job's turn, the worker imports the user's modules from the job's snapshot, sets their
values, and records the process's footprint. If a task changes that, the node keeps the process for
this job alone, and then lets it exit.
"""

import contextlib
import gc
import linecache
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib import invalidate_caches
from typing import Any

from unskew.caller import process_reads, random_generators
from unskew.caller.blobs import Packed, opened
from unskew.caller.lazy_values import LazyValues
from unskew.caller.module_sources import Sources
from unskew.caller.modules import UserModules, user_files
from unskew.caller.references import held_objects, named_objects
from unskew.caller.settings import Values, change_settings, current_settings
from unskew.errors import ConfigError
from unskew.operators.instances import Instances
from unskew.shuffle.pickling import JobClasses
from unskew.worker.exiting import open_descriptors
from unskew.worker.footprint import Footprint
from unskew.worker.job_spec import JobSpec
from unskew.worker.logs import Forwarder
from unskew.worker.value_setter import ValueSetter

# The files that the user's modules opened when they were imported.
_import_descriptors: set[int] = set()


class _Imports(threading.local):
    def __init__(self) -> None:
        # The caller's modules that the outermost import has run. None outside one.
        self.modules: list[str] | None = None


class LoadedJob:
    def __init__(self, job_spec: JobSpec, sources: Sources, logs: Forwarder) -> None:
        environment = self._environment = job_spec.environment
        self.memory, self.sources = job_spec.memory, sources
        self.folder, self.tolerance = job_spec.folder, job_spec.tolerance
        self.submitted_ns = environment.submitted_ns
        self.copies: Mapping[str, str] = dict(environment.copies)
        self.instances = Instances(self._build)
        self.reads: set[str] | None = set() if job_spec.resumes else None
        self.functions: list[Any] = []
        self._logs = logs
        self._classes, self._imports = JobClasses(), _Imports()
        self._values = ValueSetter(environment, sources.by_name)
        self._generators = random_generators.GeneratorWatch(
            lambda: named_objects([self.functions, self.instances.built()], user_files())
        )
        self._replaced_settings: dict[str, Values] = {}
        self._modules: UserModules | None = None
        self._footprint: Footprint | None = None
        self._is_loaded = self._has_left_traces = False
        self._module_count = 0

    def enter(self, current: UserModules) -> UserModules:
        """Switches the process to this job. `load` must follow.

        Returns the user's modules that are then in use, which are `current` if the job can share
        those.
        """
        environment = self._environment
        try:
            os.chdir(environment.folder)
        except OSError as error:
            raise ConfigError(f"a worker cannot enter the job's working folder: {error}") from None
        sys.path[:], sys.argv[:] = environment.module_path, environment.arguments
        for name in os.environ.keys() - environment.variables.keys():
            del os.environ[name]
        os.environ.update(environment.variables)
        time.tzset()
        # The job's modules may be new, and a relative folder on its path is now another one.
        invalidate_caches()
        if self._modules is None:
            origin, editions = (environment.folder, environment.module_path), self.sources.editions
            # `resume` must see what the modules read as they are imported.
            is_shared = self.reads is None and current.admit(origin, editions)
            self._modules = current if is_shared else UserModules(origin, editions)
        current.give_way_to(self._modules, self.sources.editions)
        self._classes.enter()
        linecache.cache.update(environment.cells)
        process_reads.note_reads_in(self.reads)
        return self._modules

    def load(self) -> None:
        if self._is_loaded and self._footprint is not None:
            return
        self._footprint = None
        with self._outermost_import():
            if not self._is_loaded:
                self._load_functions()
        self._generators.add(held_objects(user_files()))
        random_generators.seed_globals()
        self._logs.serve(self._environment.loggers)
        for library in self._environment.settings:
            self._set_settings(library)
        self._take_footprint()

    def leave(self) -> None:
        process_reads.note_reads_in(None)
        self._classes.leave()
        self._values.undo()
        while self._replaced_settings:
            change_settings(*self._replaced_settings.popitem())
        self._footprint = None
        # What the job itself has made of these is kept for its next turn.
        with contextlib.suppress(OSError):
            self._environment = replace(
                self._environment,
                folder=os.getcwd(),
                module_path=list(sys.path),
                arguments=list(sys.argv),
                variables=dict(os.environ),
            )

    def unload(self) -> None:
        """Frees its memory, but leaves the modules' values for any exit handlers."""
        # A job that succeeded has closed them already; one that failed has its error.
        with contextlib.suppress(Exception):
            self.instances.close()
        self.functions, self.instances, self._classes = [], Instances(), JobClasses()
        if self._environment.functions.buffers:
            gc.collect()  # a mapping holds its file's space, even once the file is removed
        self._environment = replace(self._environment, functions=Packed(b"", []))

    def require_distinct_draws(self) -> None:
        self._generators.require_undrawn()

    def has_changed_process(self) -> bool:
        if not self._has_left_traces and self._footprint is not None:
            if len(sys.modules) != self._module_count:
                self._module_count = len(sys.modules)
                # The next job must import such a module as it is by then.
                self._has_left_traces = not user_files().keys() <= self.sources.editions.keys()
            try:
                self._has_left_traces |= (
                    self._generators.has_seeded or self._footprint.has_changed()
                )
            except Exception:  # it is changed past looking at
                self._has_left_traces = True
        return self._has_left_traces

    @contextlib.contextmanager
    def importing(self, module: str) -> Iterator[None]:
        if self._imports.modules is not None:
            yield
            self._imports.modules.append(module)
        elif module in self.sources.editions:
            # The caller has been through what this import does, so it is no trace of the job's.
            is_changed = self.has_changed_process()
            settings = current_settings()
            with self._outermost_import(keeps_changes=is_changed) as imported:
                yield
                imported.append(module)
            for library in self._environment.settings:
                if library in settings:
                    change_settings(library, settings[library])
                else:
                    self._set_settings(library)
            self._generators.add(held_objects(sys.modules.keys() & imported))
            if not is_changed:
                self._take_footprint()
        else:
            self._has_left_traces = True
            with self._unseeding():
                yield
            self._generators.add(held_objects(sys.modules.keys() & {module}))

    def on_library(self, module: str) -> Callable[[], None] | None:
        if self._footprint is None or not self._footprint.watches(module):
            return None
        return partial(self._add_library, module)

    @contextlib.contextmanager
    def _outermost_import(self, keeps_changes: bool = False) -> Iterator[list[str]]:
        """Values are set only after it, because the caller too set its own after its imports."""
        imported: list[str] = []
        self._imports.modules = imported
        before = open_descriptors() if self.sources.editions else set()
        try:
            with self._unseeding() if self.sources.editions else contextlib.nullcontext():
                yield imported
                settled = -1
                while self.sources.editions and settled != len(imported):
                    settled = len(imported)  # loading a value may import another module
                    _import_descriptors.update(open_descriptors() - before)
                    if imported and not keeps_changes:
                        self._values.note_import()
                    modules = list(imported if keeps_changes else self.sources.editions)
                    self._values.apply(modules, _import_descriptors, LazyValues(self.functions))
        finally:
            self._imports.modules = None

    @contextlib.contextmanager
    def _unseeding(self) -> Iterator[None]:
        """A module that seeds a global generator would seed it alike in every worker."""
        with random_generators.noting_system_seeds():
            states = random_generators.global_states()
            yield
        random_generators.seed_globals(unless=states)

    def _build(self, cls: Callable[[], Any]) -> Any:
        """Every worker builds the class, so a seed in its `__init__` is the same in all."""
        with self._unseeding():
            instance = cls()
        self._generators.add(getattr(instance, "__dict__", {}).values())
        return instance

    def _load_functions(self) -> None:
        file, buffers = opened(self._environment.functions, self._environment.blobs)
        try:
            with file:
                self.functions, held = self._classes.load(file, buffers)
        except Exception as error:
            raise ConfigError(
                f"a worker cannot load the job's functions: {type(error).__name__}: {error}"
            ) from None
        self._generators.add(held)
        self._is_loaded = True

    def _set_settings(self, library: str) -> None:
        """Once the library is loaded, which a job that never uses it does not wait for."""
        if library in sys.modules and (pickled := self._environment.settings.get(library)):
            replaced = change_settings(library, pickle.loads(pickled))
            self._replaced_settings[library] = replaced | self._replaced_settings.get(library, {})

    def _add_library(self, library: str) -> None:
        self._set_settings(library)
        if self._footprint is not None:
            self._footprint.add_library(library)

    def _take_footprint(self) -> None:
        self._footprint = Footprint(user_files(), self._environment.libraries)
