cimport cython

from unskew.shuffle.buffer cimport Buffer, Bytes
from unskew.shuffle.tables.builders cimport Builder
from unskew.shuffle.tables.columns cimport Column

cdef int put_table(Buffer out, Column* table, size_t start, size_t stop) except -1
cdef Bytes add_table(Builder table, Bytes at, size_t count, size_t start, size_t stop) except NULL

@cython.final
cdef class Rows:
    cdef readonly Builder keys, values
    cdef int add(self, Bytes chunk, size_t count, size_t start, size_t stop) except -1
    cdef int repeat(self, Bytes chunk, size_t count, size_t row, size_t times) except -1
    cdef int add_nulls(self, size_t count) except -1
    cpdef size_t size(self) noexcept
