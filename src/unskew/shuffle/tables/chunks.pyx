"""Chunks: the values of a table's entry, which are some rows of one key, column by column.

    | key columns, one row | the other columns | with `order_by`, the order values |

A column is 0 if all its rows are null. Otherwise it is:

    1 + n, plus 16 if it has nulls, and then their bitmap
    bools                         a bitmap
    numbers of up to 8 bytes      the n low bytes of each; the others are zero
    text and lists                where each ends, in n bytes; then the text, or the items' column
    the rest                      their bytes, or their children's columns
"""

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memset

from unskew.shuffle.buffer cimport leading_zeros, load, put_byte, put_bytes
from unskew.shuffle.keys cimport hash_bytes, scramble
from unskew.shuffle.tables.builders cimport copy_bits, count_rows, count_rows_as, extend, store
from unskew.shuffle.tables.columns cimport (
    BITS, LIST, NULLS, OPAQUE, SIZED_LIST, TEXT, Columns, bit_at, is_null, is_word, offset_at,
    word_at,
)

cdef enum:
    HAS_NULLS = 16


cdef inline size_t bytes_for(uint64_t word) noexcept:
    return 8 - (leading_zeros(word) >> 3) if word else 0


cdef inline uint64_t word_before(Bytes end, size_t size) noexcept:
    """Loaded from its end, since a block has no room after it but has a header before."""
    return load(end - 8) >> (64 - 8 * size) if size else 0


cdef int put_bitmap(Buffer out, Bytes bits, size_t start, size_t count) except -1:
    cdef uint8_t* at = extend(out, (count + 7) // 8)
    cdef size_t index
    memset(at, 0, (count + 7) // 8)
    for index in range(count):
        at[index >> 3] |= bit_at(bits, start + index) << (index & 7)
    return 0


cdef int put_column(Buffer out, Column* place, size_t start, size_t stop) except -1:
    cdef Column column = place[0]  # a copy stays in registers
    cdef size_t count = stop - start, valid = count, size = 0, index, first = 0
    cdef uint64_t used_bits = 0
    cdef uint8_t* at
    if column.kind == NULLS:
        valid = 0
    elif column.validity != NULL:
        valid = 0
        for index in range(start, stop):
            valid += bit_at(column.validity, index)
    if not valid:
        return put_byte(out, 0)
    if is_word(column.kind, column.width):
        for index in range(start, stop):
            used_bits |= word_at(&column, index)
    elif TEXT <= column.kind <= LIST:
        first = offset_at(&column, start)
        used_bits = offset_at(&column, stop) - first
    size = bytes_for(used_bits)
    put_byte(out, 1 + size + (HAS_NULLS if valid < count else 0))
    if valid < count:
        put_bitmap(out, column.validity, start, count)
    if column.kind == BITS:
        return put_bitmap(out, column.data, start, count)
    if column.kind <= OPAQUE:
        if size == column.width or not is_word(column.kind, column.width):
            return put_bytes(out, column.data + start * column.width, count * column.width)
        at = extend(out, count * size)
        for index in range(count):
            store(at + index * size, word_at(&column, start + index))
        return 0
    if column.kind == SIZED_LIST:
        return put_table(out, place, start * column.width, stop * column.width)
    if column.kind > LIST:
        return put_table(out, place, start, stop)
    at = extend(out, count * size)
    for index in range(count):
        store(at + index * size, offset_at(&column, start + index + 1) - first)
    if column.kind == LIST:
        return put_table(out, place, first, first + used_bits)
    return put_bytes(out, column.data + first, used_bits)


cdef inline int put_word(Buffer out, uint64_t word) except -1:
    """A column of one number. Where keys are distinct, most columns are such."""
    cdef size_t size = bytes_for(word)
    cdef uint8_t* at = extend(out, 1 + size)
    at[0] = 1 + size
    store(at + 1, word)
    return 0


cdef int put_table(Buffer out, Column* table, size_t start, size_t stop) except -1:
    """The children of a builder's view."""
    cdef Column* column = table + 1
    while column < table + table.extent:
        if stop - start == 1 and is_word(column.kind, column.width) and not is_null(column, start):
            put_word(out, word_at(column, start))
        else:
            put_column(out, column, start, stop)
        column += column.extent
    return 0


cdef Bytes add_column(Builder into, Bytes at, size_t count, size_t start, size_t stop) except NULL:
    cdef size_t header = at[0], size = (header - 1) & (HAS_NULLS - 1), width = into.width
    cdef size_t rows = stop - start, length = into.length, index, first, shift
    cdef uint8_t* out
    at += 1
    if not header:
        into.add_nulls(rows)
        return at
    if header & HAS_NULLS:
        count_rows_as(into, at, start, NULL, rows)
        at += (count + 7) // 8
    else:
        count_rows(into, rows, True)
    if into.kind == BITS:
        copy_bits(into.data, length, at, start, NULL, rows)
        return at + (count + 7) // 8
    if into.kind <= OPAQUE:
        if size == width or not is_word(into.kind, width):
            put_bytes(into.data, at + start * width, rows * width)
            return at + count * width
        out = extend(into.data, rows * width)
        for index in range(rows):
            store(out + index * width, word_before(at + (start + index + 1) * size, size))
        return at + count * size
    if into.kind == SIZED_LIST:
        return add_children(into, at, count * width, start * width, stop * width)
    if into.kind > LIST:
        return add_children(into, at, count, start, stop)
    first = word_before(at + start * size, size) if start else 0
    out, shift = extend(into.offsets, rows * width), into.last_offset() - first
    for index in range(rows):
        store(out + index * width, word_before(at + (start + index + 1) * size, size) + shift)
    stop = word_before(at + stop * size, size) if stop else 0
    at += count * size
    count = word_before(at, size)
    if into.kind == LIST:
        return add_children(into, at, count, first, stop)
    put_bytes(into.data, at + first, stop - first)
    return at + count


cdef inline Bytes add_word(Builder into, Bytes at) except NULL:
    """Takes what `put_word` wrote."""
    cdef size_t size = at[0] - 1
    store(extend(into.data, into.width), word_before(at + 1 + size, size))
    count_rows(into, 1, True)
    return at + 1 + size


cdef inline Bytes add_children(
    Builder parent, Bytes at, size_t count, size_t start, size_t stop
) except NULL:
    cdef bint is_one_row = count == 1 and stop - start == 1
    cdef Builder child
    for item in parent.children:
        child = <Builder>item
        if is_one_row and at[0] and is_word(child.kind, child.width):
            at = add_word(child, at)
        else:
            at = add_column(child, at, count, start, stop)
    return at


cdef Bytes add_table(Builder table, Bytes at, size_t count, size_t start, size_t stop) except NULL:
    """Adds some of the `count` rows that `put_table` wrote, and returns where those end."""
    table.length += stop - start
    return add_children(table, at, count, start, stop)


@cython.final
cdef class Rows:
    """Builds a table from chunks."""

    def __init__(self, Builder keys, Builder values):
        self.keys, self.values = keys, values

    cdef int add(self, Bytes chunk, size_t count, size_t start, size_t stop) except -1:
        add_table(self.values, add_table(self.keys, chunk, 1, 0, 1), count, start, stop)
        return self.keys.repeat_last(stop - start - 1) if stop - start > 1 else 0

    cdef int repeat(self, Bytes chunk, size_t count, size_t row, size_t times) except -1:
        """Adds a row again, which was the last to be added."""
        if not self.values.has_lists:
            self.keys.repeat_last(times)
            return self.values.repeat_last(times)
        for _ in range(times):
            self.add(chunk, count, row, row + 1)
        return 0

    cdef int add_nulls(self, size_t count) except -1:
        for column in self.keys.children + self.values.children:
            (<Builder>column).add_nulls(count)
        self.keys.length += count
        self.values.length += count
        return 0

    cpdef size_t size(self) noexcept:
        return self.keys.size() + self.values.size()

    def __len__(self):
        return self.values.length


def hash_rows(Columns source, Builder copy, uint64_t[::1] hashes):
    """Equal rows get equal hashes. `copy` is an empty builder of the same table."""
    cdef Buffer out = Buffer()
    cdef size_t row
    copy.add_range(source.root, 0, source.length)
    cdef Column* table = copy.view()
    for row in range(source.length):
        out.size = 0
        put_table(out, table, row, row + 1)
        hashes[row] = scramble(hash_bytes(out.data, out.size), out.size)
    copy.clear()
