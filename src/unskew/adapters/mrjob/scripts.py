"""A job's script, run as `__main__` up to the point where it makes its job."""

import contextlib
import linecache
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from unskew.errors import ConfigError
from unskew.storage.input_files import input_errors


class _Made(BaseException):
    """Carries a job out of the script that was about to run it."""


class Script(NamedTuple):
    path: str
    source: bytes

    @classmethod
    def at(cls, path: str) -> "Script":
        with input_errors(path), open(path, "rb") as file:
            return cls(path, file.read())

    def new_module(self) -> ModuleType:
        module = ModuleType("__main__")
        module.__file__ = self.path
        return module

    def unparsed_job(self, module: ModuleType, stop_at: str = "load_args") -> Any:
        """An instance as it was when MRJob's method was called. `module` must be `__main__`."""
        from importlib.util import decode_source

        from mrjob.job import MRJob

        def stop(job: Any, *_: Any, **__: Any) -> None:
            raise _Made(job)

        code = compile(self.source, self.path, "exec", dont_inherit=True)
        # For tracebacks on machines that lack the file.
        lines = decode_source(self.source).splitlines(keepends=True)
        linecache.cache[self.path] = len(self.source), None, lines, self.path
        original = getattr(MRJob, stop_at)
        setattr(MRJob, stop_at, stop)
        try:
            exec(code, vars(module))
            self._only_class(module, MRJob)([])
        except _Made as made:
            return made.args[0]
        finally:
            setattr(MRJob, stop_at, original)
        raise ConfigError(f"the job in {self.path!r} must call MRJob's __init__ and load_args")

    def _only_class(self, module: ModuleType, base: type) -> type:
        classes = {own for own in vars(module).values() if isinstance(own, type)}
        jobs = {own for own in classes if issubclass(own, base) and own.__module__ == "__main__"}
        jobs -= {parent for own in jobs for parent in own.__mro__[1:]}
        if len(jobs) != 1:
            found = ", ".join(sorted(own.__name__ for own in jobs)) or "no MRJob"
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
