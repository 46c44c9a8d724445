from libc.stdint cimport uint64_t

from unskew.shuffle.buffer cimport Buffer, Bytes, load, load_first

cdef extern from *:
    """
    static inline uint64_t scramble(uint64_t a, uint64_t b) {
        __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xc2b2ae3d27d4eb4f);
        return (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    """
    uint64_t scramble(uint64_t a, uint64_t b) noexcept

cpdef enum KeyTag:
    END = 1
    NONE_DESCENDING = 2
    NUMBER = 3
    STR = 4
    BYTES = 5
    TUPLE = 6
    FIRST_RARE = 16
    NONE = 240

cdef enum Purpose:
    GROUPING
    ASCENDING
    DESCENDING

cdef int put_text(Buffer out, int tag, Bytes text, size_t size) except -1
cdef int put_key(Buffer out, object key, Purpose purpose) except -1
cdef object take_key(Bytes* at)
cdef int require_order(Bytes first, Bytes second, size_t size, bint descending) except -1

cdef inline uint64_t hash_bytes(Bytes at, Py_ssize_t size) noexcept:
    """The same in every process and release. Reads up to 16 bytes past the end."""
    cdef uint64_t state = 0
    while size > 16:
        state = scramble(load(at), load(at + 8) ^ state)
        at, size = at + 16, size - 16
    return scramble(scramble(load_first(at, size), load_first(at + 8, size - 8) ^ state), 0)

cdef inline void invert(Buffer buffer, size_t start) noexcept:
    for index in range(start, buffer.size):
        buffer.data[index] ^= 255
