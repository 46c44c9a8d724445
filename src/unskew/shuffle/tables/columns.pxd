cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from unskew.shuffle.buffer cimport Buffer, Bytes, load
from unskew.shuffle.keys cimport rank_of

cpdef enum Kind:
    NULLS
    BITS
    # These have `width` bytes for each value.
    SIGNED
    UNSIGNED
    REAL
    SCALED  # a decimal or a time, as a signed count of its unit
    OPAQUE
    # These have offsets of `width` bytes.
    TEXT
    BINARY
    ENCODED  # keys that are encoded already
    LIST
    # These have only children: `width` values of one, or one value of each.
    SIZED_LIST
    STRUCT

cdef struct Column:
    Kind kind
    bint descending
    size_t width, offset
    size_t extent  # the slots that it takes with its descendants, which follow it
    Bytes validity, offsets, data

@cython.final
cdef class Columns:
    cdef Buffer memory
    cdef object owner
    cdef Column* root  # a struct of them all
    cdef Column* first
    cdef Column* end
    cdef readonly size_t length

cdef size_t size_of(Column* column, size_t start, size_t stop) noexcept

cdef inline bint is_word(Kind kind, size_t width) noexcept:
    return SIGNED <= kind <= SCALED and width <= 8

cdef inline bint bit_at(Bytes bits, size_t index) noexcept:
    return bits[index >> 3] >> (index & 7) & 1

cdef inline bint is_null(Column* column, size_t index) noexcept:
    return column.kind == NULLS or (column.validity != NULL and not bit_at(column.validity, index))

cdef inline size_t offset_at(Column* column, size_t index) noexcept:
    if column.width == 4:
        return (<int32_t*>column.offsets)[index]
    return load(column.offsets + 8 * index)

cdef inline uint64_t word_at(Column* column, size_t index) noexcept:
    """A value of 1, 2, 4 or 8 bytes, padded with zeros."""
    if column.width == 8:
        return load(column.data + 8 * index)
    if column.width == 4:
        return (<uint32_t*>column.data)[index]
    return (<unsigned short*>column.data)[index] if column.width == 2 else column.data[index]

cdef inline int64_t signed_at(Column* column, size_t index) noexcept:
    cdef int unused = 64 - 8 * column.width
    return <int64_t>(word_at(column, index) << unused) >> unused

cdef inline double real_at(Column* column, size_t index) noexcept:
    return (<double*>column.data)[index] if column.width == 8 else (<float*>column.data)[index]

cdef inline uint64_t rank_at(Column* column, size_t index) noexcept:
    """A word as an unsigned number, in the order of the column."""
    cdef uint64_t flip = -<uint64_t>column.descending
    if column.kind == REAL:
        return rank_of(real_at(column, index)) ^ flip
    if column.kind == UNSIGNED:
        return word_at(column, index) ^ flip
    return signed_at(column, index) ^ <uint64_t>1 << 63 ^ flip
