"""Writes records as lines of UTF-8."""

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.string cimport memcpy

from unskew.errors import RecordError

cdef enum:
    CAPACITY = 1 << 18


@cython.final
cdef class Lines:
    cdef object write
    cdef size_t size
    cdef char[CAPACITY] data

    cdef int flush(self) except -1:
        self.write(self.data[:self.size])
        self.size = 0
        return 0

    cdef int put(self, field, char ending) except -1:
        cdef const char* text = NULL
        cdef Py_ssize_t size
        if not isinstance(field, bytes):
            field = field if type(field) is str else str(field)
            try:
                text = PyUnicode_AsUTF8AndSize(field, &size)
            except UnicodeEncodeError:
                field = escaped_bytes(field)
        if isinstance(field, bytes):
            text, size = <bytes>field, len(<bytes>field)
        if self.size + size >= CAPACITY:
            self.flush()
            if size >= CAPACITY:
                self.write(text[:size])
                size = 0
        memcpy(self.data + self.size, text, size)
        self.data[self.size + size] = ending
        self.size += size + 1
        return 0


cdef bytes escaped_bytes(str text):
    """Gives back the bytes that `errors="surrogateescape"` let through."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise RecordError(f"{text!r:.80} holds a lone surrogate, which UTF-8 cannot") from None


def write_lines(records, write):
    """A tuple's fields are parted by tabs. Returns the number of records."""
    cdef Lines lines = Lines()
    cdef size_t count = 0, left
    lines.write = write
    for record in records:
        count += 1
        if isinstance(record, tuple) and len(<tuple>record):
            left = len(<tuple>record)
            for field in <tuple>record:
                left -= 1
                lines.put(field, c"\t" if left else c"\n")
        else:
            lines.put(record, c"\n")
    lines.flush()
    return count
