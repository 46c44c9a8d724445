"""Looks at other threads' stacks, without the deadlock of Python 3.11's early releases.

There, `sys._current_frames` may start a collection while it holds a lock that freeing a
`threading.local` needs too. See https://github.com/python/cpython/issues/106883.
"""

import gc
import sys
from operator import call
from types import FrameType
from typing import Any


def current_frames() -> dict[int, FrameType]:
    if not gc.isenabled():
        return sys._current_frames()
    # No bytecode runs between these, so no other thread finds the collector off.
    results: list[Any] = list(map(call, (gc.disable, sys._current_frames, gc.enable)))
    frames: dict[int, FrameType] = results[1]
    return frames
