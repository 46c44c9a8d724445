cimport cython
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy, memset

from unskew.shuffle.buffer cimport Buffer, Bytes, room
from unskew.shuffle.tables.columns cimport Column, Kind, bit_at

@cython.final
cdef class Builder:
    cdef Kind kind
    cdef size_t width, extent, nulls
    cdef size_t row_size  # without the text and the items of lists, if it `varies`
    cdef bint varies, has_lists
    cdef Buffer validity, offsets, data, viewed
    cdef list children
    cdef readonly size_t length
    cdef size_t size(self) noexcept
    cdef size_t last_offset(self) noexcept
    cdef Column* view(self) except NULL
    cdef void describe(self, Column* column) noexcept
    cdef int add_nulls(self, size_t count) except -1
    cdef int add_range(self, Column* source, size_t start, size_t stop) except -1
    cdef int add_valid(self, Column* source, size_t start, size_t stop) except -1
    cdef int add_rows(self, Column* source, const uint32_t* rows, size_t count) except -1
    cdef int repeat_last(self, size_t times) except -1
    cdef void clear(self) noexcept

cdef inline int put_bits(Buffer bits, size_t index, size_t count, bint bit) except -1:
    """`count` equal bits, after the first `index`."""
    cdef size_t first = index >> 3, size = (index + count + 7) >> 3
    cdef uint8_t low = (1 << (index & 7)) - 1, filling = 255 if bit else 0
    room(bits, count // 8 + 2)
    bits.data[first] = bits.data[first] & low | filling & ~low
    if size > first + 1:
        memset(bits.data + first + 1, filling, size - first - 1)
    bits.size = size
    return 0

cdef inline int count_rows(Builder builder, size_t count, bint are_valid) except -1:
    """Ends rows whose values have been added. There is no validity until the first null."""
    if builder.nulls or (count and not are_valid):
        if not builder.nulls:
            put_bits(builder.validity, 0, builder.length, True)
        put_bits(builder.validity, builder.length, count, are_valid)
        builder.nulls += 0 if are_valid else count
    builder.length += count
    return 0

cdef inline Py_ssize_t copy_bits(
    Buffer bits, size_t index, Bytes source, size_t start, const uint32_t* rows, size_t count
) except -1:
    """Adds bits after the first `index`, and returns how many of them are set.

    They are the source's from `start` on, or with `rows` those at these distances from it.
    """
    put_bits(bits, index, count, False)
    cdef uint8_t* data = bits.data
    cdef size_t number, bit, ones = 0
    for number in range(count):
        bit = bit_at(source, start + (rows[number] if rows else number))
        data[(index + number) >> 3] |= bit << ((index + number) & 7)
        ones += bit
    return ones

cdef inline int count_rows_as(
    Builder builder, Bytes validity, size_t start, const uint32_t* rows, size_t count
) except -1:
    """As `count_rows`, for rows that are picked from `validity` as in `copy_bits`."""
    cdef size_t valid
    if validity == NULL:
        return count_rows(builder, count, True)
    while count and not builder.nulls:
        count_rows(builder, 1, bit_at(validity, start + (rows[0] if rows else 0)))
        count -= 1
        if rows:
            rows += 1
        else:
            start += 1
    if count:
        valid = copy_bits(builder.validity, builder.length, validity, start, rows, count)
        builder.nulls += count - valid
        builder.length += count
    return 0

cdef inline uint8_t* extend(Buffer buffer, size_t size) except NULL:
    """Where the bytes that it has added begin."""
    cdef uint8_t* at = room(buffer, size)
    buffer.size += size
    return at

cdef inline void store(uint8_t* at, size_t word) noexcept:
    """A narrower word too, since the next one overwrites the rest."""
    memcpy(at, &word, 8)
