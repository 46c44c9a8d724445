"""The server's socket, which only its owner, or a group that the owner names, can reach."""

import contextlib
import grp
import os
import socket
import stat
from collections.abc import Iterator

from unskew.errors import ServerError


@contextlib.contextmanager
def listening(path: str, group: str | None) -> Iterator[socket.socket]:
    try:
        group_id = -1 if group is None else grp.getgrnam(group).gr_gid
    except KeyError:
        raise ServerError(f"there is no group named {group!r}") from None
    with contextlib.ExitStack() as cleanup:
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        try:
            _remove_if_abandoned(path)
            listener.bind(path)
            cleanup.callback(_remove_if_ours, path, os.stat(path))
            # No one can connect before `listen`, so the mode is right by then.
            os.chown(path, -1, group_id)
            os.chmod(path, 0o600 if group is None else 0o660)
            listener.listen(socket.SOMAXCONN)
        except OSError as error:
            raise ServerError(f"cannot listen at {path!r}: {error.strerror or error}") from None
        yield listener


def _remove_if_abandoned(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise ServerError(f"{path!r} exists and is not a socket; choose another path")
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
        else:
            raise ServerError(f"a server is already listening at {path!r}")


def _remove_if_ours(path: str, ours: os.stat_result) -> None:
    with contextlib.suppress(OSError):
        if os.path.samestat(os.lstat(path), ours):
            os.unlink(path)
