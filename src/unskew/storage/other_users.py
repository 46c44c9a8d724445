"""Lets a cluster's nodes write an output although they run under another user than the driver.

    .unskew-<owner>/    0700; while such nodes write, 0711, so that it still cannot be listed
        <secret>/       0733; only the job's tasks are told this name
            <file>      0666, so that the driver can read it

The secret keeps all others out. An access control list could too, but much shared storage has none.
The driver cannot change who may read another user's file, so it publishes a copy of its own.
"""

import os
import shutil
import stat


def secret_folder(parent: str) -> str:
    os.mkdir(path := os.path.join(parent, os.urandom(16).hex()), 0o700)
    return path


def admit_others(folder: str) -> None:
    """To a folder with a secret name, whose parent is private, and has no folder that lacks one."""
    parent = os.path.dirname(folder)
    with os.scandir(parent) as entries:
        for entry in entries:
            if entry.is_file():
                os.chmod(entry.path, 0o600)
    # No sticky bit: where NFS maps a node's user, Linux would not let it add to its own files.
    os.chmod(folder, _mode(folder) | 0o033)
    os.chmod(parent, _mode(parent) & ~0o077 | 0o011)


def shut_others_out(parent: str) -> None:
    """Before anything is put there under a name that can be guessed, or the secret gets out."""
    if (mode := _mode(parent)) & 0o077 == 0o011:
        os.chmod(parent, mode & ~0o077)


def offer(path: str) -> None:
    """Lets the owner of its folder use a file, whatever the umask of the worker that wrote it."""
    if _is_foreign(path, os.path.dirname(path)):
        os.chmod(path, 0o666)


def take(source: str, target: str) -> None:
    """Moves a staged file, which then belongs to the owner of its new folder."""
    if _is_foreign(source, os.path.dirname(target)):
        append(source, target)
    else:
        os.rename(source, target)
        if os.path.islink(target):  # only here can no other user swap it any more
            raise OSError(f"{source!r} is no longer a plain file")


def append(source: str, target: str) -> None:
    """Moves a staged file's bytes. A link in its place could lead to what only we may read."""
    descriptor = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(descriptor, "rb") as staged, open(target, "ab") as joined:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{source!r} is no longer a plain file")
        shutil.copyfileobj(staged, joined, 1 << 20)
    os.unlink(source)


def _is_foreign(path: str, folder: str) -> bool:
    """Some file systems show one owner for all files, so our own user would not tell."""
    return os.lstat(path).st_uid != os.stat(folder).st_uid


def _mode(path: str) -> int:
    return stat.S_IMODE(os.stat(path).st_mode)
