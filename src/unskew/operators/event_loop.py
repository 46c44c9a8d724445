"""Runs a job's coroutines in a worker, for callers in any thread."""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from types import AsyncGeneratorType
from typing import Any

from unskew.operators.fault_tolerance import CallLost, timeout_text

_END = object()
_STOP_S = 1.0
# A tick that is this late again shows that some call has blocked the loop.
_TICK_S = 0.025


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock_s: Callable[[], float]) -> None:
        self._clock_s, self._blocked_s, self._is_ticking = clock_s, 0.0, False
        super().__init__()

    def time(self) -> float:
        """It stands still while the worker is paused, or every call would time out afterwards."""
        return self._clock_s()

    def unblocked_time(self) -> float:
        """It also stands still while one call blocks all the others. The node times that one."""
        if not self._is_ticking:
            self._is_ticking = True
            self._tick(self.time())
        return self.time() - self._blocked_s

    def _tick(self, due_s: float) -> None:
        late_s = (now_s := self.time()) - due_s
        self._blocked_s += late_s if late_s > _TICK_S else 0
        self.call_at(now_s + _TICK_S, self._tick, now_s + _TICK_S)


class EventLoop:
    """It lasts as long as the job's objects, whose clients are bound to it."""

    def __init__(self, clock_s: Callable[[], float], is_inline: bool = False) -> None:
        """If `is_inline`, it runs in its callers' thread, unless that has a loop of its own."""
        self._loop, self._thread = _Loop(clock_s), None
        if not is_inline or asyncio._get_running_loop() is not None:
            self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            self._thread.start()

    def awaited(self, result: Any, timeout_s: float | None = None) -> Any:
        """An awaitable's result, or an async generator's records. Anything else stays as it is."""
        if isinstance(result, AsyncGeneratorType):
            return self._records(result, timeout_s)
        return self._wait(result, timeout_s, timeout_s) if inspect.isawaitable(result) else result

    def close(self) -> None:
        if self._thread is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join(_STOP_S)  # a call of a job that failed may be blocking it
        if not self._loop.is_running():
            self._loop.close()

    def _records(self, source: AsyncGenerator[Any, None], timeout_s: float | None) -> Iterator[Any]:
        left_s = timeout_s
        while True:
            began_s = self._loop.time()
            if (record := self._wait(anext(source, _END), left_s, timeout_s)) is _END:
                return
            left_s = None if left_s is None else left_s - (self._loop.time() - began_s)
            yield record

    def _wait(
        self, awaitable: Awaitable[Any], left_s: float | None, timeout_s: float | None
    ) -> Any:
        outcome = self._outcome(awaitable, left_s, timeout_s or 0)
        if self._thread is None:
            result, error = self._loop.run_until_complete(outcome)
        else:
            result, error = asyncio.run_coroutine_threadsafe(outcome, self._loop).result()
        if error is not None:
            raise error
        return result

    async def _outcome(
        self, awaitable: Awaitable[Any], left_s: float | None, timeout_s: float
    ) -> tuple[Any, BaseException | None]:
        """An error is a value, since the loop would stop at a `SystemExit`, and replace others."""
        loop, timers = self._loop, list[asyncio.Handle]()

        def expire_at(due_s: float) -> None:
            if (rest_s := due_s - loop.unblocked_time()) > 0:
                timers[:] = [loop.call_later(rest_s, expire_at, due_s)]
            else:
                deadline.reschedule(loop.time())

        try:
            async with (deadline := asyncio.timeout(None)):
                if left_s is not None:
                    expire_at(loop.unblocked_time() + left_s)
                return await awaitable, None
        except BaseException as error:
            is_late = deadline.expired()
            return None, CallLost(timeout_text(timeout_s), is_final=False) if is_late else error
        finally:
            for timer in timers:
                timer.cancel()
