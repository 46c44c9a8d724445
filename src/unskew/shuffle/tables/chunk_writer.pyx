"""Cuts a table's rows into chunks, in a given order of the rows."""

cimport cython

from unskew.shuffle.buffer cimport put_bytes
from unskew.shuffle.tables.chunks cimport put_table
from unskew.shuffle.tables.columns cimport size_of
from unskew.shuffle.tables.order_values cimport put_order_value

cdef enum:
    WINDOW_SIZE = 1 << 19
    # A reader repeats the key's columns for each row of a chunk.
    MOST_REPEATED_BYTES = 1 << 18
    # A merge holds an ordered chunk of each run, several times over.
    MOST_ORDERED_BYTES = 1 << 14


@cython.final
cdef class Window:
    """Gathers many rows at a time, so that their cache misses overlap however short a chunk is."""

    def __init__(self, Builder gathered):
        self.gathered = gathered

    cdef int open(self, Builder source, uint32_t* rows, size_t total) except -1:
        self.source, self.rows, self.total = source.view(), rows, total
        self.step = 4 + WINDOW_SIZE // (8 + source.size() // max(<size_t>1, source.length))
        self.start = self.stop = 0
        return 0

    cdef Py_ssize_t reach(self, size_t first, size_t count) except -1:
        """Returns where `columns` has the first of these rows, which are at most a `step`."""
        if first + count > self.stop:
            self.start, self.stop = first, min(self.total, first + self.step)
            self.gathered.clear()
            self.gathered.add_rows(self.source, self.rows + first, self.stop - first)
            self.columns = self.gathered.view()
        return first - self.start


@cython.final
cdef class ChunkWriter:
    """It takes empty builders of the tables that it will be given. `order` may be None."""

    def __init__(self, Builder values, Builder order):
        self.values, self.order = Window(values), None if order is None else Window(order)
        self.key, self.key_columns, self.out = Buffer(), Buffer(), Buffer()

    cdef int open(self, Builder values, Builder order, uint32_t* rows, size_t total) except -1:
        self.values.open(values, rows, total)
        self.most_rows = self.values.step // 4  # or much would be gathered twice
        if order is not None:
            self.order.open(order, rows, total)
            self.most_rows = min(self.most_rows, self.order.step // 4)
        return 0

    cdef int begin_key(self, Entry* entry) except -1:
        """The caller then fills `key_columns`."""
        self.key.size = self.key_columns.size = 0
        return put_bytes(self.key, entry.position, entry.key_length)

    cdef int write(self, Entry* entry, size_t first, size_t count, size_t most_bytes) except -1:
        """Points the entry at a chunk of up to `count` rows. It leaves the entry's tie alone."""
        cdef Buffer out = self.out
        cdef size_t order_start = 0, size
        if count > 1:
            count = min(count, self.most_rows, 1 + MOST_REPEATED_BYTES // (1 + self.key_columns.size))
        cdef size_t start = self.values.reach(first, count)
        if self.order is not None:
            order_start = self.order.reach(first, count)
            most_bytes = min(most_bytes, <size_t>MOST_ORDERED_BYTES)
        while count > 1:
            size = size_of(self.values.columns, start, start + count)
            if self.order is not None:
                size += size_of(self.order.columns, order_start, order_start + count)
            if size <= most_bytes:
                break
            count = max(<size_t>1, count * most_bytes // size)
        out.size = 8  # room for `word_before`
        put_bytes(out, self.key.data, self.key.size)
        if self.order is not None:
            put_order_value(out, self.order.columns, order_start)
        entry.key_length, entry.length, entry.spelling_length = self.key.size, out.size - 8, 0
        put_bytes(out, self.key_columns.data, self.key_columns.size)
        put_table(out, self.values.columns, start, start + count)
        if self.order is not None:
            put_table(out, self.order.columns, order_start, order_start + count)
        entry.position, entry.values = out.data + 8, out.data + 8 + entry.length
        entry.count, entry.size = count, out.size - 8 - entry.length
        return 0
