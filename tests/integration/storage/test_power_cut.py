"""A copy of a mounted ext4 image is what a power cut would leave."""

import contextlib
import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest

import unskew
from tests.support.adapter_commands import run_streaming
from tests.support.processes import names_in
from unskew.storage import swapping

pytestmark = [
    pytest.mark.stress,
    pytest.mark.skipif(
        sys.platform != "linux" or os.geteuid() != 0 or not os.path.exists("/dev/loop-control"),
        reason="mounting an image takes Linux, root and a loop device",
    ),
]


@contextlib.contextmanager
def mounted(image):
    (folder := image.with_suffix(".mount")).mkdir()
    subprocess.run(["mount", "-o", "loop,commit=600", image, folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def write(kind, word, out, source):
    lines = [f"{word} {n}" for n in range(20_000)]
    if kind == "text":
        unskew.from_items(lines).sort().write_text(out, overwrite=True)
    elif kind == "parquet":
        table = pa.table({"k": [n % 3 for n in range(len(lines))], "line": lines})
        unskew.from_arrow(table).write_parquet(out, partition_by="k", overwrite=True)
    else:
        source.write_text("\n".join(lines))
        assert (
            run_streaming(f"-input {source} -output {out} -mapper cat --overwrite").exit_code == 0
        )


@pytest.mark.parametrize(
    ("kind", "exchanges"), [("text", True), ("text", False), ("parquet", True), ("streaming", True)]
)
def test_a_power_cut_leaves_the_old_output_or_the_new(
    engine, tmp_path, monkeypatch, kind, exchanges
):
    with open(image := tmp_path / "disk.img", "wb") as file:
        file.truncate(16 << 20)
    subprocess.run(["mkfs.ext4", "-q", image], check=True)
    cuts = []

    def cut():
        # Any program's sync commits the journal, with our renames but without our data.
        with open(disk / "other", "ab", buffering=0) as other:
            other.write(b"x")
            os.fdatasync(other.fileno())
        cuts.append(shutil.copy(image, tmp_path / f"cut-{len(cuts)}.img"))

    def cut_after(call):
        return lambda *arguments: [call(*arguments), cut()][0]

    with mounted(image) as disk:
        write(kind, "old", disk / "out", tmp_path / "in")
        old = contents(disk / "out")
        with monkeypatch.context() as patch:
            exchange = swapping._exchange if exchanges else lambda *_: False
            patch.setattr(swapping, "_exchange", cut_after(exchange))
            for name in "fsync", "rename":
                patch.setattr(os, name, cut_after(getattr(os, name)))
            write(kind, "new", disk / "out", tmp_path / "in")
        cuts.append(shutil.copy(image, tmp_path / "at-the-end.img"))
        cut()
        new = contents(disk / "out")
    outcomes = []
    for copy in cuts:
        with mounted(copy) as disk:
            if not exchanges:
                swapping.restore_missing(str(disk / "out"))
            assert "out" in names_in(disk)
            outcomes.append([old, new].index(contents(disk / "out")))
        copy.unlink()
    assert outcomes == sorted(outcomes)
    assert (outcomes[0], outcomes[-2:]) == (0, [1, 1])
