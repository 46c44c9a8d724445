"""Compressed files, known by their first bytes rather than by their names."""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO

from unskew.errors import InputError, bad_file
from unskew.lazy import LazyModule
from unskew.storage.input_files import input_errors, is_system_failure
from unskew.storage.lazy_imports import pyarrow

if TYPE_CHECKING:
    import bz2
    import gzip
    import lzma
    import zipfile
else:
    # Every worker loads this module, and most read no compressed file.
    bz2 = LazyModule("bz2")
    gzip = LazyModule("gzip")
    lzma = LazyModule("lzma")
    zipfile = LazyModule("zipfile")

SIGNATURE_SIZE = 10
# It stands for the codec of a small object whose first bytes were not worth a request.
UNSEEN = "unseen"
_SIGNATURES = re.compile(
    rb"(?P<gzip>\x1f\x8b)"
    rb"|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zip>PK\x03\x04)"
)
_GZIP_HEADER = re.compile(rb"\x1f\x8b\x08[\0-\x1f]")
SUFFIX_OF = {"gzip": "gz", "bzip2": "bz2", "zstd": "zst", "xz": "xz", "deflate": "deflate"}
_UNPACK = "unpack it first, or use read_files"
CODEC_OF = {suffix: codec for codec, suffix in SUFFIX_OF.items()} | {"zstd": "zstd"}


def is_compressed(name: str, codec: str | None) -> bool:
    """For estimates only, as the name of an unseen object may mislead."""
    if codec == UNSEEN:
        return name.lower().rpartition(".")[2] in (*CODEC_OF, "zip", "tgz")
    return codec is not None


def codec_in(opened: BinaryIO, name: str) -> str | None:
    """Leaves the file at its start."""
    codec = codec_of(name, opened.read(SIGNATURE_SIZE), opened)
    opened.seek(0)
    return codec


def codec_of(name: str, head: bytes, opened: BinaryIO | None = None) -> str | None:
    match = _SIGNATURES.match(head)
    codec = match.lastgroup if match else None
    stem, dot, suffix = name.lower().rpartition(".")
    is_tar = (dot and suffix in ("tar", "tgz")) or (codec and stem.endswith(".tar"))
    if is_tar or (codec == "zip" and not _holds_one_file(name, opened)):
        raise bad_file(name, f"{name!r} is an archive of several files; {_UNPACK}")
    return _agreeing_with_name(name, head, codec)


def stream_codec_of(name: str, head: bytes) -> str | None:
    """For a file of any format. A zip has none, since `.docx` and `.npz` are zips too."""
    match = _SIGNATURES.match(head)
    codec = match.lastgroup if match else None
    # One binary file in 65,536 starts with gzip's two bytes, so its method and flags count too.
    if codec == "zip" or (codec == "gzip" and not _GZIP_HEADER.match(head)):
        codec = None
    return _agreeing_with_name(name, head, codec)


def _agreeing_with_name(name: str, head: bytes, codec: str | None) -> str | None:
    _, dot, suffix = name.lower().rpartition(".")
    if codec is None and suffix == "deflate" and dot and head[:1] == b"x":
        return suffix  # Hadoop's. Its signature alone would be too like text.
    if codec is None and dot and suffix in CODEC_OF:
        raise bad_file(
            name,
            f"{name!r} is named as {CODEC_OF[suffix]} but does not start as such: it is "
            "truncated or damaged, or it is plain text and should be renamed",
        )
    return codec


def _holds_one_file(name: str, opened: BinaryIO | None) -> bool:
    with input_errors(name):
        try:
            with zipfile.ZipFile(opened or name) as archive:
                return len(_files_in(archive)) == 1
        except (zipfile.BadZipFile, OSError) as error:
            if is_system_failure(error):
                raise
            raise bad_file(name, f"{name!r} is a truncated or damaged zip file: {error}") from None


def _files_in(archive: "zipfile.ZipFile") -> list[str]:
    """Without folders, and the notes that macOS adds."""
    return [
        name for name in archive.namelist() if not name.endswith("/") and name[:9] != "__MACOSX/"
    ]


def decompressed(file: BinaryIO, name: str, codec: str, chunk_size: int) -> Iterator[bytes]:
    """Every member or frame of the file, in chunks."""
    try:
        yield from filter(None, _chunks(file, codec, chunk_size))
    except Exception as error:  # each library has its own classes for bad data
        if isinstance(error, InputError) or is_system_failure(error):
            raise
        raise bad_file(name, f"{name!r} is a truncated or damaged {codec} file: {error}") from None


def _chunks(file: BinaryIO, codec: str, chunk_size: int) -> Iterator[bytes]:
    if codec == "bzip2":
        return _members(file, bz2.BZ2Decompressor, chunk_size)
    if codec == "xz":
        return _members(file, lzma.LZMADecompressor, chunk_size)
    if codec == "deflate":
        return _inflated(file, chunk_size)
    if codec == "gzip":
        return iter(partial(gzip.open(file).read, chunk_size), b"")
    if codec == "zip":
        archive = zipfile.ZipFile(file)
        return iter(partial(archive.open(_files_in(archive)[0]).read, chunk_size), b"")
    stream = pyarrow.CompressedInputStream(_KeptOpen(file), codec)
    return iter(partial(stream.read, chunk_size), b"")


class _KeptOpen(io.RawIOBase):
    """Arrow closes the file that it is given, but ours may yet be checked or read again."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)


def _members(file: BinaryIO, new_decompressor: Callable[[], Any], size: int) -> Iterator[bytes]:
    """bz2.open and lzma.open take a damaged member for trailing garbage, and drop the rest."""
    packed = b""
    while packed := packed or file.read(size):
        if packed := packed.lstrip(b"\0"):  # padding
            member = new_decompressor()
            while not member.eof:
                if member.needs_input and not (packed := packed or file.read(size)):
                    raise EOFError("it ends in the middle of the data")
                yield member.decompress(packed, size)
                packed = b""
            packed = member.unused_data


def _inflated(file: BinaryIO, size: int) -> Iterator[bytes]:
    packed = b""
    while packed := packed or file.read(size):
        member = zlib.decompressobj()
        while not member.eof:
            packed = packed or file.read(size)
            yield (chunk := member.decompress(packed, size))
            if not (packed or chunk or member.eof):
                raise EOFError("it ends in the middle of the data")
            packed = member.unconsumed_tail
        packed = member.unused_data


def compressed(chunks: Iterator[bytes], codec: str | None) -> Iterator[bytes]:
    if codec is None:
        yield from chunks
    elif codec == "zstd":
        for chunk in chain(chunks, [b""]):  # a frame each, and one even for no data
            yield pyarrow.compress(chunk, codec, asbytes=True)
    else:
        window_bits = zlib.MAX_WBITS + 16 * (codec == "gzip")
        packer = bz2.BZ2Compressor() if codec == "bzip2" else zlib.compressobj(wbits=window_bits)
        yield from map(packer.compress, chunks)
        yield packer.flush()
