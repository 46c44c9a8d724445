"""Puts a finished folder in an output's place. It takes no locks, which not all file systems have.

    .unskew-<owner>/         a job's staging folder, beside its output
        new/                 the finished folder; after an exchange, the output that it replaced
        old/<name>           where there is no exchange, the old output, between two renames
        .unskew-<owner>/     empty; no other job's staging folder has this name in it
    .unskew-turn-<checksum>  a symbolic link to the staging folder whose job may now swap

Anyone may move `old/<name>` back while `new` is still there. If its job is alive, it tries again.

Anyone may also remove the link of a job that seems dead. That is safe, because a job renames by a
route that leads through the link: one that only stalled finds the route gone, and tries again.
"""

import contextlib
import errno
import os
import re
import sys
import time
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from unskew.errors import OutputError
from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import ctypes
else:
    # Only a job that replaces an output needs it.
    ctypes = LazyModule("ctypes")

STAGING_PREFIX = ".unskew-"
_STAGING_NAME = re.compile(re.escape(STAGING_PREFIX) + "[0-9a-f]+")
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # macOS's RENAME_SWAP has the same value
_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EIO, errno.EINVAL)
# After this, a job that has the turn is taken for dead.
_PATIENCE_S = 3.0
_POLL_S = 0.005


def new_folder(staging: str) -> str:
    return os.path.join(staging, "new")


@contextlib.contextmanager
def turn(staging: str, output: str, is_needed: bool) -> Iterator[str]:
    """Gives a route to `staging`, which lasts for only as long as no other job can swap."""
    link, name = _turn_link(output), os.path.basename(staging)
    os.makedirs(os.path.join(staging, name), exist_ok=True)
    try:
        if _take_turn(link, name, output):
            restore_missing(output)
            yield os.path.join(link, name, os.pardir)
        elif is_needed:
            raise OutputError(
                f"cannot add to {output!r}, as its file system has no symbolic links, by which "
                "writers take turns; give each job a folder of its own"
            )
        else:
            yield staging
    finally:
        with contextlib.suppress(OSError):
            if os.readlink(link) == name:
                os.unlink(link)


def _turn_link(output: str) -> str:
    parent, name = os.path.split(output)
    return os.path.join(parent, f"{STAGING_PREFIX}turn-{zlib.crc32(os.fsencode(name.lower())):08x}")


def _take_turn(link: str, name: str, output: str) -> bool:
    """False if the file system has no symbolic links."""
    deadlines_s: dict[str, float] = {}
    while True:
        try:
            os.symlink(name, link)
            return True
        except OSError as error:
            if error.errno in _NO_LINKS:
                return False
            if error.errno != errno.EEXIST:
                raise
        with contextlib.suppress(FileNotFoundError):
            holder = os.path.join(os.path.dirname(link), os.readlink(link))
            if time.monotonic() < deadlines_s.setdefault(holder, time.monotonic() + _PATIENCE_S):
                time.sleep(_POLL_S)
                continue
            is_foreign = os.path.exists(holder) and os.lstat(holder).st_uid != os.getuid()
            if is_foreign and not os.path.lexists(output):
                raise OutputError(
                    f"another user's job stopped while it replaced {output!r}, which may lie in "
                    f"{holder!r}; that user's next job on this output brings it back"
                )
            os.unlink(link)


def sweep_turn(output: str) -> None:
    """Removes a link whose staging folder has gone."""
    with contextlib.suppress(OSError):
        link = _turn_link(output)
        if not os.path.lexists(os.path.join(os.path.dirname(link), os.readlink(link))):
            os.unlink(link)


def swap_in(staging: str, route: str, output: str, replaces: bool) -> bool:
    """False if another job took the turn, or changed what is at `output` first."""
    try:
        if replaces and _exchange(new_folder(route), output):
            return True
        if replaces:
            _set_aside(route, output)
        os.rename(new_folder(route), output)
    except OSError as error:
        restore_old(staging)
        has_gone = not os.path.isdir(route) or (error.errno == errno.ENOENT and replaces)
        is_taken = error.errno in (errno.ENOTEMPTY, errno.EEXIST)
        if is_taken or (has_gone and os.path.isdir(new_folder(staging))):
            return False
        raise
    return True


def _exchange(one: str, other: str) -> bool:
    """In one step. False if that fails, as on NFS; a plain rename then tells any true error."""
    library, paths = ctypes.CDLL(None), (os.fsencode(one), os.fsencode(other))
    if sys.platform == "darwin":
        status = library.renamex_np(*paths, _RENAME_EXCHANGE)
    elif hasattr(library, "renameat2"):  # musl had none before 1.2.6
        status = library.renameat2(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE)
    else:
        return False
    return bool(status == 0)


def _set_aside(staging: str, output: str) -> None:
    old = os.path.join(staging, "old")
    if os.path.isdir(old):  # from an earlier try, since when another job has replaced that output
        os.rename(old, f"{old}-{os.urandom(4).hex()}")
    os.mkdir(old)
    os.rename(output, os.path.join(old, os.path.basename(output)))


def restore_old(staging: str) -> None:
    """Undoes a swap that stopped between its two renames."""
    old = os.path.join(staging, "old")
    if os.path.isdir(old) and os.path.isdir(new_folder(staging)):
        for name in os.listdir(old):
            output = os.path.join(os.path.dirname(staging), name)
            if not os.path.lexists(output):
                os.rename(os.path.join(old, name), output)


def restore_missing(path: str) -> None:
    """Brings back the output that a path or a glob is in, if a swap left it set aside."""
    if os.path.exists(path):
        return
    parent, name = os.path.split(os.path.realpath(path))
    while not os.path.lexists(parent):
        parent, name = os.path.split(parent)
    with contextlib.suppress(OSError):
        for sibling in os.listdir(parent):
            if _STAGING_NAME.fullmatch(sibling):
                staging = os.path.join(parent, sibling)
                # Another user's folder may hold anything.
                is_ours = os.lstat(staging).st_uid == os.getuid()
                if is_ours and os.path.isdir(os.path.join(staging, "old", name)):
                    restore_old(staging)
