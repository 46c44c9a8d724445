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
    cdef size_t start, place
    if column.kind == SCALED:
        at = room(out, 1 + column.width)
        for place in range(column.width):
            at[column.width - place] = value[place]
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
    value, place = column.data + start, offset_at(column, index + 1) - start
    if column.kind == ENCODED:
        return put_bytes(out, value, place)
    return put_text(out, STR if column.kind == TEXT else BYTES, value, place)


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
    """Adds rows, whose keys keep their types, to one table.

    A `side` of a join gives null keys `salts` of its own, so that they spread and match nothing.
    """

    cdef SortBuffer table
    cdef size_t side, salts
    # These change only when nothing is staged, so no row overtakes another of its key.
    cdef Buffer recents
    cdef uint64_t[BATCH] words
    cdef bint[BATCH] has_word

    def __init__(self, SortBuffer table, size_t side, size_t salts):
        self.table, self.side, self.salts = table, side, salts

    def add(self, Columns keys, Columns order, Columns rows, size_t row):
        """From `row` on. Returns the next row if the table is full."""
        cdef SortBuffer table = self.table
        cdef Column* key = keys.first
        cdef bint has_word = False, by_word = order is None and is_one_word(keys)
        cdef uint64_t word = 0
        cdef Recent* recent
        cdef size_t staged
        if by_word and self.recents is None and table.budget > 16 * sizeof(Recent) << RECENT_BITS:
            self.recents = new_recents()
        by_word &= self.recents is not None
        while row < keys.length:
            if by_word and (has_word := not is_null(key, key.offset + row)):
                word = word_at(key, key.offset + row)
                recent = recent_for(self.recents, word)
                if recent.word == word and recent.found:
                    log_row(table, recent.found, rows, row)
                    row += 1
                    if table.is_full():
                        return row
                    continue
            staged = table.staged_count
            self.words[staged], self.has_word[staged] = word, has_word
            self.stage(keys, order, rows, row)
            row += 1
            if table.end_record():
                return row
            for staged in range(0 if table.staged_count or not by_word else staged + 1):
                if self.has_word[staged]:
                    word = self.words[staged]
                    recent_for(self.recents, word)[0] = Recent(word, table.staged[staged].owner)
        return None

    cdef inline int stage(self, Columns keys, Columns order, Columns rows, size_t row) except -1:
        cdef Buffer stage = self.table.stage
        cdef size_t start = stage.size, key_length
        cdef uint64_t salt
        if put_columns(stage, keys, row) and self.salts:
            salt = (self.table.records + self.table.staged_count) % self.salts
            salt, stage.size = NONE | self.side << 8 | salt << 16, start
            put_bytes(stage, &salt, 4)
        key_length = stage.size - start
        if order is not None:
            put_columns(stage, order, row)
        self.table.begin_value(start, key_length)
        return put_row(stage, rows, row)


cdef inline int log_row(SortBuffer table, uint32_t owner, Columns rows, size_t row) except -1:
    cdef Cell* cell = <Cell*>(table.cells.data + owner - 1)
    put_bytes(table.log, &owner, 4)
    cdef size_t start = table.log.size
    put_row(table.log, rows, row)
    cell.logged += 1
    cell.logged_size += table.log.size - start
    table.value_bytes += table.log.size - start
    table.records += 1
    return 0
