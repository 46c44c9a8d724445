"""Two jobs that swap a folder at the same moment lose nothing, whatever the file system lacks."""

import errno
import os
from pathlib import Path

import pytest

from tests.support.processes import names_in, output_of
from unskew.errors import OutputError
from unskew.storage import output as local_output
from unskew.storage import swapping
from unskew.storage.output_kinds import open_appended_output, open_output
from unskew.storage.parts import text_parts


def write(out, text, mode="append"):
    output = open_appended_output(str(out), mode) if mode else open_output(str(out), True, [])
    with output.staged() as staging:
        (source := Path(staging, "0")).write_text(text)
        output.prepare(staging, text_parts([[str(source)]]), "{}")
        output.publish(staging)


def refuse(*_, **__):
    raise OSError(errno.EPERM, os.strerror(errno.EPERM))


@pytest.fixture(params=["exchange", "two renames"])
def out(request, tmp_path, monkeypatch):
    monkeypatch.setattr(swapping, "_PATIENCE_S", 0.01)
    if request.param != "exchange":
        monkeypatch.setattr(swapping, "_exchange", lambda *_: False)
    write(tmp_path / "out", "old ")
    return tmp_path / "out"


def before_first(monkeypatch, owner, name, action):
    real = getattr(owner, name)

    def stalled(*arguments):
        monkeypatch.setattr(owner, name, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, stalled)


@pytest.mark.parametrize("step", ["turn", "swap_in"])
@pytest.mark.parametrize(("mode", "kept"), [("append", b"old "), (None, b"")])
def test_a_job_that_stalls_adds_to_what_overtook_it(out, monkeypatch, step, mode, kept):
    before_first(monkeypatch, local_output, step, lambda: write(out, "rival ", mode))
    write(out, "stalled")
    assert (output_of(out), names_in(out.parent)) == (kept + b"rival stalled", ["out"])


def test_a_job_that_stalls_between_two_renames_loses_nothing(tmp_path, monkeypatch):
    write(out := tmp_path / "out", "old ")
    monkeypatch.setattr(swapping, "_PATIENCE_S", 0.01)
    monkeypatch.setattr(swapping, "_exchange", lambda *_: False)
    set_aside = swapping._set_aside

    def stalled(*arguments):
        monkeypatch.setattr(swapping, "_set_aside", set_aside)
        set_aside(*arguments)
        write(out, "rival ")

    monkeypatch.setattr(swapping, "_set_aside", stalled)
    write(out, "stalled")
    assert output_of(out) == b"old rival stalled"


def test_parts_that_cannot_be_linked_are_copied_as_they_are(out, monkeypatch):
    (out / "part-00000").chmod(0o600)
    before = (out / "part-00000").stat()
    monkeypatch.setattr(os, "link", refuse)
    write(out, "new")
    after = (out / "part-00000").stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    assert output_of(out) == b"old new"


def test_without_symbolic_links_an_output_can_only_be_replaced(out, monkeypatch):
    monkeypatch.setattr(os, "symlink", refuse)
    with pytest.raises(OutputError, match="no symbolic links"):
        write(out, "new")
    write(out, "other", mode=None)
    assert output_of(out) == b"other"


def test_the_new_parts_and_folders_are_synced_before_the_swap(out, monkeypatch):
    synced, fsync, old = set(), os.fsync, out.stat().st_ino

    def noted(descriptor):
        fsync(descriptor)
        if out.stat().st_ino == old:
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", noted)
    write(out, "new")
    assert synced == {(out / name).stat().st_ino for name in ["", *names_in(out)[:2], "part-00001"]}
