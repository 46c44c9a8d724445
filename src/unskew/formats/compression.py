"""Compressed files, known by their first bytes rather than by their names."""

import re
from collections.abc import Iterator
from typing import BinaryIO, cast

from unskew.errors import InputError

SIGNATURE_SIZE = 10
_SIGNATURES = re.compile(
    rb"(?P<gzip>\x1f\x8b)"
    rb"|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zip>PK\x03\x04)"
)
_SUFFIXES = {"gz": "gzip", "bz2": "bzip2", "zst": "zstd", "zstd": "zstd", "xz": "xz"}


def codec_of(name: str, head: bytes) -> str | None:
    match = _SIGNATURES.match(head)
    codec = match.lastgroup if match else None
    stem, dot, suffix = name.lower().rpartition(".")
    if codec == "zip" or (dot and suffix in ("tar", "tgz")) or (codec and stem.endswith(".tar")):
        raise InputError(f"{name!r} is an archive of several files; unpack it first")
    if codec is None and dot and suffix in _SUFFIXES:
        raise InputError(
            f"{name!r} is named as {_SUFFIXES[suffix]} but does not start as such: it is "
            "truncated or damaged, or it is plain text and should be renamed"
        )
    return codec


def decompressed(file: BinaryIO, name: str, codec: str, chunk_size: int) -> Iterator[bytes]:
    """Every member or frame of the file, in chunks."""
    stream = _open(file, codec)
    while True:
        try:
            chunk = stream.read(chunk_size)
        except Exception as error:  # each library has its own classes for bad data
            raise InputError(f"{name!r} is a truncated or damaged {codec} file: {error}") from None
        if not chunk:
            return
        yield chunk


def _open(file: BinaryIO, codec: str) -> BinaryIO:
    if codec == "gzip":
        import gzip

        return cast(BinaryIO, gzip.open(file))
    if codec == "bzip2":
        import bz2

        return cast(BinaryIO, bz2.open(file))
    if codec == "xz":
        import lzma

        return cast(BinaryIO, lzma.open(file))
    import pyarrow

    return cast(BinaryIO, pyarrow.CompressedInputStream(file, codec))
