"""Unpacks a file that is one JSON array into a line for each element."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

from unskew.errors import bad_file
from unskew.formats.text.elements import Elements

_LONGEST_SNIFF = 4 << 20
_NAMED_AS_LINES = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)


def may_be_array(head: bytes) -> bool:
    return _content(head)[:1] in (b"[", b"")


def sniff(chunks: Iterator[bytes], name: str, has_list_records: bool) -> tuple[bytes, bool]:
    """Takes the file's first bytes. Returns them, and whether it is one array.

    A list on the only line fits both readings if lists are records, so there the name decides.
    """
    head = b""
    for chunk in chunks:
        if not may_be_array(head := head + chunk):
            return head, False
        first_line, _, rest = _content(head).replace(b"\r", b"\n").partition(b"\n")
        if rest.strip():
            return head, _is_left_open(first_line)
        if len(head) > _LONGEST_SNIFF:
            break
    return head, bool(_content(head)) and not (has_list_records and _NAMED_AS_LINES.search(name))


def as_lines(chunks: Iterator[bytes], name: str, has_list_records: bool) -> Iterator[bytes]:
    """The chunks of a whole file. Those of JSON Lines pass unchanged."""
    head, is_array = sniff(chunks, name, has_list_records)
    if not is_array:
        yield from chain([head], chunks)
        return
    elements = Elements()
    try:
        yield from map(elements.lines, chain([head.removeprefix(codecs.BOM_UTF8)], chunks))
        if not elements.is_closed:
            raise ValueError("it is never closed")
    except ValueError as error:
        problem = f"the file starts as one JSON array, but {error}"
        raise bad_file(name, f"{name!r}, line {elements.line}: {problem}", elements.line) from None


def _content(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8).lstrip(b" \t\r\n")


def _is_left_open(line: bytes) -> bool:
    elements = Elements()
    try:
        elements.lines(line + b"\n")
    except ValueError:
        return False
    return not elements.is_closed
