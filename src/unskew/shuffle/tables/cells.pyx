"""Packs a table's rows as values of a run, and builds Arrow's buffers from them again.

A row is a bytes value that holds a cell for each column. A cell is 0 for a null, or else:

    a number of up to 8 bytes   1 + n, and its n low bytes; the others are zero
    text, a list                a varint of 1 + its length, and its bytes or its cells
    the rest                    1 (or 2 for true), and its bytes or its children's cells
"""

cimport cython
from cpython.list cimport PyList_GET_SIZE
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memcpy, memmove, memset

from unskew.shuffle.buffer cimport put_byte, put_bytes, put_varint, room, take_varint
from unskew.shuffle.values cimport BYTES_VALUE

from unskew.errors import RecordError

cdef extern from *:
    int leading_zeros "__builtin_clzll"(uint64_t) noexcept

cdef uint8_t[8] ZEROS


@cython.final
cdef class Columns:
    """A view of Arrow arrays, which `owner` keeps alive. Each layout has a `Column`'s fields."""

    def __init__(self, list layouts, size_t length, owner):
        self.memory, self.length, self.owner = Buffer(len(layouts) * sizeof(Column)), length, owner
        self.first = self.end = <Column*>self.memory.data
        self.are_words = len(layouts) * 9 < 128
        cdef size_t validity, offsets, data
        for kind, descending, width, offset, extent, validity, offsets, data in layouts:
            self.end[0] = Column(
                kind, descending, width, offset, extent, <Bytes>validity, <Bytes>offsets, <Bytes>data
            )
            self.are_words &= is_word(kind, width) and not validity
            self.end += 1


cdef Buffer new_recents():
    cdef Buffer recents = Buffer(sizeof(Recent) << RECENT_BITS)
    memset(recents.data, 0, recents.capacity)
    return recents


cdef inline uint8_t* put_word(uint8_t* at, uint64_t word) noexcept:
    cdef size_t size = 9 - (leading_zeros(word | 1) >> 3)
    at[0] = size
    memcpy(at + 1, &word, 8)
    return at + size


cdef int put_cell(Buffer out, Column* column, size_t row) except -1:
    cdef size_t index = column.offset + row, start, stop
    cdef Column* child = column + 1
    if is_null(column, index):
        return put_byte(out, 0)
    if is_word(column.kind, column.width):
        out.size = put_word(room(out, 9), word_at(column, index)) - out.data
        return 0
    if TEXT <= column.kind <= LIST:
        start, stop = offset_at(column, index), offset_at(column, index + 1)
        put_varint(out, 1 + stop - start)
        if column.kind != LIST:
            return put_bytes(out, column.data + start, stop - start)
    else:
        put_byte(out, 1 + (column.kind == BITS and bit_at(column.data, index)))
        start, stop = index * column.width, (index + 1) * column.width
    if column.kind == STRUCT:
        while child < column + column.extent:
            put_cell(out, child, row)
            child += child.extent
    elif column.kind >= LIST:
        for index in range(start, stop):
            put_cell(out, child, index)
    elif column.kind != BITS:
        put_bytes(out, column.data + start, column.width)
    return 0


cdef int put_row(Buffer out, Columns columns, size_t row) except -1:
    cdef Column* column = columns.first
    cdef size_t start = out.size + 2, size, longer = 0
    cdef Column* end = columns.end
    cdef uint8_t* first = room(out, 130)
    cdef uint8_t* at = first + 2
    first[0] = BYTES_VALUE
    if columns.are_words:
        while column < end:
            at = put_word(at, word_at(column, column.offset + row))
            column += 1
        first[1], out.size = at - first - 2, start + (at - first - 2)
        return 0
    out.size = start
    while column < end:
        put_cell(out, column, row)
        column += column.extent
    size = out.size - start
    if size < 128:
        out.data[start - 1] = size
        return 0
    if size > 1 << 30:
        raise RecordError(f"a row takes {size:,} bytes, past the limit of 1 GB; divide it")
    while size >> 7 * (longer + 1):
        longer += 1
    room(out, longer)
    memmove(out.data + start + longer, out.data + start, size)
    out.size = start - 1
    put_varint(out, size)
    out.size += size
    return 0


cdef inline int put_bit(Buffer bits, size_t index, bint bit) except -1:
    if not index & 7:
        put_byte(bits, 0)
    bits.data[index >> 3] |= bit << (index & 7)
    return 0


@cython.final
cdef class Builder:
    """Of one column. That of a struct also builds whole rows, and then `size` bounds their bytes."""

    def __init__(self, Kind kind, size_t width, list children, size_t row_width=0):
        self.kind, self.width, self.children, self.row_width = kind, width, children, row_width
        self.is_word = is_word(kind, width)
        self.validity, self.offsets, self.data = Buffer(), Buffer(), Buffer()
        memset(self.offsets.data, 0, 8)
        self.offsets.size = width

    cdef Bytes add_cell(self, Bytes at) except NULL:
        cdef size_t head = take_varint(&at), count = head - (head > 0)
        if self.nulls or not head:
            if not self.nulls:
                self.validity.size = 0
                memset(room(self.validity, self.length // 8 + 1), 255, self.length // 8 + 1)
                self.validity.size = (self.length + 7) // 8
                self.validity.data[self.length // 8] = (1 << (self.length & 7)) - 1
            put_bit(self.validity, self.length, head > 0)
            self.nulls += not head
        if head and self.is_word:
            return self.add_word(at - 1)
        self.length += 1
        if self.kind == BITS:
            put_bit(self.data, self.length - 1, count)
        elif SIGNED <= self.kind <= OPAQUE:
            if head:
                put_bytes(self.data, at, self.width)
                return at + self.width
            memset(room(self.data, self.width), 0, self.width)
            self.data.size += self.width
        elif self.kind == TEXT or self.kind == BINARY:
            put_bytes(self.data, at, count)
            put_bytes(self.offsets, &self.data.size, self.width)
            return at + count
        elif self.kind == LIST:
            for _ in range(count):
                at = (<Builder>self.children[0]).add_cell(at)
            put_bytes(self.offsets, &(<Builder>self.children[0]).length, self.width)
        elif self.kind != NULLS:
            for child in self.children * (self.width if self.kind == SIZED_LIST else 1):
                if head:
                    at = (<Builder>child).add_cell(at)
                else:
                    (<Builder>child).add_cell(ZEROS)
        return at

    cdef inline Bytes add_word(self, Bytes at) except NULL:
        # Loaded from its end, since a block has no room after it but has a header before.
        cdef size_t size = at[0]
        cdef uint64_t word = load(at + size - 8) >> 8 * (9 - size)
        cdef PyObject* data = <PyObject*>self.data  # borrowed: counting references would show here
        cdef size_t filled = (<Buffer>data).size
        if filled + 8 > (<Buffer>data).capacity:
            room(<Buffer>data, 8)
        (<Buffer>data).size = filled + self.width
        self.length += 1
        memcpy((<Buffer>data).data + filled, &word, 8)
        return at + size

    cdef Bytes add_row(self, Bytes at) except NULL:
        """Returns the end of the row."""
        cdef PyObject* child
        cdef PyObject** children = PySequence_Fast_ITEMS(self.children)
        cdef Py_ssize_t number
        at += 1
        self.size += take_varint(&at) + self.row_width
        self.length += 1
        for number in range(PyList_GET_SIZE(self.children)):
            child = children[number]
            if at[0] and (<Builder>child).is_word and not (<Builder>child).nulls:
                at = (<Builder>child).add_word(at)
            else:
                at = (<Builder>child).add_cell(at)
        return at

    cdef int add_nulls(self) except -1:
        self.size += self.row_width
        self.length += 1
        for child in self.children:
            (<Builder>child).add_cell(ZEROS)
        return 0

    def finish(self):
        """Its length, nulls, validity, offsets, data and children. It then starts afresh."""
        built = (
            self.length,
            self.nulls,
            self.validity.data[:self.validity.size] if self.nulls else None,
            self.offsets.data[:self.offsets.size] if TEXT <= self.kind <= LIST else None,
            self.data.data[:self.data.size],
            [child.finish() for child in self.children],
        )
        self.length = self.size = self.nulls = self.data.size = 0
        self.offsets.size = self.width
        return built
