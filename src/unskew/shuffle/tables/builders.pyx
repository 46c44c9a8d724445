"""Columns that grow, in Arrow's layout.

What lies under a null is always zero, empty or null, so equal rows give equal bytes.
"""

cimport cython
from libc.stdint cimport uint64_t

from unskew.shuffle.buffer cimport Bytes, copy_bytes, load, prefetch, put_bytes
from unskew.shuffle.tables.columns cimport (
    BINARY, BITS, LIST, NULLS, OPAQUE, SIGNED, SIZED_LIST, STRUCT, TEXT, bit_at, is_null, is_word,
    offset_at, word_at,
)

cdef enum:
    LOOK_AHEAD = 16


@cython.final
cdef class Builder:
    """Of the column whose layout is at `index`. A table is a struct."""

    def __init__(self, list layouts, size_t index=0):
        self.kind, self.width, self.extent, _ = layouts[index]
        self.validity, self.offsets, self.data = Buffer(0), Buffer(0), Buffer(0)
        self.children, self.varies = [], TEXT <= self.kind <= LIST
        self.row_size = 0 if self.kind == SIZED_LIST else self.width + (self.kind <= BITS)
        cdef Builder child
        cdef size_t below = index + 1
        while below < index + self.extent:
            self.children.append(child := Builder(layouts, below))
            below += child.extent
            self.varies |= child.varies
            self.has_lists |= child.has_lists or self.kind != STRUCT
            if self.kind != LIST:
                self.row_size += child.row_size * (1 if self.kind == STRUCT else self.width)
        store(room(self.offsets, 8), 0)
        self.clear()

    cdef void clear(self) noexcept:
        self.length = self.nulls = self.validity.size = self.data.size = 0
        self.offsets.size = self.width if TEXT <= self.kind <= LIST else 0
        for child in self.children:
            (<Builder>child).clear()

    cdef size_t size(self) noexcept:
        """As `size_of` counts."""
        if not self.varies:
            return self.length * self.row_size
        cdef size_t size = self.data.size + (self.length * self.width if self.kind <= LIST else 0)
        for child in self.children:
            size += (<Builder>child).size()
        return size

    cdef size_t last_offset(self) noexcept:
        return (<Builder>self.children[0]).length if self.kind == LIST else self.data.size

    cdef Column* view(self) except NULL:
        """It is valid until the builder changes."""
        if self.viewed is None:
            self.viewed = Buffer(self.extent * sizeof(Column))
        self.describe(<Column*>self.viewed.data)
        return <Column*>self.viewed.data

    cdef void describe(self, Column* column) noexcept:
        cdef Bytes validity = self.validity.data if self.nulls else NULL
        column[0] = Column(
            self.kind, False, self.width, 0, self.extent, validity, self.offsets.data, self.data.data
        )
        column += 1
        for child in self.children:
            (<Builder>child).describe(column)
            column += column.extent

    cdef int add_nulls(self, size_t count) except -1:
        cdef uint8_t* at
        cdef size_t index, end
        if self.kind == BITS:
            put_bits(self.data, self.length, count, False)
        elif self.kind <= OPAQUE:
            memset(extend(self.data, count * self.width), 0, count * self.width)
        elif self.kind <= LIST:
            at, end = extend(self.offsets, count * self.width), self.last_offset()
            for index in range(count):
                store(at + index * self.width, end)
        else:
            for child in self.children:
                (<Builder>child).add_nulls(count if self.kind == STRUCT else count * self.width)
        return count_rows(self, count, False)

    cdef int add_range(self, Column* source, size_t start, size_t stop) except -1:
        cdef size_t end
        cdef bint are_valid
        if self.kind == NULLS:
            return self.add_nulls(stop - start)
        start, stop = start + source.offset, stop + source.offset
        if source.validity != NULL and is_word(self.kind, self.width):
            copy_words(extend(self.data, (stop - start) * self.width), source[0], start, stop)
            return count_rows_as(self, source.validity, start, NULL, stop - start)
        while start < stop:
            end, are_valid = stop, not is_null(source, start)
            if source.validity != NULL:
                end = start + 1
                while end < stop and bit_at(source.validity, end) == are_valid:
                    end += 1
            self.add_valid(source, start, end) if are_valid else self.add_nulls(end - start)
            start = end
        return 0

    cdef int add_valid(self, Column* source, size_t start, size_t stop) except -1:
        """The bounds include the source's offset."""
        cdef size_t count = stop - start, width = self.width, index, shift
        cdef Column* below = source + 1
        cdef uint8_t* at
        if self.kind == BITS:
            copy_bits(self.data, self.length, source.data, start, NULL, count)
        elif self.kind <= OPAQUE:
            put_bytes(self.data, source.data + start * width, count * width)
        elif self.kind <= LIST:
            at = extend(self.offsets, count * width)
            shift = self.last_offset() - offset_at(source, start)
            for index in range(count):
                store(at + index * width, offset_at(source, start + index + 1) + shift)
            start, stop = offset_at(source, start), offset_at(source, stop)
            if self.kind != LIST:
                put_bytes(self.data, source.data + start, stop - start)
        elif self.kind == SIZED_LIST:
            start, stop = start * width, stop * width
        for child in self.children:
            (<Builder>child).add_range(below, start, stop)
            below += below.extent
        return count_rows(self, count, True)

    cdef int add_rows(self, Column* source, const uint32_t* rows, size_t count) except -1:
        cdef Column* below = source + 1
        cdef size_t index
        if self.kind == NULLS:
            return self.add_nulls(count)
        if is_word(self.kind, self.width):
            gather_words(extend(self.data, count * self.width), source[0], rows, count)
        elif SIGNED <= self.kind <= OPAQUE:
            gather_fixed(extend(self.data, count * self.width), source[0], rows, count)
        elif self.kind == BITS and source.validity == NULL:
            copy_bits(self.data, self.length, source.data, source.offset, rows, count)
        elif self.kind == TEXT or self.kind == BINARY:
            gather_text(self.offsets, self.data, source[0], rows, count)
        elif self.kind == STRUCT and source.validity == NULL and not source.offset:
            for child in self.children:
                (<Builder>child).add_rows(below, rows, count)
                below += below.extent
        else:
            for index in range(count):
                self.add_range(source, rows[index], rows[index] + 1)
            return 0
        return count_rows_as(self, source.validity, source.offset, rows, count)

    cdef int repeat_last(self, size_t times) except -1:
        """Not for a builder that `has_lists`."""
        cdef size_t last = self.length - 1, size = self.width, index, end = self.data.size
        cdef uint8_t* at
        if self.nulls and not bit_at(self.validity.data, last):
            return self.add_nulls(times)
        if self.kind == STRUCT:
            for child in self.children:
                (<Builder>child).repeat_last(times)
        elif self.kind == BITS:
            put_bits(self.data, self.length, times, bit_at(self.data.data, last))
        elif self.kind <= OPAQUE:
            repeat_end(self.data, size, times)
        else:
            size = end - offset_at(self.view(), last)
            at = extend(self.offsets, times * self.width)
            for index in range(times):
                store(at + index * self.width, end + (index + 1) * size)
            repeat_end(self.data, size, times)
        return count_rows(self, times, True)

    def finish(self):
        """Its length, nulls, buffers and children. It then starts afresh."""
        buffers = [self.validity.data[:self.validity.size] if self.nulls else None]
        if TEXT <= self.kind <= LIST:
            buffers.append(self.offsets.data[:self.offsets.size])
        if BITS <= self.kind < LIST:
            buffers.append(self.data.data[:self.data.size])
        built = self.length, self.nulls, buffers, [child.finish() for child in self.children]
        self.clear()
        return built


cdef int repeat_end(Buffer buffer, size_t size, size_t times) except -1:
    cdef uint8_t* start = extend(buffer, size * times) - size
    cdef size_t filled = size, total = size * (times + 1)
    while filled < total:
        copy_bytes(start + filled, start, min(filled, total - filled))
        filled *= 2
    return 0


cdef inline uint64_t word_or_zero(Column* column, size_t index) noexcept:
    """Without a branch on each null, which could not be predicted."""
    cdef uint64_t is_valid = column.validity == NULL or bit_at(column.validity, index)
    return word_at(column, index) & -is_valid


cdef void copy_words(uint8_t* at, Column source, size_t start, size_t stop) noexcept:
    cdef size_t index
    for index in range(stop - start):
        store(at + index * source.width, word_or_zero(&source, start + index))


cdef void gather_words(uint8_t* at, Column source, const uint32_t* rows, size_t count) noexcept:
    cdef size_t index, row
    if source.width == 8 and source.validity == NULL:  # so short a loop overlaps its own misses
        for index in range(count):
            store(at + 8 * index, load(source.data + 8 * (source.offset + rows[index])))
        return
    for index in range(count):
        row = source.offset + rows[min(index + 2 * LOOK_AHEAD, count - 1)]
        prefetch(source.data + row * source.width)
        row = source.offset + rows[index]
        store(at + index * source.width, word_or_zero(&source, row))


cdef void gather_fixed(uint8_t* at, Column source, const uint32_t* rows, size_t count) noexcept:
    cdef size_t index, row, width = source.width
    for index in range(count):
        row = source.offset + rows[index]
        if is_null(&source, row):
            memset(at + index * width, 0, width)
        else:
            copy_bytes(at + index * width, source.data + row * width, width)


cdef int gather_text(
    Buffer offsets, Buffer data, Column source, const uint32_t* rows, size_t count
) except -1:
    cdef uint8_t* at = extend(offsets, count * source.width)
    cdef size_t index, row, start
    for index in range(count):
        row = source.offset + rows[min(index + 2 * LOOK_AHEAD, count - 1)]
        prefetch(source.offsets + row * source.width)
        row = source.offset + rows[min(index + LOOK_AHEAD, count - 1)]
        prefetch(source.data + offset_at(&source, row))
        row = source.offset + rows[index]
        if not is_null(&source, row):
            start = offset_at(&source, row)
            put_bytes(data, source.data + start, offset_at(&source, row + 1) - start)
        store(at + index * source.width, data.size)
    return 0
