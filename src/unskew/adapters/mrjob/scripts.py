"""Runs a job's script as `__main__`, and stops it at the point where it creates its MRJob."""

import contextlib
import linecache
import sys
from collections.abc import Iterator
from importlib.util import decode_source
from types import ModuleType
from typing import Any, NamedTuple

from mrjob.job import MRJob

from unskew.errors import ConfigError
from unskew.storage.input_files import input_errors


class _JobCreated(BaseException):
    """Stops the script, and holds the job that it was about to run."""


class JobScript(NamedTuple):
    path: str
    source: bytes

    @classmethod
    def at(cls, path: str) -> "JobScript":
        with input_errors(path), open(path, "rb") as file:
            return cls(path, file.read())

    def new_module(self) -> ModuleType:
        module = ModuleType("__main__")
        module.__file__ = self.path
        return module

    def unparsed_job(self, module: ModuleType, stop_at: str = "load_args") -> Any:
        """Runs the script until it calls MRJob's method `stop_at`, and returns that instance.

        The caller must have made `module` the `__main__` module.
        """

        def stop(job: Any, *_: Any, **__: Any) -> None:
            raise _JobCreated(job)

        code = compile(self.source, self.path, "exec", dont_inherit=True)
        # Tracebacks need the source, and a worker's machine may lack the file.
        lines = decode_source(self.source).splitlines(keepends=True)
        linecache.cache[self.path] = len(self.source), None, lines, self.path
        original = getattr(MRJob, stop_at)
        setattr(MRJob, stop_at, stop)
        try:
            exec(code, vars(module))
            self._only_class(module, MRJob)([])
        except _JobCreated as created:
            return created.args[0]
        finally:
            setattr(MRJob, stop_at, original)
        raise ConfigError(f"the job in {self.path!r} must call MRJob's __init__ and load_args")

    def _only_class(self, module: ModuleType, base: type) -> type:
        classes = {value for value in vars(module).values() if isinstance(value, type)}
        jobs = {cls for cls in classes if issubclass(cls, base) and cls.__module__ == "__main__"}
        jobs -= {parent for cls in jobs for parent in cls.__mro__[1:]}
        if len(jobs) != 1:
            found = ", ".join(sorted(cls.__name__ for cls in jobs)) or "no MRJob"
            raise ConfigError(
                f"{self.path!r} defines {found}, and runs none; end it with "
                "`if __name__ == '__main__': YourJob.run()`"
            )
        return jobs.pop()


@contextlib.contextmanager
def as_main(module: ModuleType, arguments: list[str]) -> Iterator[None]:
    before = sys.modules["__main__"], sys.argv
    sys.modules["__main__"], sys.argv = module, arguments
    try:
        yield
    finally:
        sys.modules["__main__"], sys.argv = before
