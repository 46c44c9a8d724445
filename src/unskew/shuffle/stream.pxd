from libc.stdint cimport uint8_t, uint64_t

from unskew.shuffle.buffer cimport Buffer, Bytes

cdef struct Entry:
    # Values that share a position: prefix, key, order value.
    Bytes position, spelling, values
    size_t length, key_length, spelling_length
    # With fewer bytes than values, the one byte is the value of them all.
    size_t count, size

cdef class Stream:
    cdef Entry entry
    cdef size_t prefix_size
    cdef bint descending
    cdef int advance(self) except -1

cdef object key_of(Entry* entry, size_t prefix_size, bint descending)

cdef class Groups:
    cdef Stream stream
    cdef Buffer last, spelling
    cdef Entry head
    cdef Bytes at
    cdef size_t left
    cdef uint64_t serial
    cdef bint is_open, has_next, ordered
    cdef object failure, cached_key
    cdef readonly bytes first_position
    cdef readonly bint has_key
    cdef public object on_key
    cdef int load_entry(self) except -1
    cdef int next_group(self) except -1
    cdef inline int has_value(self) except -1
    cdef inline object take(self)
    cdef object values(self)
    cpdef object key(self)
    cpdef object fold(self, op)
