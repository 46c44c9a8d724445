cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from unskew.shuffle.buffer cimport Buffer, Bytes

cdef extern from *:
    """
    /* Encodes text of at most 14 bytes as 16, without a branch on its length. Fails if a byte
       needs escaping. The second word is read only if the text reaches it. */
    static inline int encode_short(uint8_t *out, int tag, const uint8_t *text, size_t size) {
        uint64_t low, high, twos = 0x0202020202020202, signs = 0x8080808080808080;
        uint64_t is_long = -(uint64_t)(size >= 8), part = ((uint64_t)1 << 8 * (size & 7)) - 1;
        memcpy(&low, text, 8);
        memcpy(&high, text + (size & 8), 8);
        low |= ~(part | is_long);
        high |= ~(part & is_long);
        if ((((low - twos) & ~low) | ((high - twos) & ~high)) & signs) return 0;
        low &= part | is_long;
        high = (high & part & is_long) << 8 | low >> 56;
        low = low << 8 | tag;
        memcpy(out, &low, 8);
        memcpy(out + 8, &high, 8);
        return 1;
    }
    """
    bint encode_short(uint8_t* out, int tag, Bytes text, size_t size) noexcept

cdef enum:
    BATCH = 128
    STAGING_SIZE = 1 << 15

cdef struct Cell:
    # A position in the hash table. Its bytes follow, padded to 16, and then its spelling.
    uint32_t length, key_length
    # Leading values that are all the same byte are only counted. The rest are in the log.
    uint32_t repeats, logged, logged_size  # after `add_counted`, the last is the cell's number
    uint32_t spelling_and_repeated  # the spelling's length << 8 | the repeated byte
    uint32_t prefix                 # big-endian, so that it reads as the position's start

cdef struct Staged:
    uint32_t start, length, key_length, value_size, hash
    bint spelled
    uint32_t owner  # once it is flushed: 1 + the offset of its cell

@cython.final
cdef class SortBuffer:
    cdef Buffer staging, cells, log, slots
    cdef Staged[BATCH] staged
    cdef list spellings
    cdef bytes bloom_filter
    cdef object small_value
    cdef uint8_t small_byte
    cdef size_t staged_count, budget, mask
    cdef readonly size_t positions, records, key_bytes, value_bytes
    cdef bint descending
    cdef size_t begin_value(self, size_t start, size_t key_length) except 0
    cdef int end_record(self) except -1
    cdef int spell(self, key) except -1
    cdef int flush(self) except -1
    cdef bint is_full(self) noexcept
    cdef int add_pair(self, pair, order_by, str operation) except -1
    cdef Cell* add_cell(self, Staged* record, uint64_t* slot, size_t number) except NULL
    cdef int add_counted(self, Bytes key, size_t length, size_t count) except -1
    cdef int grow_slots(self) except -1

cdef inline int stage_short(
    SortBuffer buffer, int tag, Bytes text, size_t size, uint8_t value
) noexcept:
    """Stages a short key with a one-byte value, if it can. The staging area always has room."""
    cdef size_t start = buffer.staging.size
    if size > 14 or not encode_short(buffer.staging.data + start, tag, text, size):
        return 0
    buffer.staging.data[start + 16] = value
    buffer.staging.size = start + 17
    buffer.staged[buffer.staged_count] = Staged(start, size + 2, size + 2, 1, 0, False, 0)
    buffer.staged_count += 1
    return 1

cdef inline uint8_t* key_bytes_of(Cell* cell) noexcept:
    return <uint8_t*>(cell + 1)

cdef inline size_t padded(size_t length) noexcept:
    return 16 if length < 16 else length

cdef inline size_t cell_size(Cell* cell) noexcept:
    return (sizeof(Cell) + padded(cell.length) + (cell.spelling_and_repeated >> 8) + 3) & ~<size_t>3
