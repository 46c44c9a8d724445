"""Reads the umask without a moment in which another thread would make files under a wider one."""

import contextlib
import os
import re
import threading

_umask_lock = threading.Lock()


def current_umask() -> int:
    with contextlib.suppress(FileNotFoundError), open("/proc/self/status", "rb") as status:
        if found := re.search(rb"^Umask:\s*(\d+)", status.read(), re.MULTILINE):
            return int(found[1], 8)
    # Elsewhere it cannot be read without being set. A file that is made meanwhile is private.
    with _umask_lock:
        os.umask(umask := os.umask(0o077))
    return umask
