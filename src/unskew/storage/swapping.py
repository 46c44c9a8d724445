"""Puts a finished folder in an output's place. It takes no locks, which not all file systems have.

    .unskew-<owner>/   a job's staging folder, beside its output
        new/           the finished folder; after an exchange, the output that it replaced
        old/<name>     where there is no exchange, the old output, between two renames

Anyone may move `old/<name>` back while `new` is still there. If its job is alive, it tries again.
"""

import contextlib
import errno
import os
import re
import sys
from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import ctypes
else:
    # Only a job that replaces an output needs it.
    ctypes = LazyModule("ctypes")

STAGING_PREFIX = ".unskew-"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # macOS's RENAME_SWAP has the same value


def new_folder(staging: str) -> str:
    return os.path.join(staging, "new")


def swap_in(staging: str, output: str, replaces: bool) -> bool:
    """False if another job changed what is at `output` first."""
    try:
        if replaces and _exchange(new_folder(staging), output):
            return True
        if replaces:
            _set_aside(staging, output)
        os.rename(new_folder(staging), output)
    except OSError as error:
        restore_old(staging)
        has_gone = error.errno == errno.ENOENT and replaces and os.path.isdir(new_folder(staging))
        if has_gone or error.errno in (errno.ENOTEMPTY, errno.EEXIST):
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
            if re.fullmatch(re.escape(STAGING_PREFIX) + "[0-9a-f]+", sibling):
                staging = os.path.join(parent, sibling)
                # Another user's folder may hold anything.
                is_ours = os.lstat(staging).st_uid == os.getuid()
                if is_ours and os.path.isdir(os.path.join(staging, "old", name)):
                    restore_old(staging)
