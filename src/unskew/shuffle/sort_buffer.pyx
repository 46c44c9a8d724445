"""The map side's buffer: a hash table of positions, and a log of their values.

    staging [key|value][key|value]...    a batch, so that its cache misses overlap
    slots   [hash, cell] [ ] [hash, cell] ...
    cells   [counts|key][counts|key]...  one for each position, in order of arrival
    log     [cell|value][cell|value]...  in order of arrival

Skewed data has few positions for its records, and only positions are ever sorted.
"""

cimport cython
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.string cimport memcmp, memset

from unskew.shuffle.buffer cimport Bytes, copy_bytes, load, prefetch, put_byte, put_bytes, room
from unskew.shuffle.keys cimport (
    ASCENDING, DESCENDING, GROUPING, STR, hash_bytes, put_key, rare_keys
)
from unskew.shuffle.values cimport put_value

from unskew.errors import RecordError

cdef extern from "Python.h":
    bint PyUnicode_CheckExact(PyObject*)
    bint PyUnicode_IS_COMPACT_ASCII(PyObject*)
    void* PyUnicode_DATA(PyObject*)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject*)


cpdef tuple as_pair(record, str source):
    if isinstance(record, (tuple, list)) and len(record) == 2:
        return tuple(record)
    raise RecordError(
        f"{source} needs (key, value) pairs, but got the {type(record).__name__} "
        f"{record!r:.80}"
    )


cdef inline int require_key_size(size_t length) except -1:
    if length > 4 << 20:
        raise RecordError(
            f"a key takes {length:,} bytes, past the limit of 4 MB; "
            "is a separator missing from the input?"
        )
    return 0


@cython.final
cdef class SortBuffer:
    """Each `add_` method stops when the buffer has used up its budget.

    With a `bloom_filter`, it drops the records of most positions that are not in that.
    """

    def __init__(self, size_t budget, bint descending=False, bytes bloom_filter=None):
        self.budget, self.descending, self.bloom_filter = budget, descending, bloom_filter
        # Pages cost nothing until they are touched, and reserving them spares copies.
        self.cells, self.log = Buffer(budget), Buffer(budget)
        self.staging = Buffer(STAGING_SIZE + 17 * BATCH)
        self.small_value, self.small_byte = 1, 1
        self.spellings = [None] * BATCH
        self.slots = Buffer(0)
        self.grow_slots()

    def add_pairs(self, batches, order_by, str operation):
        """Takes the pairs of each iterable in turn. If full, returns the rest of the last one."""
        cdef PyObject* key
        for batch in batches:
            pairs = iter(batch)
            for pair in pairs:
                if order_by is None and type(pair) is tuple and len(<tuple>pair) == 2:
                    key = PyTuple_GET_ITEM(pair, 0)
                    # A string's characters are aligned, so whole words of them can be read.
                    if (
                        PyTuple_GET_ITEM(pair, 1) == <PyObject*>self.small_value
                        and PyUnicode_CheckExact(key) and PyUnicode_IS_COMPACT_ASCII(key)
                        and stage_short(
                            self, STR, <Bytes>PyUnicode_DATA(key), PyUnicode_GET_LENGTH(key),
                            self.small_byte,
                        )
                    ):
                        if self.staged_count == BATCH and self.flush():
                            return pairs
                        continue
                if self.add_pair(pair, order_by, operation):
                    return pairs
        return None

    cdef int add_pair(self, pair, order_by, str operation) except -1:
        if type(pair) is not tuple or len(<tuple>pair) != 2:
            pair = as_pair(pair, operation)
        key, value = (<tuple>pair)[0], (<tuple>pair)[1]
        cdef size_t start = self.staging.size
        if put_key(self.staging, key, GROUPING):
            self.spell(key)
        cdef size_t key_length = self.staging.size - start
        if order_by is not None:
            put_key(self.staging, order_by(value), ASCENDING)
        self.begin_value(start, key_length)
        start = self.staging.size
        put_value(self.staging, value, None, 0)
        if self.staging.size == start + 1:
            self.small_value, self.small_byte = value, self.staging.data[start]
        return self.end_record()

    def add_sorted(self, records, key_function):
        """Returns whether the buffer is full."""
        cdef size_t start
        for record in records:
            key = record if key_function is None else key_function(record)
            start = self.staging.size
            if put_key(self.staging, key, DESCENDING if self.descending else ASCENDING):
                self.spell(key)
            self.begin_value(start, self.staging.size - start)
            put_value(self.staging, record, None, 0)
            if self.end_record():
                return True
        return False

    cdef int spell(self, key) except -1:
        self.staged[self.staged_count].spelled = True
        self.spellings[self.staged_count] = key
        return 0

    cdef size_t begin_value(self, size_t start, size_t key_length) except 0:
        """Ends the position that began at `start` of the staging area."""
        cdef Staged* record = &self.staged[self.staged_count]
        cdef size_t length = self.staging.size - start
        require_key_size(length)
        record.start, record.length, record.key_length = start, length, key_length
        memset(room(self.staging, 16), 0, 16)
        self.staging.size = start + padded(length)
        return length

    cdef int end_record(self) except -1:
        """Returns whether the buffer is full."""
        cdef Staged* record = &self.staged[self.staged_count]
        record.value_size = self.staging.size - record.start - padded(record.length)
        self.staged_count += 1
        return (self.staged_count == BATCH or self.staging.size >= STAGING_SIZE) and self.flush()

    cdef int flush(self) except -1:
        """Moves the staged records into the hash table. Returns whether the buffer is full."""
        cdef size_t count = self.staged_count, number, probe, logged
        cdef Staged* record
        cdef Cell* cell
        cdef Bytes key, value, known
        if count and 2 * (self.positions + count) > self.mask:
            self.grow_slots()
        cdef uint64_t* slots = <uint64_t*>self.slots.data
        cdef size_t mask = self.mask, filter_mask = len(self.bloom_filter or b".") * 8 - 1, bit
        cdef Bytes bloom_filter = NULL
        if self.bloom_filter is not None:
            bloom_filter = self.bloom_filter
        for number in range(count):
            record = &self.staged[number]
            record.hash = hash_bytes(self.staging.data + record.start, padded(record.length))
            prefetch(&slots[record.hash & mask])
        for number in range(count):
            record = &self.staged[number]
            probe = record.hash & mask
            probe = (probe + (slots[probe] >> 32 != record.hash)) & mask
            known = self.cells.data + <uint32_t>slots[probe]
            prefetch(known - 1)
            prefetch(known + sizeof(Cell) + 14)
        for number in range(count):
            record = &self.staged[number]
            bit = record.hash & filter_mask
            if bloom_filter and not bloom_filter[bit >> 3] >> (bit & 7) & 1:
                record.spelled, record.owner = False, 0
                self.records -= 1
                continue
            key = self.staging.data + record.start
            value = key + padded(record.length)
            probe = record.hash & mask
            while slots[probe]:
                if slots[probe] >> 32 == record.hash:
                    cell = <Cell*>(self.cells.data + <uint32_t>slots[probe] - 1)
                    known = key_bytes_of(cell)
                    if load(known) == load(key) and load(known + 8) == load(key + 8) and (
                        record.length <= 16
                        or cell.length == record.length and not memcmp(known, key, record.length)
                    ):
                        break
                probe = (probe + 1) & mask
            else:
                cell = self.add_cell(record, &slots[probe], number)
                cell.spelling_and_repeated |= value[0]
            record.spelled, record.owner = False, <uint32_t>slots[probe]
            self.value_bytes += record.value_size
            if (
                record.value_size == 1 and not cell.logged
                and value[0] == <uint8_t>cell.spelling_and_repeated
            ):
                cell.repeats += 1
            else:
                cell.logged += 1
                cell.logged_size += record.value_size
                put_bytes(self.log, &slots[probe], 4)
                if record.value_size == 1:
                    put_byte(self.log, value[0])
                else:
                    put_bytes(self.log, value, record.value_size)
        self.records += count
        self.staged_count = self.staging.size = 0
        return self.is_full()

    cdef bint is_full(self) noexcept:
        # Sorting takes 32 bytes for each position and a second copy of the values.
        return (
            self.cells.size + self.log.size + self.slots.capacity
            + 32 * self.positions + self.value_bytes
        ) >= self.budget

    cdef Cell* add_cell(self, Staged* record, uint64_t* slot, size_t number) except NULL:
        cdef size_t start = self.cells.size, spelling_start
        memset(room(self.cells, sizeof(Cell)), 0, sizeof(Cell))
        self.cells.size += sizeof(Cell)
        put_bytes(self.cells, self.staging.data + record.start, padded(record.length))
        spelling_start = self.cells.size
        if record.spelled:
            put_value(self.cells, rare_keys().plain(self.spellings[number]), None, 0)
            if self.cells.size - spelling_start >= 1 << 24:
                raise RecordError("a key's pickle is past the limit of 16 MB")
        room(self.cells, 4)
        cdef Cell* cell = <Cell*>(self.cells.data + start)
        cell.length, cell.key_length = record.length, record.key_length
        cell.spelling_and_repeated = (self.cells.size - spelling_start) << 8
        self.cells.size = start + cell_size(cell)
        slot[0] = <uint64_t>record.hash << 32 | (start + 1)  # an empty slot is zero
        self.positions += 1
        self.key_bytes += record.length
        return cell

    cdef int add_counted(self, Bytes key, size_t length, size_t count) except -1:
        """Adds a new key, whose values are kept elsewhere. No other kind of adding may follow."""
        require_key_size(length)
        cdef Cell* cell = <Cell*>room(self.cells, sizeof(Cell) + padded(length) + 4)
        memset(cell, 0, sizeof(Cell) + 16)
        copy_bytes(key_bytes_of(cell), key, length)
        cell.length = cell.key_length = length
        cell.repeats, cell.logged_size = count, self.positions
        self.cells.size += cell_size(cell)
        self.positions += 1
        self.records += count
        self.key_bytes += length
        return 0

    cdef int grow_slots(self) except -1:
        cdef size_t count = max(<size_t>(4 * BATCH), self.slots.capacity // 4), probe
        cdef Buffer grown = Buffer(8 * count)
        cdef uint64_t* old = <uint64_t*>self.slots.data
        cdef uint64_t* new = <uint64_t*>memset(grown.data, 0, 8 * count)
        for index in range(self.slots.capacity // 8):
            if old[index]:
                probe = (old[index] >> 32) & (count - 1)
                while new[probe]:
                    probe = (probe + 1) & (count - 1)
                new[probe] = old[index]
        self.slots, self.mask = grown, count - 1
        return 0

    def finish(self):
        self.flush()

    def hashes(self):
        """Those of its positions, for `bloom_filter_of`."""
        cdef Buffer found = Buffer(4 * self.positions)
        cdef Cell* cell = <Cell*>self.cells.data
        cdef uint32_t number
        for _ in range(self.positions):
            number = hash_bytes(key_bytes_of(cell), cell.length)
            put_bytes(found, &number, 4)
            cell = <Cell*>(<uint8_t*>cell + cell_size(cell))
        return found.data[:found.size]


def bloom_filter_of(bytes hashes):
    """A bit for each hash, among so many that at most one other position in sixteen passes."""
    cdef size_t count = len(hashes) // 4, size = 1 << (<object>(2 * count)).bit_length(), bit
    cdef Buffer bloom_filter = Buffer(size)
    memset(bloom_filter.data, 0, size)
    for index in range(count):
        bit = (<uint32_t*><char*>hashes)[index] & (8 * size - 1)
        bloom_filter.data[bit >> 3] |= 1 << (bit & 7)
    return bloom_filter.data[:size]
