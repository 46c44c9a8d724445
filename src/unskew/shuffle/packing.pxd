cimport cython

from unskew.shuffle.buffer cimport Buffer, Bytes
from unskew.shuffle.stream cimport Entry, Groups

cpdef object value_under(key, pair, str function)

@cython.final
cdef class Packer:
    cdef object emit
    cdef Buffer block, combined
    cdef bytes first
    cdef tuple tie
    cdef bint keeps_entries
    cdef size_t block_size, resolution, stride, key_length, records, entries, total_cost
    cdef size_t head_start, heavy_from, heavy_blocks, combined_records
    cdef int put(self, Entry* entry, Bytes values, size_t count, size_t size) except -1
    cdef inline size_t cost(self) noexcept
    cdef size_t most_records(self, size_t records) noexcept
    cdef size_t most_bytes(self, size_t position_length) noexcept
    cdef int add(self, Entry* entry) except -1
    cpdef int end_block(self) except -1
    cdef int add_combined(self, Groups groups, size_t count) except -1
