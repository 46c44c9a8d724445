"""Finds a table's groups, and folds its columns by the numbers of their rows' groups."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memset

from unskew.shuffle.buffer cimport Buffer, load
from unskew.shuffle.stream cimport compare
from unskew.shuffle.tables.columns cimport (
    BITS, OPAQUE, UNSIGNED, Column, Columns, bit_at, is_null, is_one_word, is_word, offset_at,
    rank_at, real_at, signed_at, word_at,
)
from unskew.shuffle.tables.positions cimport put_columns


def mark_changes(Columns keys, uint8_t[::1] changes):
    """Sets the flag of each later row whose key differs from that of the row before."""
    cdef Column* column = keys.first
    cdef size_t row
    while column < keys.end:
        for row in range(1, keys.length):
            changes[row] |= differs(column, column.offset + row)
        column += 1


cdef inline bint differs(Column* column, size_t index) noexcept:
    cdef size_t start, middle, width = column.width
    if is_null(column, index) or is_null(column, index - 1):
        return is_null(column, index) != is_null(column, index - 1)
    if is_word(column.kind, width):
        return rank_at(column, index) != rank_at(column, index - 1)
    if column.kind == BITS:
        return bit_at(column.data, index) != bit_at(column.data, index - 1)
    if column.kind <= OPAQUE:
        start, middle = (index - 1) * width, index * width
    else:
        start, middle = offset_at(column, index - 1), offset_at(column, index)
        width = offset_at(column, index + 1) - middle
    return width != middle - start or compare(column.data + start, width, column.data + middle, width)


def first_rows(const int64_t[::1] groups, int64_t[::1] firsts):
    cdef Py_ssize_t row
    for row in range(len(groups) - 1, -1, -1):
        firsts[groups[row]] = row


def least_rows(Columns keys, const int64_t[::1] groups, int64_t[::1] least):
    """Each group's first row in the order of the keys. `least` starts as its first rows."""
    if is_one_word(keys):
        return least_words(keys, groups, least)
    cdef Buffer encoded = Buffer(), memory = Buffer(8 * (keys.length + 1))
    cdef size_t* ends = <size_t*>memory.data
    cdef size_t row, best
    ends[0] = 0
    for row in range(keys.length):
        put_columns(encoded, keys, row)
        ends[row + 1], best = encoded.size, least[groups[row]]
        if compare(
            encoded.data + ends[row], ends[row + 1] - ends[row],
            encoded.data + ends[best], ends[best + 1] - ends[best],
        ) < 0:
            least[groups[row]] = row


cdef least_words(Columns keys, const int64_t[::1] groups, int64_t[::1] least):
    cdef Column* key = keys.first
    cdef Buffer memory = Buffer(8 * len(least))
    cdef uint64_t* ranks = <uint64_t*>memset(memory.data, 255, memory.capacity)
    cdef uint64_t rank
    cdef size_t row, group
    for row in range(keys.length):
        if is_null(key, key.offset + row):
            continue
        rank, group = rank_at(key, key.offset + row), groups[row]
        if rank < ranks[group] or (~rank == 0 and is_null(key, key.offset + least[group])):
            ranks[group], least[group] = rank, row


def add_reals(Columns values, const int64_t[::1] groups, double[::1] sums):
    cdef Column* column = values.first
    cdef size_t row
    for row in range(values.length):
        if not is_null(column, column.offset + row):
            sums[groups[row]] += real_at(column, column.offset + row)


def add_exactly(Columns values, const int64_t[::1] groups, uint64_t[:, ::1] sums):
    """Into signed sums of four words. Returns whether one overflowed."""
    cdef Column* column = values.first
    cdef size_t row, index, limb, words = max(<size_t>1, column.width // 8)
    cdef uint64_t word, sign, carry, before = 0, overflow = 0
    cdef uint64_t* total
    for row in range(values.length):
        index, total, carry = column.offset + row, &sums[groups[row], 0], 0
        if is_null(column, index):
            continue
        for limb in range(4):
            if limb >= words:
                if carry == sign & 1:  # adding the sign's words would change nothing more
                    break
                word = sign
            elif words > 1:
                word = load(column.data + 8 * (index * words + limb))
            elif column.kind == BITS:
                word = bit_at(column.data, index)
            else:
                word = word_at(column, index) if column.kind == UNSIGNED else signed_at(column, index)
            sign = 0 if column.kind == UNSIGNED else <int64_t>word >> 63
            before = total[limb]
            total[limb] = before + word + carry
            carry = total[limb] < before or (carry and total[limb] == before)
        else:
            overflow |= ~(before ^ sign) & (before ^ total[3])
    return bool(overflow >> 63)
