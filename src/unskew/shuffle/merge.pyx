"""Merges slices of runs into one stream. Equal positions come in the order of their runs."""

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from unskew.shuffle.buffer cimport Buffer, Bytes, load, swap_bytes, take_varint
from unskew.shuffle.stream cimport Entry, Stream, compare

cdef struct Cursor:
    uint64_t head  # the position's first eight bytes, which settle most comparisons
    Entry entry
    Bytes at, end


cdef inline bint precedes(Cursor* a, Cursor* b) noexcept:
    if a.head != b.head:
        return a.head < b.head
    cdef int order = compare(a.entry.position, a.entry.length, b.entry.position, b.entry.length)
    return order < 0 if order else a.entry.run < b.entry.run


@cython.final
cdef class Merge(Stream):
    """Each source is an iterator of blocks, with the positions to start at and stop before."""

    cdef list blocks, current, lows, highs
    cdef Buffer memory
    cdef Cursor** heap
    cdef size_t live
    cdef bint started

    def __init__(self, list sources, size_t prefix_size, bint descending=False):
        self.prefix_size, self.descending = prefix_size, descending
        self.blocks = [source[0] for source in sources]
        self.lows = [source[1] for source in sources]
        self.highs = [source[2] for source in sources]
        self.current = [None] * len(sources)
        self.memory = Buffer(len(sources) * (sizeof(Cursor) + sizeof(Cursor*)))
        self.heap = <Cursor**>(self.memory.data + len(sources) * sizeof(Cursor))

    cdef int step(self, Cursor* cursor) except -1:
        cdef Entry* entry = &cursor.entry
        cdef bytes bound
        while True:
            if cursor.at == cursor.end:
                bound = self.current[entry.run] = next(self.blocks[entry.run], None)
                if bound is None:
                    return 0
                cursor.at, entry.block = bound, entry.block + 1
                cursor.end = cursor.at + len(bound)
            entry.length = take_varint(&cursor.at)
            entry.key_length = take_varint(&cursor.at)
            entry.spelling_length = take_varint(&cursor.at)
            entry.count = take_varint(&cursor.at)
            entry.size = take_varint(&cursor.at)
            entry.position = cursor.at
            entry.spelling = entry.position + entry.length
            entry.values = entry.spelling + entry.spelling_length
            cursor.at = entry.values + entry.size
            bound = <bytes>self.lows[entry.run]
            if bound is None:
                break
            if compare(entry.position, entry.length, bound, len(bound)) >= 0:
                self.lows[entry.run] = None
                break
        if entry.length >= 8:
            cursor.head = swap_bytes(load(entry.position))
        else:
            cursor.head = 0
            memcpy(&cursor.head, entry.position, entry.length)
            cursor.head = swap_bytes(cursor.head)
        bound = <bytes>self.highs[entry.run]
        return bound is None or compare(entry.position, entry.length, bound, len(bound)) < 0

    cdef void sift_down(self, size_t place) noexcept:
        cdef Cursor** heap = self.heap
        cdef Cursor* moving = heap[place]
        cdef size_t child = 2 * place + 1
        while child < self.live:
            child += child + 1 < self.live and precedes(heap[child + 1], heap[child])
            if not precedes(heap[child], moving):
                break
            heap[place], place, child = heap[child], child, 2 * child + 1
        heap[place] = moving

    cdef int start(self) except -1:
        cdef Cursor* cursor
        cdef Py_ssize_t rank
        self.started = True
        for rank in range(len(self.blocks)):
            cursor = <Cursor*>self.memory.data + rank
            cursor.entry.run, cursor.entry.block, cursor.at, cursor.end = rank, -1, NULL, NULL
            if self.step(cursor):
                self.heap[self.live] = cursor
                self.live += 1
        for rank in reversed(range(<Py_ssize_t>self.live // 2)):
            self.sift_down(rank)
        return 0

    cdef int advance(self) except -1:
        if not self.started:
            self.start()
        elif self.live:
            if not self.step(self.heap[0]):
                self.live -= 1
                self.heap[0] = self.heap[self.live]
            self.sift_down(0)
        if not self.live:
            return 0
        self.entry = self.heap[0].entry
        return 1
