"""Merges the rows of a key by their order values.

A chunk's position is that of its first row, so the chunks of different runs overlap:

    run 1   [1 4 6][7 9 . .
    run 2     [2 3 8]  [10 . .
    rounds  |1 2 3 4 6|7 8 9|          each ends before the first chunk that it has not read

A round reads some chunks, sorts their rows with those left from the round before, and gives the
rows that no later chunk can precede. Those make new chunks, which do not overlap.
"""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from unskew.shuffle.buffer cimport Buffer, Bytes, put_bytes
from unskew.shuffle.stream cimport Bound, Entry, Stream, bound_of, compare_to
from unskew.shuffle.tables.builders cimport Builder, extend, store
from unskew.shuffle.tables.chunk_writer cimport ChunkWriter
from unskew.shuffle.tables.chunks cimport add_table
from unskew.shuffle.tables.columns cimport Column
from unskew.shuffle.tables.order_values cimport order_builder, put_order_value, sort_rows

cdef enum:
    ROUND_SIZE = 1 << 18


@cython.final
cdef class Pending:
    """Rows that have been read. A tie is a row's origin and then its ordinal, in one number."""

    cdef Builder values, order
    cdef Buffer ties

    def __init__(self, list layouts, bint is_one_word):
        self.values, self.order, self.ties = Builder(layouts), order_builder(is_one_word), Buffer()

    cdef size_t size(self) noexcept:
        return self.values.size() + self.order.size() + self.ties.size

    cdef int add(self, Entry* entry, Bytes at, const uint32_t* origins) except -1:
        """`at` is where the chunk's key columns end."""
        cdef size_t count = entry.count, row
        at = add_table(self.order, add_table(self.values, at, count, 0, count), count, 0, count)
        cdef uint64_t* ties = <uint64_t*>extend(self.ties, 8 * count)
        if at == entry.values + entry.size:
            for row in range(count):
                ties[row] = (entry.origin << 32) + entry.ordinal + row
            return 0
        memcpy(ties, at, 8 * count)
        if origins != NULL:
            for row in range(count):
                ties[row] = <uint64_t>origins[ties[row] >> 32] << 32 | <uint32_t>ties[row]
        return 0

    cdef int refill(self, Pending source, uint32_t* rows, size_t count) except -1:
        self.values.clear()
        self.order.clear()
        self.ties.size = 0
        if count:
            self.values.add_rows(source.values.view(), rows, count)
            self.order.add_rows(source.order.view(), rows, count)
            source.put_ties(self.ties, rows, count)
        return 0

    cdef int put_ties(self, Buffer out, uint32_t* rows, size_t count) except -1:
        for index in range(count):
            store(extend(out, 8), (<uint64_t*>self.ties.data)[rows[index]])
        return 0


@cython.final
cdef class OrderedMerge(Stream):
    """Gives the rows of `source` from `low` up to `high`. The source may have others too.

    With `keeps_ties`, each chunk ends with its rows' ties, so that it can be merged again.
    """

    cdef Stream source
    cdef tuple cuts
    cdef Bound low, high
    cdef bint keeps_ties, has_begun, has_entry
    cdef Builder keys
    cdef Pending pending, spare
    cdef ChunkWriter writer
    cdef Column* order
    cdef Buffer sorted_rows, scratch, probed
    cdef uint32_t* rows
    cdef Entry probe
    # In `rows`: the current chunk's start and stop, the round's end, and the high bound.
    cdef size_t start, stop, ready, total
    cdef size_t longest

    def __init__(
        self, Stream source, low, high, list key_layouts, list value_layouts, bint is_one_word,
        bint keeps_ties,
    ):
        self.source, self.prefix_size, self.has_ranges = source, source.prefix_size, True
        self.cuts, self.low, self.high = (low, high), bound_of(low), bound_of(high)
        self.keeps_ties, self.keys = keeps_ties, Builder(key_layouts)
        self.pending = Pending(value_layouts, is_one_word)
        self.spare = Pending(value_layouts, is_one_word)
        self.writer = ChunkWriter(Builder(value_layouts), order_builder(is_one_word))
        self.sorted_rows, self.scratch, self.probed = Buffer(), Buffer(), Buffer()

    cdef int advance(self) except -1:
        cdef Entry* entry = &self.entry
        cdef Buffer out = self.writer.out
        while self.stop == self.ready:
            if not self.begin_round():
                return 0
        self.writer.write(entry, self.stop, min(self.ready - self.stop, self.longest), <size_t>-1)
        self.start, self.stop = self.stop, self.stop + entry.count
        self.set_tie(entry, self.start)
        if self.keeps_ties:
            self.pending.put_ties(out, self.rows + self.start, entry.count)
            entry.size += 8 * entry.count
            entry.values = out.data + out.size - entry.size
            entry.position = entry.values - entry.length
        return 1

    cdef Entry* last_before(self, Bound* stop) except NULL:
        cdef size_t end = self.rows_before(stop, self.start, self.stop)
        cdef Entry* last = self.row_at(end - 1)
        last.count = end - self.start
        return last

    cdef int begin_round(self) except -1:
        cdef Entry* entry = &self.source.entry
        if not self.has_begun:
            self.has_begun, self.has_entry = True, self.source.advance()
        self.spare.refill(self.pending, self.rows + self.ready, self.total - self.ready)
        self.pending, self.spare = self.spare, self.pending
        self.stop = self.ready = self.total = 0
        if not self.pending.ties.size:
            if not self.has_entry:
                return 0
            self.writer.begin_key(entry)
            self.longest = 1
        # Reading as much as was left keeps the sorting linear.
        cdef size_t enough = 2 * self.pending.size() + ROUND_SIZE
        while self.key_goes_on() and self.pending.size() < enough:
            self.read_chunk()
        self.sort()
        return 1

    cdef bint key_goes_on(self) noexcept:
        cdef Entry* entry = &self.source.entry
        return (
            self.has_entry and entry.key_length == self.writer.key.size
            and not memcmp(entry.position, self.writer.key.data, entry.key_length)
        )

    cdef int read_chunk(self) except -1:
        cdef Entry* entry = &self.source.entry
        cdef Bytes end = add_table(self.keys, entry.values, 1, 0, 0)
        if not self.writer.key_columns.size:
            put_bytes(self.writer.key_columns, entry.values, end - entry.values)
        self.pending.add(entry, end, self.source.origins)
        self.longest = max(self.longest, entry.count)  # so that claims are as fine as the runs are
        self.has_entry = self.source.advance()
        return 0

    cdef int sort(self) except -1:
        cdef size_t count = self.pending.values.length, row
        cdef Entry* entry = &self.source.entry
        cdef Bound unread = Bound(entry.position, entry.length, entry.origin, entry.ordinal)
        self.sorted_rows.size = 0
        self.rows = <uint32_t*>extend(self.sorted_rows, 4 * count)
        self.order = self.pending.order.view()
        for row in range(count):
            self.rows[row] = row
        sort_rows(self.order, <uint64_t*>self.pending.ties.data, self.rows, count, self.scratch)
        if self.low.position != NULL:
            self.stop = self.rows_before(&self.low, 0, count)
        self.ready = self.total = self.rows_before(&self.high, self.stop, count)
        if self.key_goes_on():
            self.ready = self.rows_before(&unread, self.stop, self.total)
        return self.writer.open(self.pending.values, self.pending.order, self.rows, self.ready)

    cdef Py_ssize_t rows_before(self, Bound* bound, size_t start, size_t stop) except -1:
        """The first of these rows that is not before the bound, or `stop`."""
        cdef size_t middle
        if bound.position == NULL or start == stop or compare_to(self.row_at(stop - 1), bound) < 0:
            return stop
        middle = start  # most bounds are of other keys
        while start < stop:
            if compare_to(self.row_at(middle), bound) < 0:
                start = middle + 1
            else:
                stop = middle
            middle = (start + stop) // 2
        return start

    cdef Entry* row_at(self, size_t index) except NULL:
        """Only its position and its tie, until the next call."""
        self.probed.size = 0
        put_bytes(self.probed, self.writer.key.data, self.writer.key.size)
        put_order_value(self.probed, self.order, self.rows[index])
        self.probe.position, self.probe.length = self.probed.data, self.probed.size
        self.probe.key_length = self.writer.key.size
        self.set_tie(&self.probe, index)
        return &self.probe

    cdef inline void set_tie(self, Entry* entry, size_t index) noexcept:
        cdef uint64_t tie = (<uint64_t*>self.pending.ties.data)[self.rows[index]]
        entry.origin, entry.ordinal = tie >> 32, <uint32_t>tie
