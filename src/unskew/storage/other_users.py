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
    os.chmod(folder, _mode(folder) | 0o033)
    os.chmod(parent, _mode(parent) & ~0o077 | 0o011)


def shut_others_out(parent: str) -> None:
    """Before anything is put there under a name that can be guessed."""
    if (mode := _mode(parent)) & 0o077 == 0o011:
        os.chmod(parent, mode & ~0o077)


def offer(path: str) -> None:
    """Lets the owner of its folder use a file, whatever the umask of the worker that wrote it."""
    if _is_foreign(path, os.path.dirname(path)):
        os.chmod(path, 0o666)


def take(source: str, target: str) -> None:
    """Moves a staged file, which then belongs to the owner of its new folder."""
    if _is_foreign(source, os.path.dirname(target)):
        shutil.copyfile(source, target)
        os.unlink(source)
    else:
        os.rename(source, target)


def _is_foreign(path: str, folder: str) -> bool:
    """Some file systems show one owner for all files, so our own user would not tell."""
    return os.stat(path).st_uid != os.stat(folder).st_uid


def _mode(path: str) -> int:
    return stat.S_IMODE(os.stat(path).st_mode)
