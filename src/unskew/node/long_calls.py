"""Finds out which record or key a task has been at for a while, by looking at it now and then."""

import sys
import threading

from unskew.caller.thread_frames import innermost_frame
from unskew.node.protocol import LongCall
from unskew.operators.context import TaskContext
from unskew.operators.failures import is_ours
from unskew.operators.locations import Place, place_of

_LOOK_S = 0.2


class CallWatch:
    def __init__(self, context: TaskContext) -> None:
        """The task's own thread makes it, in the frame that runs the task."""
        self._context, self._thread, self._base = (
            context,
            threading.get_ident(),
            sys._getframe(1).f_code,
        )
        self._seen: tuple[Place, object] | None = None
        self._looked_s = self._since_s = context.clock_s()
        self._is_told = False

    def news(self) -> LongCall | None:
        """For another thread. It tells of a call that two looks have seen, and of its end."""
        if (now_s := self._context.clock_s()) - self._looked_s < _LOOK_S:
            return None
        self._looked_s, was_told = now_s, self._is_told
        if (seen := self._look()) != self._seen or seen is None:
            self._seen, self._since_s, self._is_told = seen, now_s, False
            return LongCall(place=None, age_s=0) if was_told else None
        self._is_told = True
        return None if was_told else LongCall(place=seen[0], age_s=now_s - self._since_s)

    def _look(self) -> tuple[Place, object] | None:
        """With what tells two records apart that have the same place."""
        context = self._context
        if context.oldest_call is None and not self._is_in_users_code():
            return None
        place = place_of(context.oldest_call or context.location, counts_lines=False)
        reading = context.reading if place.pickled_key is None else None
        return place, reading and reading.done()

    def _is_in_users_code(self) -> bool:
        frame = innermost_frame(self._thread)
        while frame is not None and frame.f_code is not self._base:
            if not is_ours(frame.f_code.co_filename):
                return True
            frame = frame.f_back
        return False
