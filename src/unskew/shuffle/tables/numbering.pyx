"""Numbers a table's keys, by their encodings.

Most rows are spared the encoding: a dictionary's code is looked up directly, and a short key is
first sought as it is, among the recent ones.
"""

cimport cython
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcmp, memset

from unskew.shuffle.buffer cimport load, load_first, prefetch, put_bytes
from unskew.shuffle.keys cimport NONE, hash_bytes
from unskew.shuffle.tables.columns cimport (
    BINARY, TEXT, Column, is_null, is_word, offset_at, word_at,
)
from unskew.shuffle.tables.positions cimport put_columns

cdef enum:
    BATCH = 64
    FEWEST_RECENT_BITS = 8
    MOST_RECENT_BITS = 16
    UNSEEN = -2

cdef enum Shape:
    LONG
    ONE_WORD
    TWO_WORDS
    ONE_TEXT

cdef struct ShortKeys:
    Shape shape
    Column first, second
    size_t text_end


cdef ShortKeys short_keys(Columns keys) noexcept:
    cdef ShortKeys short
    cdef size_t columns = keys.end - keys.first
    memset(&short, 0, sizeof(short))
    short.shape = LONG
    if not 1 <= columns <= 2 or not keys.length:
        return short
    short.first, short.second = keys.first[0], keys.first[columns - 1]
    if is_word(short.first.kind, short.first.width):
        if is_word(short.second.kind, short.second.width):
            short.shape = ONE_WORD if columns == 1 else TWO_WORDS
    elif columns == 1 and TEXT <= short.first.kind <= BINARY:
        short.shape = ONE_TEXT
        short.text_end = offset_at(keys.first, keys.first.offset + keys.length)
    return short


cdef inline bint load_short(ShortKeys* keys, size_t row, Recent* key) noexcept:
    """Returns whether the row's key is short and has no null."""
    cdef size_t index = keys.first.offset + row, start, size
    if keys.shape == LONG or is_null(&keys.first, index):
        return False
    if keys.shape == ONE_WORD:
        key.low, key.high = word_at(&keys.first, index), 0
    elif keys.shape == TWO_WORDS:
        if is_null(&keys.second, keys.second.offset + row):
            return False
        key.low = word_at(&keys.first, index)
        key.high = word_at(&keys.second, keys.second.offset + row)
    else:
        start = offset_at(&keys.first, index)
        size = offset_at(&keys.first, index + 1) - start
        if size > 15 or start + 16 > keys.text_end:
            return False
        key.low = load_first(keys.first.data + start, size)
        key.high = load_first(keys.first.data + start + 8, <Py_ssize_t>size - 8) | size << 56
    return True


cdef inline Recent* slot_of(Recent* recents, size_t bits, Recent* key) noexcept:
    """That which has the key, or else an empty one."""
    cdef uint64_t odd = 0x9e3779b97f4a7c15, mixed = (key.low + key.high * odd) * odd
    cdef size_t probe = (mixed ^ mixed >> 32) * odd >> (64 - bits)
    while (recents[probe].low ^ key.low) | (recents[probe].high ^ key.high) and recents[probe].found:
        probe = (probe + 1) & ((<size_t>1 << bits) - 1)
    return recents + probe


@cython.final
cdef class KeyNumbers:
    """Numbers keys from 0, as they first appear. One that a `bloom_filter` lacks gets -1.

    A `side` of a join gives null keys `salts` of its own, so that they spread and match nothing.
    """

    def __init__(self, bytes bloom_filter=None, size_t side=0, size_t salts=0):
        self.bloom_filter, self.side, self.salts, self.adds = bloom_filter, side, salts, True
        self.slots, self.keys, self.ends, self.staging = Buffer(0), Buffer(), Buffer(), Buffer()
        put_bytes(self.ends, &self.keys.size, 8)
        self.grow()
        self.forget(FEWEST_RECENT_BITS)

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

    cdef int forget(self, size_t bits) except -1:
        if bits != self.recent_bits:
            self.recents, self.recent_bits = Buffer(sizeof(Recent) << bits), bits
        memset(self.recents.data, 0, self.recents.capacity)
        self.recent_count = 0
        return 0

    def number(self, Columns keys, int64_t[::1] numbers, bint adds):
        """Unless it `adds` keys, one that is new or has a null gets -1.

        Keys keep their types from call to call, but may change them when `adds` does.
        """
        if adds != self.adds:
            self.adds = adds
            self.forget(self.recent_bits)
        if keys.length:
            self.number_rows(keys, 0, keys.length, &numbers[0])

    def number_coded(self, Columns keys, Columns codes, int64_t[::1] numbers):
        if codes.length:
            self.number_codes(keys, codes, 0, codes.length, &numbers[0])

    cdef int number_rows(self, Columns keys, size_t start, size_t stop, int64_t* numbers) except -1:
        cdef ShortKeys short = short_keys(keys)
        cdef size_t[BATCH] sought
        cdef size_t count, row = start, bits
        cdef Recent key
        cdef Recent* recents
        cdef size_t misses = 0
        if self.passed_over:
            short.shape = LONG
        # The commonest key has a loop of its own, with no branch for each row.
        cdef bint is_plain = (
            short.shape == ONE_WORD and short.first.width == 8 and short.first.validity == NULL
        )
        cdef Bytes words = short.first.data + 8 * short.first.offset if is_plain else NULL
        cdef int64_t number
        numbers -= start
        while row < stop:
            count, recents, bits = 0, <Recent*>self.recents.data, self.recent_bits
            while is_plain and row < stop and count < BATCH:
                key.low, key.high = load(words + 8 * row), 0
                numbers[row] = number = slot_of(recents, bits, &key).found - 2
                sought[count] = row
                count, row = count + (number == UNSEEN), row + 1
            while row < stop and count < BATCH:
                key.found = slot_of(recents, bits, &key).found if load_short(&short, row, &key) else 0
                numbers[row] = key.found - 2
                if not key.found:
                    sought[count], count = row, count + 1
                row += 1
            self.search(keys, sought, count, numbers)
            misses += count
            if short.shape != LONG:
                self.remember(keys, sought, count, numbers)
        if self.passed_over:
            self.passed_over -= min(self.passed_over, stop - start)
        elif self.count > 1 << MOST_RECENT_BITS and 4 * misses > 3 * (stop - start):
            self.passed_over = 16 * (stop - start)
        return 0

    cdef int number_codes(
        self, Columns keys, Columns codes, size_t start, size_t stop, int64_t* numbers
    ) except -1:
        """`keys` is a dictionary, and `codes` has the rows' indexes into it, of 32 bits."""
        cdef Column column = codes.first[0]
        cdef size_t row, code
        cdef uint8_t[16] null = [NONE] + [0] * 15
        if keys is not self.dictionary:
            self.dictionary, self.by_code = keys, Buffer(8 * keys.length)
            for code in range(keys.length):
                (<int64_t*>self.by_code.data)[code] = UNSEEN
        cdef int64_t* by_code = <int64_t*>self.by_code.data
        for row in range(start, stop):
            if is_null(&column, column.offset + row):
                numbers[row - start] = self.find(null, 1, hash_bytes(null, 1))
                continue
            code = (<int32_t*>column.data)[column.offset + row]
            if by_code[code] == UNSEEN:
                self.search(keys, &code, 1, by_code)
            numbers[row - start] = by_code[code]
        return 0

    cdef int search(self, Columns keys, size_t* rows, size_t count, int64_t* numbers) except -1:
        cdef size_t[BATCH + 1] starts
        cdef uint32_t[BATCH] hashes
        cdef size_t[BATCH] likely
        cdef size_t staged, length, probe
        cdef uint64_t salt
        cdef bint has_null
        self.staging.size = starts[0] = 0
        if 2 * (self.count + count) > self.mask:
            self.grow()
        cdef uint64_t* slots = <uint64_t*>self.slots.data
        for staged in range(count):
            has_null = put_columns(self.staging, keys, rows[staged])
            numbers[rows[staged]] = -1 if has_null and not self.adds else 0
            if has_null and self.salts:
                salt = NONE | self.side << 8 | self.salted % self.salts << 16
                self.salted, self.staging.size = self.salted + 1, starts[staged]
                put_bytes(self.staging, &salt, 4)
            starts[staged + 1] = self.staging.size
        for staged in range(count):
            length = starts[staged + 1] - starts[staged]
            hashes[staged] = hash_bytes(self.staging.data + starts[staged], length)
            prefetch(self.slots.data + 8 * (hashes[staged] & self.mask))
        if self.count > 1 << MOST_RECENT_BITS:
            # The keys that `find` is likely to compare, in two steps, so that the misses overlap.
            for staged in range(count):
                probe = hashes[staged] & self.mask
                probe = (probe + (slots[probe] >> 32 != hashes[staged])) & self.mask
                likely[staged] = <uint32_t>slots[probe] - (slots[probe] != 0)
                prefetch(self.ends.data + 8 * likely[staged])
            for staged in range(count):
                prefetch(self.keys.data + (<size_t*>self.ends.data)[likely[staged]])
        for staged in range(count):
            if not numbers[rows[staged]]:
                length = starts[staged + 1] - starts[staged]
                numbers[rows[staged]] = self.find(
                    self.staging.data + starts[staged], length, hashes[staged]
                )
        return 0

    cdef int remember(self, Columns keys, size_t* rows, size_t count, int64_t* numbers) except -1:
        cdef ShortKeys short = short_keys(keys)
        cdef Recent key
        cdef Recent* slot
        if 2 * self.recent_count > <size_t>1 << self.recent_bits:
            self.forget(min(self.recent_bits + 4, <size_t>MOST_RECENT_BITS))
        for index in range(count):
            if load_short(&short, rows[index], &key):
                slot = slot_of(<Recent*>self.recents.data, self.recent_bits, &key)
                self.recent_count += not slot.found
                slot[0] = Recent(key.low, key.high, numbers[rows[index]] + 2)
        return 0

    cdef int64_t find(self, Bytes key, size_t length, uint32_t hash) except -2:
        cdef uint64_t* slots = <uint64_t*>self.slots.data
        cdef size_t* ends
        cdef size_t probe = hash & self.mask, bit
        if self.bloom_filter is not None:
            bit = hash & (8 * len(self.bloom_filter) - 1)
            if not (<Bytes>self.bloom_filter)[bit >> 3] >> (bit & 7) & 1:
                return -1
        while slots[probe]:
            if slots[probe] >> 32 == hash:
                ends = <size_t*>self.ends.data + <uint32_t>slots[probe] - 1
                if ends[1] - ends[0] == length and are_equal(self.keys.data + ends[0], key, length):
                    return <uint32_t>slots[probe] - 1
            probe = (probe + 1) & self.mask
        if not self.adds:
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
