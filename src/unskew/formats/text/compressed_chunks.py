"""Compresses a part chunk by chunk. Each chunk is a whole gzip member or zstd frame.

So the files of several tasks make one valid file when they are put end to end.
"""

import zlib

from unskew.errors import ConfigError
from unskew.storage.compression import SUFFIX_OF
from unskew.storage.lazy_imports import pyarrow

_CODECS = ("gzip", "zstd")
_GZIP_FRAMING = 16


def checked_codec(compression: object) -> str | None:
    if compression is not None and compression not in _CODECS:
        raise ConfigError(f"compression is {compression!r:.80}; use 'gzip', 'zstd' or None")
    return None if compression is None else str(compression)


def codec_suffix(codec: str | None) -> str:
    return f".{SUFFIX_OF[codec]}" if codec else ""


def member(chunk: bytes, codec: str | None) -> bytes:
    if codec == "gzip":
        return zlib.compress(chunk, wbits=zlib.MAX_WBITS + _GZIP_FRAMING)
    return chunk if codec is None else bytes(pyarrow.compress(chunk, codec, asbytes=True))
