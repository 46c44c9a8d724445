from libc.math cimport INFINITY, isnan, nextafter
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from unskew.shuffle.buffer cimport Buffer, Bytes, load, load_first, room, swap_bytes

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
    # Those from 16 up are in `rare_keys`.
    NONE = 240

cdef enum Purpose:
    GROUPING
    ASCENDING
    DESCENDING

cdef object rare_keys()
cdef int put_text(Buffer out, int tag, Bytes text, size_t size) except -1
cdef int put_key(Buffer out, object key, Purpose purpose) except -1
cdef object take_key(Bytes* at)
cdef int require_order(Bytes first, Bytes second, size_t size, bint descending) except -1

cdef inline uint64_t rank_of(double real) noexcept:
    if isnan(real):
        return ~<uint64_t>0
    return ~load(&real) if real < 0 else load(&real) | <uint64_t>1 << 63

cdef inline int put_number(Buffer out, double real, uint64_t excess) except -1:
    cdef uint64_t bits = swap_bytes(rank_of(real))
    cdef uint8_t* at = room(out, 12)
    at[0], at[9] = NUMBER, 0
    memcpy(at + 1, &bits, 8)
    if excess:
        at[9], at[10], at[11] = 64 + (excess >> 6), 64 + (excess & 63), 0
    out.size += 12 if excess else 10
    return 0

cdef inline int put_integer(Buffer out, int64_t number) except -1:
    cdef double real = <double>number
    if real >= 2.0 ** 63 or <int64_t>real > number:
        real = nextafter(real, -INFINITY)
    return put_number(out, real, number - <int64_t>real)

cdef inline int put_unsigned(Buffer out, uint64_t number) except -1:
    cdef double real = <double>number
    if real >= 2.0 ** 64 or <uint64_t>real > number:
        real = nextafter(real, -INFINITY)
    return put_number(out, real, number - <uint64_t>real)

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
