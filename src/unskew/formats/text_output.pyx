"""Writes records as lines of UTF-8, and refuses those that a line would not give back."""

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.string cimport memchr, memcpy

from unskew.errors import RecordError
from unskew.formats.text_fields import broken_line, is_array_type, require_whole_text

cdef enum:
    CAPACITY = 1 << 18


@cython.final
cdef class Lines:
    cdef object write
    cdef dict array_types
    cdef size_t size
    cdef char[CAPACITY] data

    cdef int flush(self) except -1:
        self.write(self.data[:self.size])
        self.size = 0
        return 0

    cdef object text_of(self, value):
        """Only an array, or text with the marks of one or of an address, is looked into."""
        text = str(value)
        kind = type(value)
        if (is_array := self.array_types.get(kind)) is None:
            is_array = self.array_types[kind] = is_array_type(kind)
        if is_array or "([" in text or " at 0x" in text:
            require_whole_text(value)
        return text

    cdef int put(self, value, char ending, bint is_in_tuple) except -1:
        cdef const char* text = NULL
        cdef Py_ssize_t size
        cdef bint is_checked = is_in_tuple
        field = value
        if not isinstance(field, bytes):
            if type(field) is int or type(field) is float:
                field, is_checked = str(field), False
            elif type(field) is not str:
                is_checked = is_in_tuple or not isinstance(field, str)
                field = self.text_of(field)
            try:
                text = PyUnicode_AsUTF8AndSize(field, &size)
            except UnicodeEncodeError:
                field = escaped_bytes(field)
        if isinstance(field, bytes):
            text, size = <bytes>field, len(<bytes>field)
        if is_checked:
            if memchr(text, c"\n", size) or memchr(text, c"\r", size):
                raise broken_line(value, has_tab=False)
            if ending == c"\t" and memchr(text, c"\t", size):
                raise broken_line(value, has_tab=True)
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
    lines.write, lines.array_types = write, {}
    for record in records:
        count += 1
        if isinstance(record, tuple) and len(<tuple>record):
            left = len(<tuple>record)
            for field in <tuple>record:
                left -= 1
                lines.put(field, c"\t" if left else c"\n", True)
        else:
            lines.put(record, c"\n", False)
    lines.flush()
    return count
