"""A file is not called damaged, and so left out by `rejects`, because its disk has failed."""

import bz2
import errno
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unskew import InputError
from unskew.formats.parquet.files import opened
from unskew.storage.compression import codec_in, decompressed
from unskew.storage.input_files import input_errors
from unskew.storage.listing import list_files

PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


class FailingFile(io.BytesIO):
    def __init__(self, content, good_reads=0):
        super().__init__(content)
        self.good_reads = good_reads

    def read(self, size=-1):
        self.good_reads -= 1
        if self.good_reads < 0:
            raise OSError(errno.EIO, "Input/output error")
        return super().read(size)


def refusal(read):
    with pytest.raises(InputError) as raised, input_errors("in"):
        read()
    return raised.value


@pytest.mark.parametrize("codec", PACKERS)
def test_a_compressed_file(codec):
    packed = PACKERS[codec](b"line\n" * 1000)
    failed = refusal(lambda: list(decompressed(FailingFile(packed), "in", codec, 64)))
    assert (str(failed), failed.blames_file) == ("cannot read 'in': Input/output error", False)
    damaged = io.BytesIO(packed[:12] + bytes(len(packed) - 12))
    assert refusal(lambda: list(decompressed(damaged, "in", codec, 64))).blames_file


def test_the_directory_of_a_zip():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("only", "line")
    # `zipfile` itself takes a failed read of the last record for damage, so those succeed.
    assert not refusal(lambda: codec_in(FailingFile(file.getvalue(), 3), "in")).blames_file
    assert refusal(lambda: codec_in(io.BytesIO(file.getvalue()[:-9]), "in")).blames_file


def test_a_parquet_file(tmp_path, monkeypatch):
    pq.write_table(pa.table({"n": [1]}), path := tmp_path / "a.parquet")
    [file] = list_files([str(path)], reads_lines=False)
    monkeypatch.setattr(pa, "OSFile", lambda _: pa.PythonFile(FailingFile(path.read_bytes()), "r"))
    with pytest.raises(InputError, match=r"cannot read .*Input/output") as raised, opened(file):
        pass
    assert not raised.value.blames_file
