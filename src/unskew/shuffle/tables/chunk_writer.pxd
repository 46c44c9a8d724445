cimport cython
from libc.stdint cimport uint32_t

from unskew.shuffle.buffer cimport Buffer
from unskew.shuffle.stream cimport Entry
from unskew.shuffle.tables.builders cimport Builder
from unskew.shuffle.tables.columns cimport Column

@cython.final
cdef class Window:
    cdef Builder gathered
    cdef Column* source
    cdef Column* columns
    cdef uint32_t* rows
    cdef size_t total, step, start, stop
    cdef int open(self, Builder source, uint32_t* rows, size_t total) except -1
    cdef Py_ssize_t reach(self, size_t first, size_t count) except -1

@cython.final
cdef class ChunkWriter:
    cdef Window values, order
    cdef Buffer key, key_columns, out
    cdef size_t most_rows
    cdef int open(self, Builder values, Builder order, uint32_t* rows, size_t total) except -1
    cdef int begin_key(self, Entry* entry) except -1
    cdef int write(self, Entry* entry, size_t first, size_t count, size_t most_bytes) except -1
