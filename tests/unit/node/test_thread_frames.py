"""Looking at a task's stack must not hang its worker, whatever garbage there is."""

from tests.support.processes import printed_by


def test_a_collection_that_is_due_does_not_deadlock_the_look(tmp_path):
    source = """
        import gc, signal, threading
        from unskew.caller.thread_frames import current_frames

        def look():
            return current_frames()[threading.get_ident()].f_back.f_code.co_name

        signal.alarm(20)  # a deadlock holds the GIL, so no handler could run
        names = set()
        for number in range(2000):
            cycle = [threading.local()]
            cycle.append(cycle)
            del cycle
            kept = [[] for _ in range(number % 7)]
            gc.set_threshold(1 + number % 13)
            names.add(look())
        print(*names, gc.isenabled())
        gc.disable()
        look()
        print(gc.isenabled())
    """
    assert printed_by(tmp_path, source).split() == ["look", "True", "False"]
