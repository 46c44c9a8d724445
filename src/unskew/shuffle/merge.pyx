"""Merges slices of runs into one stream. Equal positions come in the order of their origins.

The runs' cursors play a tournament. Each inner node of its tree keeps the loser of its match, so
the winner's next entry replays only the matches on its own path.
"""

cimport cython
from libc.stdint cimport UINT64_MAX, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from unskew.shuffle.buffer cimport Buffer, Bytes, load_first, swap_bytes, take_varint
from unskew.shuffle.stream cimport Bound, Entry, Stream, bound_of, compare, compare_to

cdef extern from *:
    ctypedef unsigned long long Head "unsigned __int128"

cdef enum:
    HEAD_SIZE = 16

cdef struct Cursor:
    # The position's first bytes, padded with zeros, which settle most matches.
    uint64_t high, low
    # What settles the others, unless both positions are longer: the length, and then the origin.
    uint64_t tie
    bint is_long
    Entry entry
    Bytes at, end
    size_t run
    int64_t first_origin
    const uint32_t* origins
    bint is_within  # the low bound


cdef inline bint precedes(Cursor* a, Cursor* b) noexcept:
    cdef Head first = <Head>a.high << 64 | a.low, second = <Head>b.high << 64 | b.low
    cdef int order
    if a.is_long & b.is_long & (first == second):
        order = compare(a.entry.position, a.entry.length, b.entry.position, b.entry.length)
        return order < 0 if order else a.entry.origin < b.entry.origin
    return (first < second) | ((first == second) & (a.tie < b.tie))


cdef inline int finish(Cursor* cursor) noexcept:
    """A cursor at its end loses every match."""
    cursor.high = cursor.low = cursor.tie = UINT64_MAX
    cursor.is_long = False
    return 0


@cython.final
cdef class Merge(Stream):
    """Each source is an iterator of a run's blocks, and that run's `RunFile`."""

    cdef list blocks, current, files
    cdef tuple cuts
    cdef Bound low, high
    cdef Buffer memory
    cdef Cursor* cursors
    cdef Cursor** losers
    cdef Cursor* winner
    cdef size_t runs

    def __init__(self, list sources, low, high, size_t prefix_size, bint descending=False):
        self.prefix_size, self.descending = prefix_size, descending
        self.blocks = [source[0] for source in sources]
        self.files = [source[1] for source in sources]
        self.cuts, self.low, self.high = (low, high), bound_of(low), bound_of(high)
        self.runs, self.current = len(sources), [None] * len(sources)
        self.memory = Buffer(self.runs * (sizeof(Cursor) + sizeof(Cursor*)))
        self.cursors = <Cursor*>self.memory.data
        self.losers = <Cursor**>(self.cursors + self.runs)

    cdef int step(self, Cursor* cursor) except -1:
        cdef Entry* entry = &cursor.entry
        cdef bytes block
        while True:
            if cursor.at == cursor.end:
                block = self.current[cursor.run] = next(self.blocks[cursor.run], None)
                if block is None:
                    return finish(cursor)
                cursor.at = block
                cursor.end = cursor.at + len(block)
            entry.length = take_varint(&cursor.at)
            entry.key_length = take_varint(&cursor.at)
            entry.spelling_length = take_varint(&cursor.at)
            entry.count = take_varint(&cursor.at)
            entry.size = take_varint(&cursor.at)
            entry.origin, entry.ordinal = cursor.first_origin, 0
            if entry.spelling_length & 1:
                entry.origin += take_varint(&cursor.at)
                entry.ordinal = take_varint(&cursor.at)
            if cursor.origins != NULL:
                entry.origin = cursor.origins[entry.origin]
            entry.spelling_length >>= 1
            entry.position = cursor.at
            entry.spelling = entry.position + entry.length
            entry.values = entry.spelling + entry.spelling_length
            cursor.at = entry.values + entry.size
            if cursor.is_within or compare_to(entry, &self.low) >= 0:
                break
        cursor.is_within = True
        cdef Bytes start = entry.position
        cdef uint64_t[2] padded
        if start + HEAD_SIZE > cursor.end:  # a block has no room past its end
            start = <Bytes>memcpy(padded, start, entry.length)
        cursor.high = swap_bytes(load_first(start, entry.length))
        cursor.low = swap_bytes(load_first(start + 8, <Py_ssize_t>entry.length - 8))
        cursor.is_long = entry.length > HEAD_SIZE
        cursor.tie = <uint64_t>min(entry.length, <size_t>HEAD_SIZE + 1) << 32 | entry.origin
        return 0

    cdef Cursor* play(self, size_t node) except NULL:
        """Fills in the tree under a node, and returns its winner. The leaves start at `runs`."""
        cdef Cursor* first
        cdef Cursor* second
        cdef bytes origins
        if node >= self.runs:
            first = self.cursors + (node - self.runs)
            first.run, first.is_within = node - self.runs, self.low.position == NULL
            file = self.files[first.run]
            first.first_origin, origins = file.origin, file.origins
            first.origins = <const uint32_t*><const char*>origins if origins else NULL
            first.at = first.end = NULL
            self.step(first)
            return first
        first, second = self.play(2 * node), self.play(2 * node + 1)
        if precedes(second, first):
            first, second = second, first
        self.losers[node] = second
        return first

    cdef int advance(self) except -1:
        cdef Cursor* winner = self.winner
        cdef Cursor* other
        cdef size_t node
        cdef bint loses
        if winner == NULL:
            if not self.runs:
                return 0
            winner = self.play(1)
        elif winner.tie != UINT64_MAX:
            self.step(winner)
            node = (winner.run + self.runs) >> 1
            while node:
                other = self.losers[node]
                loses = precedes(other, winner)
                self.losers[node] = winner if loses else other
                winner = other if loses else winner
                node >>= 1
        self.winner = winner
        if winner.tie == UINT64_MAX:
            return 0
        if self.high.position != NULL and compare_to(&winner.entry, &self.high) >= 0:
            return finish(winner)
        self.entry, self.origins = winner.entry, winner.origins
        return 1
