"""A column of text as Python's strings."""

from cpython.unicode cimport PyUnicode_DecodeUTF8

from unskew.shuffle.buffer cimport Bytes
from unskew.shuffle.stream cimport compare
from unskew.shuffle.tables.columns cimport Column, Columns, is_null, offset_at


def put_strings(Columns texts, object[::1] strings):
    """Equal neighbours share one string, so a group's key is decoded once. Nulls are left out."""
    cdef Column column = texts.first[0]
    cdef size_t row, size, last_size = 0
    cdef Bytes text, last = NULL
    for row in range(texts.length):
        if is_null(&column, column.offset + row):
            continue
        text = column.data + offset_at(&column, column.offset + row)
        size = column.data + offset_at(&column, column.offset + row + 1) - text
        if last == NULL or size != last_size or compare(text, size, last, size):
            string, last, last_size = PyUnicode_DecodeUTF8(<char*>text, size, NULL), text, size
        strings[row] = string
