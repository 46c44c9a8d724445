"""The map side's buffer for a table: its columns as they came, and the number of each row's key.

Only the keys are sorted, by a sort buffer. A counting sort then brings each key's rows together.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t
from libc.string cimport memset

from unskew.shuffle.buffer cimport Buffer, room
from unskew.shuffle.packing cimport Packer
from unskew.shuffle.sort_buffer cimport SortBuffer
from unskew.shuffle.stream cimport Entry, Stream
from unskew.shuffle.tables.builders cimport Builder
from unskew.shuffle.tables.chunk_writer cimport ChunkWriter, Window
from unskew.shuffle.tables.chunks cimport put_table
from unskew.shuffle.tables.columns cimport Column, Columns, is_null, size_of
from unskew.shuffle.tables.numbering cimport KeyNumbers
from unskew.shuffle.tables.order_values cimport add_order_values, order_builder, sort_rows

from unskew.errors import RecordError

cdef enum:
    STEP = 4096
    SAMPLED_ROWS = 256
    # What numbering and sorting take, besides the bytes of the key or the row.
    KEY_OVERHEAD = 104
    ROW_OVERHEAD = 8
    ORDERED_ROW_OVERHEAD = 40


@cython.final
cdef class RowBatch:
    """`once` has the columns that a chunk holds once, and `values` the others.

    With `codes`, `keys` and `once` are a dictionary, none of whose values is over `longest` bytes.
    """

    cdef Columns keys, once, values, order, codes
    cdef size_t longest

    def __init__(
        self, Columns keys, Columns once, Columns values, Columns order, Columns codes=None,
        size_t longest=0,
    ):
        self.keys, self.once, self.values, self.order = keys, once, values, order
        self.codes, self.longest = codes, longest

    cdef size_t most_used(self, size_t start, size_t stop) noexcept:
        """A bound on what the rows add to a buffer. An encoding may double a value, and add 12."""
        cdef size_t columns = self.keys.root.extent, compared = (stop - start) * (self.longest + 8)
        cdef size_t stored = size_of(self.values.root, start, stop) + compared
        if self.codes is None:
            compared = size_of(self.keys.root, start, stop)
            stored += size_of(self.once.root, start, stop)
        if self.order is not None:
            compared += size_of(self.order.root, start, stop)
            columns += self.order.root.extent
        return 2 * stored + 4 * compared + (stop - start) * (2 * KEY_OVERHEAD + 24 * columns)


@cython.final
cdef class RowBuffer:
    """`is_one_word` describes the order, and is None without one, as it is with `firsts_only`."""

    cdef SortBuffer sorter
    cdef KeyNumbers numbering
    cdef list key_layouts, value_layouts
    cdef object is_one_word
    cdef bint firsts_only
    cdef Builder keys, values, order
    cdef Buffer numbers, counts
    cdef int64_t[STEP] found
    cdef uint32_t[STEP] kept, firsts

    def __init__(
        self, SortBuffer sorter, list key_layouts, list value_layouts, is_one_word,
        bint firsts_only, size_t side, size_t salts,
    ):
        self.sorter, self.numbering = sorter, KeyNumbers(sorter.bloom_filter, side, salts)
        self.key_layouts, self.value_layouts = key_layouts, value_layouts
        self.is_one_word, self.firsts_only = is_one_word, firsts_only
        self.keys, self.values = Builder(key_layouts), Builder(value_layouts)
        self.order = None if is_one_word is None else order_builder(is_one_word)
        self.numbers = Buffer()

    @property
    def is_ordered(self):
        return self.order is not None

    cdef size_t used(self) noexcept:
        cdef size_t rows = self.numbers.size // 4, keys = self.numbering.count
        cdef size_t size = 2 * self.numbering.keys.size + KEY_OVERHEAD * keys + ROW_OVERHEAD * rows
        # A window over rows of very different sizes may copy most of them.
        size += (self.keys.size() << self.keys.varies) + (self.values.size() << self.values.varies)
        if self.order is not None:
            size += (self.order.size() << self.order.varies) + ORDERED_ROW_OVERHEAD * rows
        return size

    def add(self, RowBatch batch, size_t row):
        """From `row` on. Returns the next row if the buffer is full.

        It stops at the very row that fills it, so a replay spills there too, whatever its batches.
        """
        cdef size_t count, left, most
        while row < batch.values.length:
            count, left = min(<size_t>STEP, batch.values.length - row), self.sorter.budget - self.used()
            while count > 1 and (most := batch.most_used(row, row + count)) >= left:
                count = max(<size_t>1, min(count // 2, count * left // most))
            if count == 1 and (most := size_of(batch.values.root, row, row + 1)) > 1 << 30:
                raise RecordError(f"a row takes {most:,} bytes, past the limit of 1 GB; divide it")
            self.add_rows(batch, row, count)
            row += count
            if self.used() >= self.sorter.budget:
                return row
        return None

    cdef int add_rows(self, RowBatch batch, size_t start, size_t count) except -1:
        cdef size_t known = self.numbering.count, kept = 0, new = 0, index
        cdef uint32_t* numbers = <uint32_t*>room(self.numbers, 4 * count)
        cdef int64_t number
        if batch.codes is None:
            self.numbering.number_rows(batch.keys, start, start + count, self.found)
        else:
            self.numbering.number_codes(batch.keys, batch.codes, start, start + count, self.found)
        for index in range(count):
            number = self.found[index]
            numbers[kept], self.kept[kept] = number, start + index
            kept += number >= 0
            if number == <int64_t>(known + new):
                self.firsts[new], new = start + index, new + 1
        self.numbers.size += 4 * kept
        self.add_keys(batch, new)
        if self.firsts_only:
            self.values.add_rows(batch.values.root, self.firsts, new)
        elif kept == count:
            self.values.add_range(batch.values.root, start, start + count)
        else:
            self.values.add_rows(batch.values.root, self.kept, kept)
        return 0 if self.order is None else add_order_values(self.order, batch.order, self.kept, kept)

    cdef int add_keys(self, RowBatch batch, size_t count) except -1:
        cdef size_t index, row
        if batch.codes is None:
            return self.keys.add_rows(batch.once.root, self.firsts, count)
        cdef Column* codes = batch.codes.first
        for index in range(count):
            row = codes.offset + self.firsts[index]
            if is_null(codes, row):
                (<Builder>self.keys.children[0]).add_nulls(1)
                self.keys.length += 1
            else:
                row = (<int32_t*>codes.data)[row]
                self.keys.add_range(batch.once.root, row, row + 1)
        return 0

    def finish(self):
        """Gives the sort buffer each key, with its number of rows."""
        cdef size_t keys = self.numbering.count, rows = self.numbers.size // 4, index
        cdef uint32_t* numbers = <uint32_t*>self.numbers.data
        cdef size_t* ends = <size_t*>self.numbering.ends.data
        self.numbering.slots, self.counts = None, Buffer(4 * keys)
        cdef uint32_t* counts = <uint32_t*>memset(self.counts.data, 0, 4 * keys)
        for index in range(rows):
            counts[numbers[index]] += 1
        for index in range(keys):
            self.sorter.add_counted(
                self.numbering.keys.data + ends[index], ends[index + 1] - ends[index], counts[index]
            )
        self.numbering = None
        self.sorter.value_bytes = stored_size(self.keys) + stored_size(self.values)
        if self.order is not None:
            self.sorter.value_bytes += stored_size(self.order)

    def pack(self, Stream sorted_keys, Packer packer, most_records):
        """Takes the sorted buffer that was made of the sort buffer."""
        cdef Buffer arrivals = sorted_keys.arrivals()
        cdef Buffer rows = arrivals
        if self.values.length > self.keys.length:
            rows = self.sorted_rows(<uint32_t*>arrivals.data)
        cdef Window keys = Window(Builder(self.key_layouts))
        cdef ChunkWriter writer = ChunkWriter(
            Builder(self.value_layouts),
            None if self.order is None else order_builder(self.is_one_word),
        )
        cdef size_t most = <size_t>-1 if most_records is None else most_records
        cdef size_t number = 0, first = 0, count, at
        keys.open(self.keys, <uint32_t*>arrivals.data, self.keys.length)
        writer.open(self.values, self.order, <uint32_t*>rows.data, self.values.length)
        packer.keeps_entries = True
        while sorted_keys.advance():
            count = 1 if self.firsts_only else sorted_keys.entry.count
            if first < most:
                at = keys.reach(number, 1)
                writer.begin_key(&sorted_keys.entry)
                put_table(writer.key_columns, keys.columns, at, at + 1)
                pack_key(writer, packer, first, count)
            number, first = number + 1, first + count

    cdef Buffer sorted_rows(self, uint32_t* arrivals):
        cdef size_t total = self.values.length, start = 0, count, index
        cdef Buffer sorted_rows = Buffer(4 * total), scratch = Buffer()
        cdef uint32_t* rows = <uint32_t*>sorted_rows.data
        cdef uint32_t* numbers = <uint32_t*>self.numbers.data
        cdef uint32_t* ends = <uint32_t*>self.counts.data
        for index in range(self.keys.length):
            count, ends[arrivals[index]] = ends[arrivals[index]], start
            start += count
        for index in range(total):
            rows[ends[numbers[index]]] = index
            ends[numbers[index]] += 1
        self.numbers, start = None, 0
        if self.order is None:
            return sorted_rows
        cdef Column* order = self.order.view()
        for index in range(self.keys.length):
            if (count := ends[arrivals[index]] - start) > 1:
                sort_rows(order, NULL, rows + start, count, scratch)
            start += count
        return sorted_rows


cdef int pack_key(ChunkWriter writer, Packer packer, size_t first, size_t count) except -1:
    """A key of several chunks gets blocks of its own, which makes its totals in the index exact."""
    cdef size_t most = packer.most_records(count), most_bytes = packer.most_bytes(writer.key.size)
    cdef size_t done = 0
    cdef bint is_heavy = count >= packer.heavy_from
    cdef Entry entry
    while done < count:
        writer.write(&entry, first + done, min(most, count - done), most_bytes)
        entry.origin, entry.ordinal = 0, done
        if not done and (is_heavy or entry.count < count):
            packer.end_block()
        packer.add(&entry)
        done += entry.count
        if is_heavy or (done == count and entry.count < count):
            packer.end_block()
    return 0


cdef size_t stored_size(Builder table) except? 0:
    """An estimate from its first rows, since numbers are narrowed."""
    cdef size_t rows = min(table.length, <size_t>SAMPLED_ROWS)
    cdef Buffer out = Buffer()
    if table.varies or not rows:
        return table.size()
    put_table(out, table.view(), 0, rows)
    return out.size * table.length // rows
