cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from unskew.shuffle.buffer cimport Buffer

cdef enum:
    BATCH = 128

cdef struct Cell:
    # A position in the table. Its bytes follow, padded to 16, and then its spelling.
    uint32_t length, key_length
    # Leading values that are all the same byte are only counted. The rest are in the log.
    uint32_t repeats, logged, logged_size
    uint32_t spelling_and_repeated  # the spelling's length << 8 | the repeated byte
    uint32_t prefix                 # big-endian, so that it reads as the position's start

cdef struct Staged:
    uint32_t start, length, key_length, value_size, hash
    bint spelled

@cython.final
cdef class Table:
    cdef Buffer stage, cells, log, slots
    cdef Staged[BATCH] staged
    cdef list spellings
    cdef size_t staged_count, budget, mask
    cdef readonly size_t positions, records, key_bytes, value_bytes
    cdef bint descending
    cdef size_t begin_value(self, size_t start, size_t key_length) except 0
    cdef int end_record(self) except -1
    cdef int spell(self, key) except -1
    cdef int flush(self) except -1
    cdef Cell* add_cell(self, Staged* record, uint64_t* slot, size_t place) except NULL
    cdef int grow_slots(self) except -1

cdef inline uint8_t* key_bytes_of(Cell* cell) noexcept:
    return <uint8_t*>(cell + 1)

cdef inline size_t padded(size_t length) noexcept:
    return 16 if length < 16 else length

cdef inline size_t cell_size(Cell* cell) noexcept:
    return (sizeof(Cell) + padded(cell.length) + (cell.spelling_and_repeated >> 8) + 3) & ~<size_t>3
