"""A sort-merge join of two merges.

The streamed side's values are claimed and may be cut. The buffered side follows it, and each key's
values on that side are held while the streamed values pass them.
"""

cimport cython

from unskew.shuffle.buffer cimport Buffer, Bytes, put_bytes
from unskew.shuffle.stream cimport Groups, compare, has_value
from unskew.shuffle.tables.cells cimport Builder
from unskew.shuffle.values cimport skip_value, take_value


cdef class Matches:
    cdef public size_t most_rows, most_bytes

    cdef int add(self, Groups keyed, Bytes streamed, Bytes buffered) except -1:
        """A side with no value is NULL. Returns whether there are enough for now."""
        raise NotImplementedError


@cython.final
cdef class MatchedRows(Matches):
    cdef Builder streamed, buffered

    def __init__(self, Builder streamed, Builder buffered):
        self.streamed, self.buffered = streamed, buffered

    cdef int add(self, Groups keyed, Bytes streamed, Bytes buffered) except -1:
        if streamed:
            self.streamed.add_row(streamed)
        else:
            self.streamed.add_nulls()
        if buffered:
            self.buffered.add_row(buffered)
        else:
            self.buffered.add_nulls()
        return (
            self.streamed.length >= self.most_rows
            or self.streamed.size + self.buffered.size >= self.most_bytes
        )


@cython.final
cdef class MatchedValues(Matches):
    """One at a time, each decoded afresh, so that changing one changes no other."""

    cdef readonly tuple match

    cdef int add(self, Groups keyed, Bytes streamed, Bytes buffered) except -1:
        self.match = (
            keyed.key(),
            take_value(&streamed) if streamed else None,
            take_value(&buffered) if buffered else None,
        )
        return True


cdef inline Bytes next_value(Groups groups) noexcept:
    cdef Bytes at = groups.at
    groups.left -= 1
    if groups.left and groups.stream.entry.size > 1:
        groups.at = skip_value(at)
    return at


cdef inline int order_of(Groups buffered, Groups streamed) noexcept:
    """Against the streamed key, or once that has ended, against the position where it was cut."""
    if streamed.has_key:
        return compare(
            buffered.last.data, buffered.last.size, streamed.last.data, streamed.last.size
        )
    if streamed.stop.position == NULL:
        return -1
    return compare(
        buffered.last.data, buffered.last.size, streamed.stop.position, streamed.stop.length
    )


@cython.final
cdef class Joiner:
    """A key's buffered values are held in `memory`, and beyond it in blocks of a new `overflow()`.

    `fanouts` has, for some keys, the matches that the planner counted for each streamed value.
    """

    cdef Groups streamed, buffered
    cdef Buffer held
    cdef size_t memory
    cdef object overflow, store
    cdef dict fanouts
    cdef readonly size_t further_matches  # beyond one for each streamed value, by the fanouts

    def __init__(self, Groups streamed, Groups buffered, size_t memory, overflow, dict fanouts):
        self.streamed, self.buffered, self.memory = streamed, buffered, memory
        self.overflow, self.fanouts, self.held = overflow, fanouts, Buffer()

    cdef Py_ssize_t hold(self, size_t most) except -1:
        """Returns the number of blocks that went to the store."""
        cdef Bytes value
        cdef Py_ssize_t blocks = 0
        self.held.size = 8  # a cell is loaded from its end
        while most and has_value(self.buffered):
            if self.held.size > self.memory:
                self.store = self.store if blocks else self.overflow()
                self.store.write(self.held.data[:self.held.size])
                self.held.size, blocks = 8, blocks + 1
            value, most = next_value(self.buffered), most - 1
            put_bytes(self.held, value, skip_value(value) - value)
        return blocks

    def run(self, Matches out, bint keeps_streamed, bint keeps_buffered, size_t most_matches):
        """Yields whenever `out` has enough."""
        cdef Groups streamed = self.streamed, buffered = self.buffered
        cdef Bytes start, end, at, value, first_value
        cdef Py_ssize_t blocks, block
        cdef size_t count, fanout
        buffered.next_group()
        while True:
            streamed.next_group()
            while buffered.has_key and order_of(buffered, streamed) < 0:
                if keeps_buffered and buffered.key_position not in streamed.divided_keys:
                    while has_value(buffered):
                        if out.add(buffered, NULL, next_value(buffered)):
                            yield
                buffered.next_group()
            if not streamed.has_key:
                return
            if not buffered.has_key or order_of(buffered, streamed):
                while keeps_streamed and has_value(streamed):
                    if out.add(streamed, next_value(streamed), NULL):
                        yield
                continue
            blocks = self.hold(most_matches)
            fanout = self.fanouts.get(streamed.key_position, 1) if self.fanouts else 1
            while most_matches and has_value(streamed):
                self.further_matches += streamed.left * (fanout - 1)
                first_value, count = streamed.at, streamed.left
                for block in range(blocks + 1):
                    start, end = self.held.data, self.held.data + self.held.size
                    if block < blocks:
                        stored = self.store.read(block)
                        start = <bytes>stored
                        end = start + len(stored)
                    streamed.at, streamed.left = first_value, count
                    while streamed.left:
                        value, at = next_value(streamed), start + 8
                        while at < end:
                            if out.add(streamed, value, at):
                                yield
                            at = skip_value(at)
            buffered.next_group()
