"""The filter that runs a program. Each task starts one process and streams lines through it."""

import contextlib
import errno
import fcntl
import os
import re
import selectors
import shutil
import signal
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain
from subprocess import PIPE
from typing import IO, TYPE_CHECKING

from unskew.adapters.hadoop.attempts import Blocks, TaskAttempt
from unskew.errors import ConfigError, RecordError, UserCodeError
from unskew.formats.text.lines import MAX_LINE_SIZE
from unskew.frozen import frozen
from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import psutil
else:
    psutil = LazyModule("psutil")

_PIPE_SIZE = 1 << 18
_LONGEST_WAIT_S = 1.0
# A program may flush every line. Waking for each would cost more than the program does.
_SMALL_CHUNK, _GATHERING_S = 1 << 14, 0.001


def command_words(command: str) -> list[str]:
    """Splits a command as Hadoop does: at spaces and quote marks, with no shell and no escapes."""
    words = re.findall(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""", command)
    return [word for groups in words if (word := "".join(groups))]


@frozen()
class CommandFilter:
    role: str
    words: Sequence[str]
    timeout_s: float  # 0 means no timeout
    must_succeed: bool = True
    # Whether a carriage return ends a line of its output too.
    universal_newlines: bool = True
    prints_without_input: bool = True

    def __call__(self, blocks: Blocks, attempt: TaskAttempt) -> Blocks:
        first = next(filter(None, blocks), b"")
        with _CommandProcess(self, attempt) as process:
            output = self._lines(process.exchange(chain([first], blocks)))
            if first or self.prints_without_input:
                yield from output
            deque(output, maxlen=0)
            process.finish()
        # The earlier filters must finish too, so that their counters and exit statuses count.
        deque(blocks, maxlen=0)

    def _lines(self, chunks: Iterator[bytes]) -> Blocks:
        held, after_return = bytearray(), False
        for chunk in chunks:
            if self.universal_newlines and (after_return or b"\r" in chunk):
                chunk = chunk.removeprefix(b"\n") if after_return else chunk
                after_return = chunk.endswith(b"\r")
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if end := chunk.rfind(b"\n") + 1:
                yield b"".join([held, memoryview(chunk)[:end]])
                held.clear()
            held += memoryview(chunk)[end:]
            if len(held) > MAX_LINE_SIZE:
                raise RecordError(
                    f"{self} printed a line longer than the limit of {MAX_LINE_SIZE >> 20} MB"
                )
        if held:
            yield bytes(held) + b"\n"

    def __str__(self) -> str:
        return f"the {self.role} {' '.join(self.words)[:200]!r}"


class _CommandProcess:
    """The process stays in its worker's process group, so it is paused and killed with it."""

    def __init__(self, command: CommandFilter, attempt: TaskAttempt) -> None:
        self._command, self._attempt = command, attempt
        self._child = self._start()
        assert self._child.stdin and self._child.stdout and self._child.stderr
        self._pipes = self._child.stdin, self._child.stdout, self._child.stderr

    def __enter__(self) -> "_CommandProcess":
        return self

    def __exit__(self, *_: object) -> None:
        if self._child.poll() is None:
            for descendant in psutil.Process(self._child.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    descendant.kill()
            self._child.kill()
            self._child.wait()
        for pipe in self._pipes:
            pipe.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        (name, *arguments), folder = self._command.words, self._attempt.folder
        environment = {**os.environ, **self._attempt.variables, "PWD": folder}
        program: str | None = os.path.join(folder, name)
        if not os.path.isfile(str(program)):
            path = [os.path.join(folder, entry) for entry in os.get_exec_path(environment)]
            program = None if "/" in name else shutil.which(name, path=os.pathsep.join(path))
        if program is None:
            raise ConfigError(
                f"cannot start {self._command}: {name!r} is neither in the task's folder nor on "
                "PATH; ship it with the job"
            )

        def start(*words: str) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                words, 0, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=folder, env=environment
            )

        try:
            try:
                return start(program, *arguments)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                # Run a script that has no #! line with sh, as a shell and Java both do.
                return start("/bin/sh", program, *arguments)
        except FileNotFoundError:
            with open(program, "rb") as script:
                first_line = os.fsdecode(script.readline(200).removesuffix(b"\n"))
            hint = "; save it with Unix line endings" if first_line.endswith("\r") else ""
            cause = f"the interpreter in its first line, {first_line!r}, does not exist{hint}"
        except PermissionError:
            cause = f"{name!r} is not executable; ship it with the job, or use chmod +x"
        except (OSError, ValueError) as error:
            cause = str(error)
        raise ConfigError(f"cannot start {self._command}: {cause}")

    def exchange(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Feeds the process its input, and yields its output until it closes its pipes.

        A process may stop reading early. Its exit status alone then decides whether it failed.
        """
        stdin, _, stderr = self._pipes
        unsent = memoryview(b"")
        with selectors.PollSelector() as selector:
            for pipe in self._pipes:
                _prepare(pipe)
                selector.register(
                    pipe, selectors.EVENT_WRITE if pipe is stdin else selectors.EVENT_READ
                )
            while selector.get_map():
                for pipe in self._ready(selector):
                    if pipe is stdin:
                        unsent = unsent or memoryview(next(filter(None, blocks), b""))
                        is_open = bool(unsent)
                        try:
                            unsent = unsent[stdin.write(unsent) or 0 :]
                        except BrokenPipeError:
                            is_open = False
                    elif is_open := bool(chunk := os.read(pipe.fileno(), _PIPE_SIZE)):
                        if pipe is stderr:
                            self._attempt.reporter.write(chunk)
                        else:
                            yield chunk
                            if len(chunk) < _SMALL_CHUNK:
                                time.sleep(_GATHERING_S)
                    if not is_open:
                        selector.unregister(pipe)
                        pipe.close()

    def _ready(self, selector: selectors.BaseSelector) -> list[IO[bytes]]:
        since_s = self._attempt.context.clock_s()
        while not (events := selector.select(self._next_wait_s(since_s))):
            pass
        return [key.fileobj for key, _ in events]  # type: ignore[misc]

    def _next_wait_s(self, since_s: float) -> float:
        """Raises once the command has timed out. Time for which the task was paused is left out."""
        timeout_s = self._command.timeout_s
        left_s = since_s + timeout_s - self._attempt.context.clock_s()
        if timeout_s and left_s <= 0:
            raise self._failure(
                f"timed out: it neither read nor printed for {timeout_s:g} s "
                "(mapreduce.task.timeout)"
            )
        return min(left_s, _LONGEST_WAIT_S) if timeout_s else _LONGEST_WAIT_S

    def finish(self) -> None:
        self._attempt.reporter.end_line()
        since_s = self._attempt.context.clock_s()
        while self._child.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(self._next_wait_s(since_s))
        if (status := self._child.returncode) and self._command.must_succeed:
            killed = f"was killed by signal {-status} ({status < 0 and signal.strsignal(-status)})"
            raise self._failure(f"exited with status {status}" if status > 0 else killed)

    def _failure(self, what: str) -> UserCodeError:
        error_details = self._attempt.reporter.error_details()
        return UserCodeError(f"{self._command} {what} in {self._attempt}{error_details}")


def _prepare(pipe: IO[bytes]) -> None:
    os.set_blocking(pipe.fileno(), False)
    # Larger pipes mean fewer switches between the processes. Only Linux has them, within a quota.
    with contextlib.suppress(AttributeError, OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
