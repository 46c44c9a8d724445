"""Private folders that are removed by their owner or, if it was killed, by its host's next start.

A folder's name tells its owner. A lock cannot do that alone: NFS and Lustre keep a folder's lock
on the machine that took it, and some file systems have no locks.
"""

import contextlib
import fcntl
import os
import re
import shutil
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import psutil
else:
    # It is needed only where a folder may have lost its owner.
    psutil = LazyModule("psutil")

_NAME = r"([0-9a-f]{8})([0-9a-f]{4})([0-9a-f]{4})([0-9a-f]{6})[0-9a-f]{8}"


class _Owner(NamedTuple):
    """In hexadecimal digits. All but the last are checksums."""

    host: str
    boot: str
    pid_namespace: str
    pid: str


class OwnedFolder:
    def __init__(self, parent: str, prefix: str) -> None:
        with contextlib.suppress(FileExistsError):  # a file there gets a clearer error below
            os.makedirs(parent)
        while not self._make(os.path.join(parent, prefix + "".join(_this_process()))):
            pass

    def _make(self, start: str) -> bool:
        """False if a sweep got to the folder before it was locked."""
        self.path = start + os.urandom(4).hex()
        os.mkdir(self.path, 0o700)
        try:
            self._descriptor = _open(self.path)
        except FileNotFoundError:
            return False
        if try_lock(self._descriptor) is not False and os.path.isdir(self.path):
            return True
        self.remove()  # the sweep does not, if it can tell that we are alive
        return False

    def remove(self) -> None:
        try:
            shutil.rmtree(self.path, ignore_errors=True)
        finally:
            os.close(self._descriptor)


def try_lock(descriptor: int) -> bool | None:
    """False if someone else has the lock, and None if the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def sweep(parent: str, prefix: str, rescue: Callable[[str], None]) -> None:
    """Removes the folders of this user's dead processes on this host, each after `rescue`."""
    host, pattern = _this_process().host, re.compile(re.escape(prefix) + _NAME)
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if (match := pattern.fullmatch(name)) and match[1] == host:
                with contextlib.suppress(OSError):
                    _remove_if_dead(os.path.join(parent, name), _Owner(*match.groups()), rescue)


def _remove_if_dead(path: str, owner: _Owner, rescue: Callable[[str], None]) -> None:
    descriptor = _open(path)
    try:
        status = os.fstat(descriptor)
        if status.st_uid != os.getuid() or (has_lock := try_lock(descriptor)) is False:
            return
        if _is_dead(owner, status.st_mtime, bool(has_lock)):
            rescue(path)
            shutil.rmtree(path)
    finally:
        os.close(descriptor)


def owner_of_process() -> str:
    return " ".join(_this_process())


def has_died(owner: str, alive_s: float) -> bool:
    """Of what `owner_of_process` gave at that time. Only its own host can tell."""
    if not re.fullmatch(r"(?:[0-9a-f]+ ){3}[0-9a-f]+", owner):
        return False
    known = _Owner(*owner.split())
    return known.host == _this_process().host and _is_dead(known, alive_s, has_lock=False)


def _is_dead(owner: _Owner, changed_s: float, has_lock: bool) -> bool:
    here = _this_process()
    if owner.boot != here.boot:  # a folder newer than this boot is from a clone of this machine
        return bool(changed_s < psutil.boot_time())
    if owner.pid_namespace != here.pid_namespace:
        return has_lock
    try:
        process = psutil.Process(int(owner.pid, 16))
        is_successor = has_lock and process.create_time() > changed_s
        return bool(is_successor or process.status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _this_process() -> _Owner:
    namespace = "/proc/self/ns/pid"
    return _Owner(
        _checksum(os.fsencode(os.uname().nodename) + _content("/etc/machine-id")),
        _checksum(_content("/proc/sys/kernel/random/boot_id"))[:4],
        f"{os.stat(namespace).st_ino & 0xFFFF if os.path.exists(namespace) else 0:04x}",
        f"{os.getpid():06x}",
    )


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def _content(path: str) -> bytes:
    """Empty where the system has no such file, as on macOS."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""


def _open(folder: str) -> int:
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
