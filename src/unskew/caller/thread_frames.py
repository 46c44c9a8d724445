"""Looks at other threads' stacks, without the deadlock of Python 3.11's early releases.

There, `sys._current_frames` may start a collection while it holds a lock that freeing a
`threading.local` needs too. See https://github.com/python/cpython/issues/106883.
"""

import gc
import sys
from collections.abc import Callable
from operator import call
from types import FrameType
from typing import Any, cast


def innermost_frame(thread: int) -> FrameType | None:
    # No variable may hold all the frames. They include this one, so that would be a cycle, and
    # the other threads' variables would live until the next collection.
    return _current_frames().get(thread)


def _current_frames() -> dict[int, FrameType]:
    if not gc.isenabled():
        return sys._current_frames()
    # No bytecode runs between these, so no other thread finds the collector off.
    steps: tuple[Callable[[], Any], ...] = gc.disable, sys._current_frames, gc.enable
    return cast(dict[int, FrameType], list(map(call, steps))[1])
