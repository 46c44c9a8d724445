"""Replacing an output never lets more people read it."""

import errno
import os
import stat
import struct
import sys

import pyarrow as pa
import pytest

import unskew
from tests.support.processes import Gate

pytestmark = pytest.mark.usefixtures("engine")

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
needs_posix_acls = pytest.mark.skipif(sys.platform != "linux", reason="macOS has its own ACLs")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def write(out, keys="ab", **options):
    table = unskew.from_arrow(pa.table({"k": list(keys), "n": range(len(keys))}))
    table.write_csv(out, overwrite=True, **options)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def parts(out):
    found = list(out.rglob("part-*"))
    assert found
    return found


def acl_for(user, bits):
    """In the kernel's form: the owner, one more user, no group and no others."""
    entries = (1, 7, -1), (2, bits, user), (4, 0, -1), (16, bits, -1), (32, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def acls(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path) if "acl" in name}


@pytest.fixture
def other_group():
    groups = {4242} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    return min(groups) if groups else pytest.skip("this user has only one group")


@pytest.mark.parametrize("folder_mode", [0o700, 0o750, 0o777])
def test_the_modes_of_the_folder_and_its_files_stay(out, folder_mode):
    write(out)
    out.chmod(folder_mode)
    parts(out)[0].chmod(0o600)
    (out / "_report.json").chmod(0o640)
    write(out, reducers=3)
    assert (mode(out), mode(out / "_report.json")) == (folder_mode, 0o640)
    assert set(map(mode, parts(out))) == {0o600}


def test_a_partition_keeps_its_mode_and_a_new_one_gets_the_narrowest(out):
    write(out, "ab", partition_by="k")
    (out / "k=a").chmod(0o700)
    (out / "k=b").chmod(0o750)
    write(out, "abc", partition_by="k")
    assert [mode(out / f"k={key}") for key in "abc"] == [0o700, 0o750, 0o700]
    write(out, "abc")
    assert {mode(part) & 0o077 for part in parts(out)} == {0}


def test_the_group_stays(out, other_group):
    write(out)
    for path in out, *out.iterdir():
        os.chown(path, -1, other_group)
    out.chmod(0o2750)
    write(out, partition_by="k")
    assert {path.stat().st_gid for path in (out, *out.rglob("*"))} == {other_group}
    assert mode(out) & 0o777 == 0o750


def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(out, other_group, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "not a member")

    write(out)
    os.chown(out, -1, other_group)
    out.chmod(0o750)
    monkeypatch.setattr(os, "chown", refuse)
    write(out)
    assert mode(out) == 0o700


@needs_posix_acls
def test_acls_stay(out):
    write(out)
    os.setxattr(out, ACCESS, acl_for(4242, 5))
    os.setxattr(out, DEFAULT, acl_for(4243, 5))
    for part in parts(out):
        os.setxattr(part, ACCESS, acl_for(4242, 4))
    before = acls(out), mode(out), acls(parts(out)[0])
    write(out)
    assert (acls(out), mode(out), acls(parts(out)[0])) == before


@needs_posix_acls
def test_the_parents_default_acl_reaches_only_a_new_output_and_never_staging(tmp_path):
    parent, gate = tmp_path / "parent", Gate(tmp_path)
    write(parent / "old")
    os.setxattr(parent, DEFAULT, acl_for(4242, 5))
    run = unskew.from_items([1]).map(gate).write_text(parent / "old", overwrite=True, wait=False)
    gate.wait_for()
    staging = [mode(path) for path in parent.glob(".unskew-*")]
    gate.open()
    run.wait()
    write(parent / "new")
    assert staging == [0o700]
    assert not any(map(acls, [parent / "old", *(parent / "old").iterdir()]))
    assert all(map(acls, [parent / "new", *(parent / "new").iterdir()]))


@needs_posix_acls
def test_an_empty_folder_passes_on_what_any_file_made_in_it_would_get(out, other_group):
    out.mkdir()
    os.chown(out, -1, other_group)
    out.chmod(0o2770)
    os.setxattr(out, DEFAULT, acl_for(4242, 5))
    write(out)
    (plain := out / "plain").touch()
    for part in parts(out):
        assert (part.stat().st_gid, mode(part), acls(part)) == (other_group, 0o640, acls(plain))


def test_the_callers_umask_counts_though_the_workers_started_under_another(out):
    umask = os.umask(0o077)
    try:
        write(out, partition_by="k")
    finally:
        os.umask(umask)
    assert {mode(path) for path in (out, *out.rglob("*"))} == {0o700, 0o600}
