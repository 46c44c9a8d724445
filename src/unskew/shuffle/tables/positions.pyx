"""The positions of a table's rows: each key column in turn, encoded as in `keys`.

A decimal or a time is a NUMBER tag and its count of units, big-endian with the sign bit flipped.
A descending column is inverted after its tag, so a null stays last.
"""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from unskew.shuffle.buffer cimport Bytes, put_byte, put_bytes, room
from unskew.shuffle.keys cimport (
    BYTES, NONE, NUMBER, STR, invert, put_integer, put_number, put_text, put_unsigned,
)
from unskew.shuffle.sort_buffer cimport BATCH, Cell, SortBuffer
from unskew.shuffle.tables.cells cimport (
    BITS, ENCODED, OPAQUE, REAL, RECENT_BITS, SCALED, SIGNED, TEXT, UNSIGNED, Column, Recent,
    bit_at, is_null, is_one_word, new_recents, offset_at, put_row, real_at, recent_for, signed_at,
    word_at,
)


cdef int put_rare(Buffer out, Column* column, size_t index) except -1:
    cdef Bytes value = column.data + index * column.width
    cdef uint8_t* at
    cdef size_t start, byte, size
    if column.kind == SCALED:
        at = room(out, 1 + column.width)
        for byte in range(column.width):
            at[column.width - byte] = value[byte]
        at[0], at[1] = NUMBER, at[1] ^ 128
        out.size += 1 + column.width
        return 0
    if column.kind == BITS:
        return put_number(out, bit_at(column.data, index), 0)
    if column.kind == UNSIGNED:
        return put_unsigned(out, word_at(column, index))
    if column.kind == OPAQUE:
        return put_text(out, BYTES, value, column.width)
    start = offset_at(column, index)
    value, size = column.data + start, offset_at(column, index + 1) - start
    if column.kind == ENCODED:
        return put_bytes(out, value, size)
    return put_text(out, STR if column.kind == TEXT else BYTES, value, size)


cdef int put_columns(Buffer out, Columns columns, size_t row) except -1:
    """Returns whether any is null. No columns count as one null."""
    cdef Column* column = columns.first
    cdef size_t index, start
    cdef bint has_null = False
    if column == columns.end:
        put_byte(out, NONE)
    while column < columns.end:
        index, start = column.offset + row, out.size
        if is_null(column, index):
            put_byte(out, NONE)
            has_null = True
        else:
            if column.kind == SIGNED:
                put_integer(out, signed_at(column, index))
            elif column.kind == REAL:
                put_number(out, real_at(column, index), 0)
            else:
                put_rare(out, column, index)
            if column.descending:
                invert(out, start + 1)
        column += 1
    return has_null


@cython.final
cdef class RowAdder:
    """Adds rows, whose keys keep their types, to one sort buffer.

    A `side` of a join gives null keys `salts` of its own, so that they spread and match nothing.
    """

    cdef SortBuffer buffer
    cdef size_t side, salts
    # These change only when nothing is staged, so no row overtakes another of its key.
    cdef Buffer recents
    cdef uint64_t[BATCH] words
    cdef bint[BATCH] has_word

    def __init__(self, SortBuffer buffer, size_t side, size_t salts):
        self.buffer, self.side, self.salts = buffer, side, salts

    def add(self, Columns keys, Columns order, Columns rows, size_t row):
        """From `row` on. Returns the next row if the buffer is full."""
        cdef SortBuffer buffer = self.buffer
        cdef Column* key = keys.first
        cdef bint has_word = False, by_word = order is None and is_one_word(keys)
        cdef uint64_t word = 0
        cdef Recent* recent
        cdef size_t staged
        if by_word and self.recents is None and buffer.budget > 16 * sizeof(Recent) << RECENT_BITS:
            self.recents = new_recents()
        by_word &= self.recents is not None
        while row < keys.length:
            if by_word and (has_word := not is_null(key, key.offset + row)):
                word = word_at(key, key.offset + row)
                recent = recent_for(self.recents, word)
                if recent.word == word and recent.found:
                    log_row(buffer, recent.found, rows, row)
                    row += 1
                    if buffer.is_full():
                        return row
                    continue
            staged = buffer.staged_count
            self.words[staged], self.has_word[staged] = word, has_word
            self.stage_row(keys, order, rows, row)
            row += 1
            if buffer.end_record():
                return row
            for staged in range(0 if buffer.staged_count or not by_word else staged + 1):
                if self.has_word[staged]:
                    word = self.words[staged]
                    recent_for(self.recents, word)[0] = Recent(word, buffer.staged[staged].owner)
        return None

    cdef inline int stage_row(
        self, Columns keys, Columns order, Columns rows, size_t row
    ) except -1:
        cdef Buffer staging = self.buffer.staging
        cdef size_t start = staging.size, key_length
        cdef uint64_t salt
        if put_columns(staging, keys, row) and self.salts:
            salt = (self.buffer.records + self.buffer.staged_count) % self.salts
            salt, staging.size = NONE | self.side << 8 | salt << 16, start
            put_bytes(staging, &salt, 4)
        key_length = staging.size - start
        if order is not None:
            put_columns(staging, order, row)
        self.buffer.begin_value(start, key_length)
        return put_row(staging, rows, row)


cdef inline int log_row(SortBuffer buffer, uint32_t owner, Columns rows, size_t row) except -1:
    cdef Cell* cell = <Cell*>(buffer.cells.data + owner - 1)
    put_bytes(buffer.log, &owner, 4)
    cdef size_t start = buffer.log.size
    put_row(buffer.log, rows, row)
    cell.logged += 1
    cell.logged_size += buffer.log.size - start
    buffer.value_bytes += buffer.log.size - start
    buffer.records += 1
    return 0
