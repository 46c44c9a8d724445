"""Looking at a task's stack must neither hang its worker nor keep the task's memory."""

import gc
import threading
import weakref

from tests.support.processes import printed_by
from unskew.caller.thread_frames import innermost_frame


def test_a_collection_that_is_due_does_not_deadlock_the_look(tmp_path):
    source = """
        import gc, signal, threading
        from unskew.caller.thread_frames import innermost_frame

        def look():
            return innermost_frame(threading.get_ident()) is not None

        signal.alarm(20)  # a deadlock holds the GIL, so no handler could run
        found = set()
        for number in range(2000):
            cycle = [threading.local()]
            cycle.append(cycle)
            del cycle
            kept = [[] for _ in range(number % 7)]
            gc.set_threshold(1 + number % 13)
            found.add(look())
        print(*found, gc.isenabled())
        gc.disable()
        look()
        print(gc.isenabled())
    """
    assert printed_by(tmp_path, source).split() == ["True", "True", "False"]


def test_what_a_thread_held_during_a_look_is_freed_without_a_collection():
    buffers, is_holding, is_seen = [], threading.Event(), threading.Event()

    def task():
        buffers.append(weakref.ref(buffer := set()))
        is_holding.set()
        is_seen.wait()
        return len(buffer)

    thresholds = gc.get_threshold()
    gc.set_threshold(10**9)
    try:
        (thread := threading.Thread(target=task)).start()
        is_holding.wait()
        frame = innermost_frame(thread.ident)
        while frame.f_code is not task.__code__:
            frame = frame.f_back
        del frame
        is_seen.set()
        thread.join()
        assert buffers[0]() is None
    finally:
        gc.set_threshold(*thresholds)
