from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

ctypedef const uint8_t* Bytes

cdef extern from *:
    """
    /* For many addresses in a row, whose misses then overlap. Most of so many prefetches would be
       dropped. */
    static inline void touch(const void *at) { (void)*(const volatile char *)at; }
    """
    void touch(const void*) noexcept
    void prefetch "__builtin_prefetch"(const void*) noexcept
    int leading_zeros "__builtin_clzll"(uint64_t) noexcept
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t) noexcept

cdef enum:
    # Every buffer has this much room past its end, so that loops may move whole words.
    SLACK = 32
    LONGEST_VARINT = 10

cdef class Buffer:
    cdef uint8_t* data
    cdef size_t size, capacity
    cdef int grow(self, size_t capacity) except -1

cdef inline uint8_t* room(Buffer buffer, size_t count) except NULL:
    """Where `count` more bytes may be written. The caller adds what it used to `size`."""
    if buffer.size + count > buffer.capacity:
        buffer.grow(buffer.size + count + buffer.capacity // 2)
    return buffer.data + buffer.size

cdef inline int put_byte(Buffer buffer, uint8_t byte) except -1:
    room(buffer, 1)[0] = byte
    buffer.size += 1
    return 0

cdef inline void copy_bytes(uint8_t* target, Bytes source, size_t count) noexcept:
    """Most keys and rows are too short to be worth a call."""
    if 8 <= count <= 16:
        memcpy(target, source, 8)
        memcpy(target + count - 8, source + count - 8, 8)
    elif 16 < count <= 32:
        memcpy(target, source, 16)
        memcpy(target + count - 16, source + count - 16, 16)
    else:
        memcpy(target, source, count)

cdef inline int put_bytes(Buffer buffer, const void* source, size_t count) except -1:
    copy_bytes(room(buffer, count), <Bytes>source, count)
    buffer.size += count
    return 0

cdef inline uint8_t* store_varint(uint8_t* at, uint64_t number) noexcept:
    """Returns where it ends."""
    while number >= 128:
        at[0], number = <uint8_t>number | 128, number >> 7
        at += 1
    at[0] = number
    return at + 1

cdef inline int put_varint(Buffer buffer, uint64_t number) except -1:
    cdef uint8_t* end = store_varint(room(buffer, LONGEST_VARINT), number)
    buffer.size = end - buffer.data
    return 0

cdef inline uint64_t take_varint(Bytes* at) noexcept:
    cdef uint64_t number = 0, byte = 128
    cdef int shift = 0
    while byte >= 128:
        byte = at[0][0]
        at[0] += 1
        number |= (byte & 127) << shift
        shift += 7
    return number

cdef inline uint64_t load(const void* at) noexcept:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return word

cdef inline uint64_t load_first(Bytes at, Py_ssize_t count) noexcept:
    """Up to eight bytes, padded with zeros. Reads a whole word."""
    if count >= 8:
        return load(at)
    return load(at) & ((<uint64_t>1 << 8 * count) - 1) if count > 0 else 0
