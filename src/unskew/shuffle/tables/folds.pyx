"""Finds a table's groups, and folds its columns by the numbers of their rows' groups."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from unskew.shuffle.buffer cimport Buffer, Bytes, load
from unskew.shuffle.stream cimport compare
from unskew.shuffle.tables.columns cimport (
    BITS, OPAQUE, REAL, SCALED, SIGNED, UNSIGNED, Column, Columns, bit_at, is_null, is_word,
    offset_at, rank_at, real_at, signed_at, word_at,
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


def least_words(
    Columns keys, const int64_t[::1] groups, uint64_t[::1] ranks, int64_t[::1] least, size_t start
):
    """The same for one column of numbers, a chunk at a time, whose first row is number `start`.

    `ranks` start as all ones, and `least` as -1. That stays for a group of only nulls.
    """
    cdef Column key = keys.first[0]
    cdef uint64_t rank, flip = -<uint64_t>key.descending ^ <uint64_t>1 << 63
    cdef bint is_plain = key.kind != REAL and key.kind != UNSIGNED and key.width == 8
    cdef size_t row, group
    for row in range(keys.length):
        if key.validity == NULL or bit_at(key.validity, key.offset + row):
            if is_plain:
                rank = load(key.data + 8 * (key.offset + row)) ^ flip
            else:
                rank = rank_at(&key, key.offset + row)
            group = groups[row]
            if rank < ranks[group] or (~rank == 0 and least[group] < 0):
                ranks[group], least[group] = rank, start + row


def add_reals(Columns values, const int64_t[::1] groups, double[::1] sums):
    cdef Column* column = values.first
    cdef size_t row
    for row in range(values.length):
        if not is_null(column, column.offset + row):
            sums[groups[row]] += real_at(column, column.offset + row)


cdef inline void add_unit(uint64_t* words, bint is_negative) noexcept:
    """Adds 1 or -1 to a number of three words, which sums of one word each cannot overflow."""
    cdef uint64_t unit = -<uint64_t>is_negative | 1
    for limb in range(3):
        words[limb] += unit
        if words[limb] != -<uint64_t>is_negative:
            break


def add_exactly(Columns values, const int64_t[::1] groups, uint64_t[:, ::1] sums):
    """Into signed sums of four words. Returns whether one overflowed."""
    cdef Column* column = values.first
    cdef size_t row, index, limb, words = max(<size_t>1, column.width // 8)
    cdef uint64_t word, sign, carry, before = 0, overflow = 0
    cdef uint64_t* total
    cdef Bytes data = column.data + 8 * column.offset
    cdef bint is_plain = SIGNED <= column.kind <= SCALED and column.kind != UNSIGNED
    if is_plain and column.width == 8 and column.validity == NULL:
        for row in range(values.length):
            total, word = &sums[groups[row], 0], load(data + 8 * row)
            total[0] += word
            # The upper words change only if the carry does not cancel the sign.
            if (total[0] < word) != (<int64_t>word < 0):
                add_unit(total + 1, <int64_t>word < 0)
        return False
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
