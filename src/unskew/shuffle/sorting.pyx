"""Turns a full sort buffer into a stream: sorts its positions and gathers each one's values."""

cimport cython
from libc.stdint cimport UINT64_MAX, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from unskew.shuffle.buffer cimport (
    Buffer, Bytes, copy_bytes, leading_zeros, load_first, prefetch, swap_bytes, touch,
)
from unskew.shuffle.keys cimport hash_bytes
from unskew.shuffle.stream cimport Entry, Stream, key_of
from unskew.shuffle.sort_buffer cimport Cell, SortBuffer, cell_size, key_bytes_of, padded
from unskew.shuffle.values cimport skip_value

from heapq import heappush, heappushpop

cdef enum:
    LOOK_AHEAD = 12
    FETCHED_AT_ONCE = 64
    HEAVY_KEYS = 32

cdef struct Item:
    uint64_t head  # the eight bytes of the position that are being compared
    Cell* cell


cdef inline uint64_t head_of(Cell* cell, Py_ssize_t depth) noexcept:
    """`depth` counts from the key's start, so the prefix lies below zero."""
    return swap_bytes(load_first(key_bytes_of(cell) + depth, <Py_ssize_t>cell.length - depth))


cdef inline bint precedes(Item* a, Item* b) noexcept:
    if a.head != b.head:
        return a.head < b.head
    return memcmp(key_bytes_of(a.cell), key_bytes_of(b.cell), min(a.cell.length, b.cell.length)) < 0


cdef void radix_sort(Item* items, Item* spare, size_t count, Py_ssize_t depth) noexcept:
    """Most significant bits first. Loops on the largest bucket, to keep the stack shallow."""
    cdef size_t[257] starts
    cdef size_t[256] filled
    cdef size_t index, bucket, largest, at
    cdef uint64_t differing
    cdef int shift
    cdef Item item
    while count > 24:
        differing = 0
        for index in range(count):
            differing |= items[index].head ^ items[0].head
        if not differing:
            depth += 8
            for index in range(count):
                items[index].head = head_of(items[index].cell, depth)
            continue
        shift = max(0, 56 - leading_zeros(differing))
        memset(filled, 0, sizeof(filled))
        for index in range(count):
            filled[<uint8_t>(items[index].head >> shift)] += 1
        starts[0] = largest = 0
        for bucket in range(256):
            starts[bucket + 1] = starts[bucket] + filled[bucket]
            largest = bucket if filled[bucket] > filled[largest] else largest
        memcpy(filled, starts, sizeof(filled))
        for index in range(count):
            bucket = <uint8_t>(items[index].head >> shift)
            spare[filled[bucket]] = items[index]
            filled[bucket] += 1
        memcpy(items, spare, count * sizeof(Item))
        for bucket in range(256):
            at = starts[bucket]
            if bucket != largest and starts[bucket + 1] - at > 1:
                radix_sort(items + at, spare, starts[bucket + 1] - at, depth)
        items, count = items + starts[largest], starts[largest + 1] - starts[largest]
    for index in range(1, count):
        item, at = items[index], index
        while at and precedes(&item, &items[at - 1]):
            items[at] = items[at - 1]
            at -= 1
        items[at] = item


@cython.final
cdef class SortedBuffer(Stream):
    """Consumes a sort buffer.

    `prefix` is None for no prefix, 0 for the key's hash, or a number of partitions to hash
    into. A `partition` overrides that: it gets the key, or its encoding if `by_encoding`, and
    returns a partition or None.
    """

    cdef SortBuffer buffer
    cdef Buffer items, values
    cdef size_t index, gathered, key_records
    cdef Entry key_entry
    cdef list heavy
    cdef size_t lightest_heavy
    # For `sample`: a heap of the keys with the lowest hashes, and the first entry of each key
    # that was ever among those or the heavy ones.
    cdef list lowest
    cdef size_t most_lowest
    cdef uint64_t highest_low
    cdef dict first_entries
    cdef readonly bint has_order_values

    def __init__(
        self, SortBuffer buffer, prefix, partition=None, bint by_encoding=False, decode=None
    ):
        buffer.flush()
        self.decode = decode
        self.buffer, self.descending, self.heavy = buffer, buffer.descending, []
        self.prefix_size = 0 if prefix is None else 4
        buffer.slots = None
        self.items = Buffer(2 * sizeof(Item) * buffer.positions)
        cdef Item* items = <Item*>self.items.data
        cdef Cell* cell = <Cell*>buffer.cells.data
        cdef size_t index
        cdef uint32_t number, modulus = prefix or 0
        for index in range(buffer.positions):
            if self.prefix_size:
                number = hash_bytes(key_bytes_of(cell), cell.key_length) >> 32
                number = number % modulus if modulus else number
                if partition is not None:
                    self.point_at(cell)
                    chosen = partition(
                        key_bytes_of(cell)[:cell.key_length] if by_encoding
                        else key_of(&self.entry, self)
                    )
                    if chosen is not None:
                        number = chosen
                cell.prefix = swap_bytes(number) >> 32
            items[index] = Item(head_of(cell, -<Py_ssize_t>self.prefix_size), cell)
            cell = <Cell*>(<uint8_t*>cell + cell_size(cell))
        radix_sort(items, items + buffer.positions, buffer.positions, -<Py_ssize_t>self.prefix_size)
        if buffer.log.size:
            self.gather()

    cdef int gather(self) except -1:
        """Copies the log into sorted order. `logged_size` becomes the end of a cell's values."""
        cdef Item* items = <Item*>self.items.data
        cdef uint8_t* cells = self.buffer.cells.data - 1
        cdef Bytes at = self.buffer.log.data, end = at + self.buffer.log.size, ahead = at, value_end
        cdef Cell* cell
        cdef size_t start = 0, size, lead = 0
        cdef size_t index
        cdef uint32_t owner
        self.values = Buffer(self.buffer.value_bytes)
        for index in range(self.buffer.positions):
            prefetch(items[min(index + LOOK_AHEAD, self.buffer.positions - 1)].cell)
            cell = items[index].cell
            if cell.logged:
                memset(self.values.data + start, <uint8_t>cell.spelling_and_repeated, cell.repeats)
                size, cell.logged_size = cell.logged_size, start + cell.repeats
                start += cell.repeats + size
        while at < end:
            while lead < LOOK_AHEAD and ahead < end:
                memcpy(&owner, ahead, 4)
                prefetch(&(<Cell*>(cells + owner)).logged_size)
                ahead, lead = skip_value(ahead + 4), lead + 1
            memcpy(&owner, at, 4)
            cell, value_end = <Cell*>(cells + owner), skip_value(at + 4)
            size = value_end - at - 4
            if size == 1:
                self.values.data[cell.logged_size] = at[4]
            else:
                copy_bytes(self.values.data + cell.logged_size, at + 4, size)
            cell.logged_size += size
            at, lead = value_end, lead - 1
        self.buffer.log = None
        return 0

    cdef inline void point_at(self, Cell* cell) noexcept:
        self.entry.position = key_bytes_of(cell) - self.prefix_size
        self.entry.length = cell.length + self.prefix_size
        self.entry.key_length = cell.key_length + self.prefix_size
        self.entry.spelling = key_bytes_of(cell) + padded(cell.length)
        self.entry.spelling_length = cell.spelling_and_repeated >> 8
        self.entry.ordinal = 0

    cdef int advance(self) except -1:
        cdef Item* items = <Item*>self.items.data
        if self.index == self.buffer.positions:
            return self.end_key()
        cdef size_t ahead
        if not self.index % FETCHED_AT_ONCE:
            for ahead in range(self.index, min(self.index + FETCHED_AT_ONCE, self.buffer.positions)):
                touch(items[ahead].cell)
                touch(key_bytes_of(items[ahead].cell) + 15)
        cdef Cell* cell = items[self.index].cell
        self.index += 1
        self.point_at(cell)
        self.entry.count = cell.repeats + cell.logged
        if cell.logged:
            self.entry.values = self.values.data + self.gathered
            self.entry.size, self.gathered = cell.logged_size - self.gathered, cell.logged_size
        else:
            self.entry.values, self.entry.size = <Bytes>&cell.spelling_and_repeated, 1
        if (
            cell.length == cell.key_length
            or self.entry.key_length != self.key_entry.key_length
            or memcmp(self.entry.position, self.key_entry.position, self.entry.key_length)
        ):
            self.end_key()
            self.key_entry = self.entry
        self.key_records += self.entry.count
        return 1

    cdef int end_key(self) except -1:
        if self.most_lowest and self.key_records:
            self.sample_key()
        if self.key_records > self.lightest_heavy:
            heavy = (
                self.key_records,
                self.key_entry.position[:self.key_entry.key_length],
                key_of(&self.key_entry, self),
            )
            (heappush if len(self.heavy) < HEAVY_KEYS else heappushpop)(self.heavy, heavy)
            if len(self.heavy) == HEAVY_KEYS:
                self.lightest_heavy = self.heavy[0][0]
        self.key_records = 0
        return 0

    cdef int sample_key(self) except -1:
        cdef Entry* entry = &self.key_entry
        cdef uint64_t number = hash_bytes(
            entry.position + self.prefix_size, entry.key_length - self.prefix_size
        )
        if number > self.highest_low and self.key_records <= self.lightest_heavy:
            return 0
        position = entry.position[:entry.key_length]
        self.first_entries[position] = (<char*>entry)[:sizeof(Entry)]
        self.has_order_values = entry.length > entry.key_length
        push = heappush if <size_t>len(self.lowest) < self.most_lowest else heappushpop
        push(self.lowest, (UINT64_MAX - number, position, self.key_records))
        if <size_t>len(self.lowest) == self.most_lowest:
            self.highest_low = UINT64_MAX - self.lowest[0][0]
        return 0

    def sample(self, size_t keys):
        """Before it is drained: asks it to note this many keys, those with the lowest hashes."""
        self.most_lowest, self.highest_low = keys, UINT64_MAX
        self.lowest, self.first_entries = [], {}

    def sampled_keys(self):
        """Once drained: the hash, position and records of each."""
        return [(UINT64_MAX - rank, position, records) for rank, position, records in self.lowest]

    def heads(self, size_t most_values, size_t most_bytes):
        """Once drained: a stream of the first values of the sampled and the heavy keys."""
        positions = sorted({position for _, position, _ in self.lowest + self.heavy})
        return Heads(self, [self.first_entries[at] for at in positions], most_values, most_bytes)

    def arrivals(self):
        """If its keys were added with their counts: their numbers, sorted, of 32 bits each."""
        cdef Item* items = <Item*>self.items.data
        cdef Buffer numbers = Buffer(4 * self.buffer.positions)
        cdef size_t index
        for index in range(self.buffer.positions):
            prefetch(items[min(index + LOOK_AHEAD, self.buffer.positions - 1)].cell)
            (<uint32_t*>numbers.data)[index] = items[index].cell.logged_size
        return numbers

    def heavy_from(self):
        """More records than all but the heaviest positions have."""
        cdef Cell* cell = <Cell*>self.buffer.cells.data
        cdef size_t lightest = 0
        counts = [0] * HEAVY_KEYS
        for _ in range(self.buffer.positions):
            if cell.repeats + cell.logged > lightest:
                heappushpop(counts, cell.repeats + cell.logged)
                lightest = counts[0]
            cell = <Cell*>(<uint8_t*>cell + cell_size(cell))
        return lightest + 1

    def heavy_keys(self):
        """Once drained: the records, position and key of the keys with the most records."""
        return self.heavy


@cython.final
cdef class Heads(Stream):
    """Some entries of a sorted buffer, each cut short."""

    cdef SortedBuffer source  # which owns the bytes that the entries point to
    cdef object entries
    cdef size_t most_values, most_bytes

    def __init__(self, SortedBuffer source, list entries, size_t most_values, size_t most_bytes):
        self.source, self.entries = source, iter(entries)
        self.most_values, self.most_bytes = most_values, most_bytes

    cdef int advance(self) except -1:
        cdef bytes stored = next(self.entries, None)
        if stored is None:
            return 0
        cdef Entry* entry = <Entry*>memcpy(&self.entry, <char*>stored, sizeof(Entry))
        cdef Bytes end = entry.values
        cdef size_t count = 0
        entry.count = min(entry.count, self.most_values)
        if entry.size > 1:
            while count < entry.count and <size_t>(end - entry.values) < self.most_bytes:
                end, count = skip_value(end), count + 1
            entry.count, entry.size = count, end - entry.values
        return 1
