"""A driver, a node and a stranger, each a real user, around one staged output."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

import unskew
from unskew import scratch_paths
from unskew.storage.durability import sync_on_node
from unskew.storage.other_users import admit_others, secret_folder
from unskew.storage.output_kinds import open_appended_output, open_output
from unskew.storage.parts import text_parts

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

DRIVER, NODE, STRANGER = 4241, 4242, 4243


@contextlib.contextmanager
def acting_as(user, umask=0o022):
    before, groups = os.umask(umask), os.getgroups()
    os.setgroups([])
    os.setresgid(user, user, 0)
    os.setresuid(user, user, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.setgroups(groups)
        os.umask(before)


@pytest.fixture
def shared():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        os.chown(folder, DRIVER, DRIVER)
        open_appended_output(f"{folder}/out", "append")  # the others may not reach its module
        yield Path(folder)


def readable_by(user, folder, secret=None):
    """The files that a user can read who knows every name but the secret."""
    paths = [path for path in folder.rglob("*") if path.is_file() and secret not in path.parents]
    with acting_as(user):
        return [path for path in paths if os.access(path, os.R_OK)]


@pytest.mark.parametrize("node_umask", [0o077, 0o000])
@pytest.mark.parametrize("appends", [False, True])
def test_a_node_writes_what_only_the_driver_may_then_read(shared, monkeypatch, appends, node_umask):
    monkeypatch.setattr(scratch_paths, "node_root", "/scratch")
    out = shared / "out"
    with acting_as(DRIVER):
        out.mkdir(0o700)
        path = str(out)
        output = open_appended_output(path, "append") if appends else open_output(path, True, [])
        staging = (staged := contextlib.ExitStack()).enter_context(output.staged())
        secret = Path(secret_folder(staging))
    with staged:
        with acting_as(NODE):
            assert not os.access(secret, os.W_OK)
        with acting_as(DRIVER):
            Path(staging, "journal").write_text("private")
            admit_others(str(secret))
        with acting_as(NODE, node_umask):
            for name in "ab":
                (secret / name).write_text(name)
            sync_on_node(paths := [str(secret / name) for name in "ab"])
        with acting_as(STRANGER), pytest.raises(PermissionError):
            os.listdir(staging)
        assert readable_by(STRANGER, shared, secret) == []

        with acting_as(DRIVER):
            output.prepare(staging, text_parts([paths]), "{}")
        with acting_as(STRANGER):
            assert not os.access(staging, os.X_OK)
        with acting_as(DRIVER):
            output.publish(staging)
            staged.close()
    [part] = out.glob("part-*")
    assert (part.read_text(), part.stat().st_uid, os.listdir(shared)) == ("ab", DRIVER, ["out"])
    assert not part.stat().st_mode & 0o022


@pytest.mark.parametrize("swapped", ["a", "b"])
@pytest.mark.parametrize(("kind", "owner"), [("link", NODE), ("link", DRIVER), ("pipe", NODE)])
def test_the_driver_publishes_nothing_but_plain_files(shared, swapped, kind, owner):
    private = shared / "private"
    with acting_as(DRIVER):
        private.write_text("secret")
        private.chmod(0o600)
        output = open_output(str(shared / "out"), False, [])
        staging = (staged := contextlib.ExitStack()).enter_context(output.staged())
        admit_others(str(secret := Path(secret_folder(staging))))
    with acting_as(owner):
        for name in "ab":
            (secret / name).write_text(name)
        (path := secret / swapped).unlink()
        path.symlink_to(private) if kind == "link" else os.mkfifo(path)
    with acting_as(DRIVER), pytest.raises(unskew.StorageError):
        output.prepare(staging, text_parts([[str(secret / name) for name in "ab"]]), "{}")
    with acting_as(DRIVER):
        staged.close()
    assert (private.read_text(), os.listdir(shared)) == ("secret", ["private"])


def test_a_journal_that_outlasts_its_job_admits_no_others(shared):
    def admit_or_fail(number):
        [run] = (path for path in shared.glob(".unskew-resume-out/*") if path.is_dir())
        admit_others(str(run))
        if number == 3:
            raise ValueError
        return number

    numbers = unskew.from_items(range(4)).map(admit_or_fail)
    with unskew.Engine(workers=1), pytest.raises(unskew.UserCodeError):
        numbers.write_text(shared / "out", resume=True, split_size=1, retries=0)
    assert list(shared.glob(".unskew-resume-out/*/*")), "some parts are kept"
    assert readable_by(STRANGER, shared) == []
