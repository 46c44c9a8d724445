cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from unskew.shuffle.buffer cimport Buffer, Bytes
from unskew.shuffle.tables.columns cimport Columns

cdef struct Recent:
    # A short key as it lies in Arrow, and 2 + its number. An empty slot has 0.
    uint64_t low, high, found

@cython.final
cdef class KeyNumbers:
    cdef Buffer slots, keys, ends, staging, recents, by_code
    cdef bytes bloom_filter
    cdef Columns dictionary
    cdef bint adds
    cdef size_t mask, side, salts, salted, recent_bits, recent_count
    cdef size_t passed_over  # rows that are yet to skip the recent keys, since few were among them
    cdef readonly size_t count
    cdef int grow(self) except -1
    cdef int forget(self, size_t bits) except -1
    cdef int number_rows(self, Columns keys, size_t start, size_t stop, int64_t* numbers) except -1
    cdef int number_codes(
        self, Columns keys, Columns codes, size_t start, size_t stop, int64_t* numbers
    ) except -1
    cdef int search(self, Columns keys, size_t* rows, size_t count, int64_t* numbers) except -1
    cdef int remember(self, Columns keys, size_t* rows, size_t count, int64_t* numbers) except -1
    cdef int64_t find(self, Bytes key, size_t length, uint32_t hash) except -2
