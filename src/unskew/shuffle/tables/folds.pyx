"""Numbers a table's keys, and folds its columns by those numbers."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcmp, memset

from unskew.shuffle.buffer cimport Buffer, Bytes, load, prefetch, put_bytes, room
from unskew.shuffle.keys cimport hash_bytes, rank_of
from unskew.shuffle.stream cimport compare
from unskew.shuffle.tables.cells cimport (
    BITS, REAL, RECENT_BITS, UNSIGNED, Column, Columns, Recent,
    bit_at, is_null, is_one_word, new_recents, real_at, recent_for, signed_at, word_at,
)
from unskew.shuffle.tables.positions cimport put_columns

cdef enum:
    BATCH = 64


@cython.final
cdef class KeyNumbers:
    """Numbers keys from 0, as they first appear."""

    cdef Buffer slots, keys, ends, staging, recents
    cdef bint adds
    cdef size_t mask
    cdef readonly size_t count

    def __init__(self):
        self.slots, self.keys, self.ends, self.staging = Buffer(0), Buffer(), Buffer(), Buffer()
        put_bytes(self.ends, &self.keys.size, 8)
        self.grow()

    cdef int grow(self) except -1:
        cdef Buffer grown = Buffer(max(<size_t>(64 * BATCH), 2 * self.slots.capacity))
        cdef uint64_t* old = <uint64_t*>self.slots.data
        cdef uint64_t* new = <uint64_t*>memset(grown.data, 0, grown.capacity)
        cdef size_t probe, index
        self.mask = grown.capacity // 8 - 1
        for index in range(self.slots.capacity // 8):
            if old[index]:
                probe = old[index] >> 32 & self.mask
                while new[probe]:
                    probe = (probe + 1) & self.mask
                new[probe] = old[index]
        self.slots = grown
        return 0

    def number(self, Columns keys, int64_t[::1] numbers, bint adds):
        """Unless it `adds` keys, one that is new or has a null gets -1.

        Keys keep their types from call to call, but may change them when `adds` does.
        """
        cdef Column* key = keys.first
        cdef size_t[BATCH] sought
        cdef size_t count = 0, row
        cdef uint64_t word
        cdef Recent* recent
        cdef bint by_word = is_one_word(keys) and keys.length >= 1 << (RECENT_BITS - 3)
        if by_word and (self.recents is None or adds != self.adds):
            self.recents, self.adds = new_recents(), adds
        for row in range(keys.length):
            if by_word and not is_null(key, key.offset + row):
                word = word_at(key, key.offset + row)
                recent = recent_for(self.recents, word)
                if recent.word == word and recent.found:
                    numbers[row] = recent.found - 2
                    continue
            sought[count], count = row, count + 1
            if count == BATCH:
                count = self.search(keys, sought, count, &numbers[0], adds, by_word)
        if count:
            self.search(keys, sought, count, &numbers[0], adds, by_word)

    cdef int search(
        self, Columns keys, size_t* rows, size_t count, int64_t* numbers, bint adds, bint by_word
    ) except -1:
        cdef size_t[BATCH + 1] starts
        cdef uint32_t[BATCH] hashes
        cdef size_t staged, row, length
        cdef uint64_t word
        self.staging.size = starts[0] = 0
        if 2 * (self.count + count) > self.mask:
            self.grow()
        for staged in range(count):
            numbers[rows[staged]] = put_columns(self.staging, keys, rows[staged])
            starts[staged + 1] = self.staging.size
        for staged in range(count):
            length = starts[staged + 1] - starts[staged]
            hashes[staged] = hash_bytes(self.staging.data + starts[staged], length)
            prefetch(self.slots.data + 8 * (hashes[staged] & self.mask))
        for staged in range(count):
            row, length = rows[staged], starts[staged + 1] - starts[staged]
            has_null = <bint>numbers[row]
            numbers[row] = -1 if has_null and not adds else self.find(
                self.staging.data + starts[staged], length, hashes[staged], adds
            )
            if by_word and not has_null:
                word = word_at(keys.first, keys.first.offset + row)
                recent_for(self.recents, word)[0] = Recent(word, numbers[row] + 2)
        return 0

    cdef inline int64_t find(self, Bytes key, size_t length, uint32_t hash, bint adds) except -2:
        cdef uint64_t* slots = <uint64_t*>self.slots.data
        cdef size_t* ends
        cdef size_t probe = hash & self.mask
        while slots[probe]:
            if slots[probe] >> 32 == hash:
                ends = <size_t*>self.ends.data + <uint32_t>slots[probe] - 1
                if ends[1] - ends[0] == length and are_equal(self.keys.data + ends[0], key, length):
                    return <uint32_t>slots[probe] - 1
            probe = (probe + 1) & self.mask
        if not adds:
            return -1
        put_bytes(self.keys, key, length)
        put_bytes(self.ends, &self.keys.size, 8)
        self.count += 1
        slots[probe] = <uint64_t>hash << 32 | self.count  # an empty slot is zero
        return self.count - 1

    def key(self, size_t number):
        cdef size_t* ends = <size_t*>self.ends.data + number
        return self.keys.data[ends[0]:ends[1]]


cdef inline bint are_equal(Bytes first, Bytes second, size_t length) noexcept:
    if 8 <= length <= 16:
        return load(first) == load(second) and load(first + length - 8) == load(second + length - 8)
    return not memcmp(first, second, length)


def first_rows(const int64_t[::1] groups, int64_t[::1] firsts):
    cdef Py_ssize_t row
    for row in range(len(groups) - 1, -1, -1):
        firsts[groups[row]] = row


def least_rows(Columns keys, const int64_t[::1] groups, int64_t[::1] least):
    """Each group's first row in the order of the keys. `least` starts as its first rows."""
    if is_one_word(keys):
        return least_words(keys, groups, least)
    cdef Buffer encoded = Buffer(), memory = Buffer(8 * (keys.length + 1))
    cdef size_t* ends = <size_t*>memory.data
    cdef size_t row, best
    ends[0] = 0
    for row in range(keys.length):
        put_columns(encoded, keys, row)
        ends[row + 1], best = encoded.size, least[groups[row]]
        if compare(
            encoded.data + ends[row], ends[row + 1] - ends[row],
            encoded.data + ends[best], ends[best + 1] - ends[best],
        ) < 0:
            least[groups[row]] = row


cdef least_words(Columns keys, const int64_t[::1] groups, int64_t[::1] least):
    cdef Column* key = keys.first
    cdef Buffer memory = Buffer(8 * len(least))
    cdef uint64_t* ranks = <uint64_t*>memset(memory.data, 255, memory.capacity)
    cdef uint64_t rank, flip = -<uint64_t>key.descending
    cdef size_t row, group
    for row in range(keys.length):
        if is_null(key, key.offset + row):
            continue
        if key.kind == REAL:
            rank = rank_of(real_at(key, key.offset + row))
        elif key.kind == UNSIGNED:
            rank = word_at(key, key.offset + row)
        else:
            rank = signed_at(key, key.offset + row) ^ <uint64_t>1 << 63
        rank, group = rank ^ flip, groups[row]
        if rank < ranks[group] or (~rank == 0 and is_null(key, key.offset + least[group])):
            ranks[group], least[group] = rank, row


def add_reals(Columns values, const int64_t[::1] groups, double[::1] sums):
    cdef Column* column = values.first
    cdef size_t row
    for row in range(values.length):
        if not is_null(column, column.offset + row):
            sums[groups[row]] += real_at(column, column.offset + row)


def add_exactly(Columns values, const int64_t[::1] groups, uint64_t[:, ::1] sums):
    """Into signed sums of four words. Returns whether one overflowed."""
    cdef Column* column = values.first
    cdef size_t row, index, limb, words = max(<size_t>1, column.width // 8)
    cdef uint64_t word, sign, carry, before = 0, overflow = 0
    cdef uint64_t* total
    for row in range(values.length):
        index, total, carry = column.offset + row, &sums[groups[row], 0], 0
        if is_null(column, index):
            continue
        for limb in range(4):
            if limb >= words:
                if carry == sign & 1:  # adding the sign's words would change nothing more
                    break
                word = sign
            elif words > 1:
                word = load(column.data + 8 * (index * words + limb))
            elif column.kind == BITS:
                word = bit_at(column.data, index)
            else:
                word = word_at(column, index) if column.kind == UNSIGNED else signed_at(column, index)
            sign = 0 if column.kind == UNSIGNED else <int64_t>word >> 63
            before = total[limb]
            total[limb] = before + word + carry
            carry = total[limb] < before or (carry and total[limb] == before)
        else:
            overflow |= ~(before ^ sign) & (before ^ total[3])
    return bool(overflow >> 63)
