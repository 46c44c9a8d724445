"""A digest of a shuffle's records that is the same however tasks and spills have divided them."""

cimport cython
from libc.stdint cimport uint64_t

from unskew.shuffle.buffer cimport Bytes
from unskew.shuffle.keys cimport hash_bytes, scramble
from unskew.shuffle.stream cimport Stream
from unskew.shuffle.values cimport skip_value


cdef inline uint64_t hash_sized(Bytes at, size_t size, uint64_t seed) noexcept:
    return scramble(scramble(hash_bytes(at, size), size), seed)


@cython.final
cdef class DigestedStream(Stream):
    """Passes a stream on. `total` is the sum of a hash of each value with its position."""

    cdef Stream source
    cdef readonly uint64_t total

    def __init__(self, Stream source):
        self.source, self.decode = source, source.decode
        self.prefix_size, self.descending = source.prefix_size, source.descending

    cdef int advance(self) except -1:
        if not self.source.advance():
            return 0
        self.entry = self.source.entry
        cdef uint64_t position = hash_sized(self.entry.position, self.entry.length, 0)
        cdef Bytes at = self.entry.values, end
        if self.entry.size == 1:
            self.total += self.entry.count * hash_sized(at, 1, position)
            return 1
        for _ in range(self.entry.count):
            end = skip_value(at)
            self.total += hash_sized(at, end - at, position)
            at = end
        return 1

    def drain(self):
        while self.advance():
            pass
        return self.total
