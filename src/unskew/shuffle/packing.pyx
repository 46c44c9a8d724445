"""Packs entries into a run's blocks, through a combiner if there is one.

An entry is five varints (the lengths of its position, its key and its spelling, its count and
the size of its values) and then its position, spelling and values. The spelling's length is doubled.
If it is odd, two more varints precede the position: the origin and the ordinal, which are otherwise 0.
"""

cimport cython
from libc.stdint cimport uint8_t

from unskew.shuffle.buffer cimport LONGEST_VARINT, Buffer, Bytes, put_bytes, room, store_varint
from unskew.shuffle.stream cimport Entry, Groups, Stream
from unskew.shuffle.values cimport put_value, skip_value, take_value

from unskew.errors import RecordError
from unskew.shuffle import cost
from unskew.shuffle.keys import encode
from unskew.shuffle.sort_buffer import as_pair

cdef size_t ENTRY_COST = cost.ENTRY_COST, BYTES_PER_COST = cost.BYTES_PER_COST


cpdef object value_under(key, pair, str function):
    """The value of a pair that `function` yielded, which may not change its key."""
    if type(pair) is not tuple or len(<tuple>pair) != 2:
        pair = as_pair(pair, function)
    if (<tuple>pair)[0] is not key and encode((<tuple>pair)[0]) != encode(key):
        raise RecordError(
            f"{function} was given the key {key!r:.80} but yielded the key {pair[0]!r:.80}; "
            "it must keep its key"
        )
    return (<tuple>pair)[1]


def values_under(key, pairs, str function, size_t most_bytes):
    """Copies of the pairs' values, and whether they stopped short at `most_bytes`."""
    cdef Buffer out = Buffer()
    for pair in pairs:
        put_value(out, value_under(key, pair, function), None, 0)
        if out.size >= most_bytes:
            break
    cdef Bytes at = out.data
    values = []
    while at < out.data + out.size:
        values.append(take_value(&at))
    return values, out.size >= most_bytes


@cython.final
cdef class Packer:
    """Calls `emit(block, first position, its key's length, its tie, records, entries)` per block.

    A block ends at `block_size` bytes or at a stride of cost, so that the index has about
    `resolution` rows however small the run. A heavy position gets blocks of its own, which
    makes its totals in the index exact. The first block is short by `phase` of a stride, so that
    runs with the same keys offer different cut points.
    """

    def __init__(self, emit, size_t block_size, size_t expected_cost, size_t resolution, phase):
        self.emit, self.block_size, self.resolution = emit, block_size, resolution
        self.block, self.combined = Buffer(), Buffer()
        self.stride = expected_cost // resolution + 1
        self.head_start, self.heavy_from = int(self.stride * phase), -1

    def divide_heavy(self, size_t records, size_t blocks):
        """Gives a position with this many records that many blocks, however little it costs here."""
        self.heavy_from, self.heavy_blocks = records, blocks

    cdef int put(self, Entry* entry, Bytes values, size_t count, size_t size) except -1:
        cdef Buffer block = self.block
        if not self.entries:
            self.first, self.key_length = entry.position[:entry.length], entry.key_length
            self.tie = entry.origin, entry.ordinal
        cdef bint has_tie = entry.origin or entry.ordinal
        cdef uint8_t* at = room(block, 7 * LONGEST_VARINT)
        at = store_varint(store_varint(at, entry.length), entry.key_length)
        at = store_varint(at, entry.spelling_length << 1 | has_tie)
        at = store_varint(store_varint(at, count), size)
        if has_tie:
            at = store_varint(store_varint(at, entry.origin), entry.ordinal)
        block.size = at - block.data
        put_bytes(block, entry.position, entry.length)
        if entry.spelling_length:
            put_bytes(block, entry.spelling, entry.spelling_length)
        put_bytes(block, values, size)
        entry.ordinal += count
        self.records += count
        self.entries += 1
        return 0

    cdef inline size_t cost(self) noexcept:
        return self.records + ENTRY_COST * self.entries + self.block.size // BYTES_PER_COST

    cdef size_t most_records(self, size_t records) noexcept:
        """In one entry, of a position that has this many."""
        if records >= self.heavy_from:
            return min(self.stride, records // self.heavy_blocks + 1)
        return self.stride

    cdef size_t most_bytes(self, size_t position_length) noexcept:
        """Of one entry's values. A long key would otherwise outweigh those it is repeated for."""
        return max(position_length, min(self.block_size, self.stride * BYTES_PER_COST))

    cdef int add(self, Entry* entry) except -1:
        cdef size_t entry_cost = entry.count + entry.size // BYTES_PER_COST
        if entry.count < self.heavy_from and entry.size < self.block_size and entry_cost < self.stride:
            # Ending before the entry makes large ones start blocks, which are cut points.
            if self.cost() + self.head_start + entry_cost > self.stride:
                self.end_block()
            self.put(entry, entry.values, entry.count, entry.size)
            return self.end_block() if self.block.size >= self.block_size else 0
        cdef Bytes start = entry.values, at = start
        cdef size_t left = entry.count, most = self.most_records(left), count, size_limit
        self.end_block()
        while left:
            if self.keeps_entries:
                count = left
                self.put(entry, start, count, entry.size)
            elif entry.size == 1:
                count = min(left, most)
                self.put(entry, start, count, 1)
            else:
                size_limit, count = self.most_bytes(entry.length), 0
                while count < min(left, most) and <size_t>(at - start) < size_limit:
                    at, count = skip_value(at), count + 1
                self.put(entry, start, count, at - start)
                start = at
            left -= count
            self.end_block()
        return 0

    cpdef int end_block(self) except -1:
        if self.entries:
            # A combiner may yield far more than was expected.
            self.total_cost += self.cost()
            self.stride = max(self.stride, self.total_cost // self.resolution)
            block = self.block.data[:self.block.size]
            self.emit(block, self.first, self.key_length, self.tie, self.records, self.entries)
            self.block.size = self.records = self.entries = self.head_start = 0
        return 0

    cdef int add_combined(self, Groups groups, size_t count) except -1:
        cdef Entry entry = groups.head
        entry.position, entry.spelling = groups.last.data, groups.spelling.data
        entry.values, entry.count, entry.size = self.combined.data, count, self.combined.size
        entry.ordinal, self.combined.size = self.combined_records, 0
        return self.add(&entry) if count else 0

    def copy(self, Stream stream, most_records=None, bint keeps_entries=False):
        """It goes through the entries that it leaves out too, since a stream may count them.

        With `keeps_entries` it divides none, so a cut before any entry is one in the source too.
        """
        self.keeps_entries = keeps_entries
        cdef size_t records = 0, most = <size_t>-1 if most_records is None else most_records
        while stream.advance():
            if records < most:
                records += stream.entry.count
                self.add(&stream.entry)

    def copy_apart(self, Stream stream, frozenset positions):
        """As `copy` with `keeps_entries`. Each entry at one of the positions is a block by itself."""
        self.keeps_entries = True
        cdef bint is_apart
        while stream.advance():
            is_apart = stream.entry.position[:stream.entry.length] in positions
            if is_apart:
                self.end_block()
            self.add(&stream.entry)
            if is_apart:
                self.end_block()

    def fold(self, Groups groups, op):
        while groups.next_group():
            put_value(self.combined, groups.fold(op), None, 0)
            self.add_combined(groups, 1)

    def combine(self, Groups groups, combine):
        cdef size_t count
        while groups.next_group():
            key, count, self.combined_records = groups.key(), 0, 0
            for pair in combine(key, groups.values()):
                put_value(self.combined, value_under(key, pair, "combine"), None, 0)
                count += 1
                if self.combined.size >= self.block_size:
                    self.add_combined(groups, count)
                    self.combined_records += count
                    count = 0
            self.add_combined(groups, count)
