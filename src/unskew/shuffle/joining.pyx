"""A sort-merge join of two merges.

The streamed side's values are claimed and may be cut. The buffered side follows it, and each key's
values on that side are held while the streamed values pass them.
"""

cimport cython
from libc.string cimport memcpy

from unskew.shuffle.buffer cimport Buffer, Bytes, put_bytes
from unskew.shuffle.stream cimport Groups, compare, has_value
from unskew.shuffle.tables.chunks cimport Rows
from unskew.shuffle.values cimport take_value

cdef struct Matched:
    # The values of one entry, of which the join uses the first. With no values, it is one null.
    Bytes values
    size_t size, count, used

cdef Matched UNMATCHED = Matched(NULL, 0, 1, 1)


cdef class Matches:
    """Pairs each value of a streamed batch with each of a buffered one."""

    cdef public size_t most_rows, most_bytes
    cdef Groups keyed
    cdef Matched streamed, buffered
    cdef size_t outer, inner  # how far its two loops have come

    cdef inline void begin(self, Groups keyed, Matched streamed, Matched buffered) noexcept:
        self.keyed, self.streamed, self.buffered = keyed, streamed, buffered
        self.outer = self.inner = 0

    cdef int fill(self) except -1:
        """Returns whether there are enough for now. If so, it must be called again."""
        raise NotImplementedError


@cython.final
cdef class MatchedRows(Matches):
    cdef Rows streamed_rows, buffered_rows

    def __init__(self, Rows streamed, Rows buffered):
        self.streamed_rows, self.buffered_rows = streamed, buffered

    cdef int fill(self) except -1:
        if self.streamed.values and (
            not self.buffered.values or self.streamed.used > self.buffered.used
        ):
            return self.cross(&self.buffered, self.buffered_rows, &self.streamed, self.streamed_rows)
        return self.cross(&self.streamed, self.streamed_rows, &self.buffered, self.buffered_rows)

    cdef int cross(self, Matched* few, Rows few_rows, Matched* many, Rows many_rows) except -1:
        """Repeats each of the few rows beside a copy of the many."""
        cdef size_t count, size, row
        while self.outer < few.used:
            row, size = self.outer, few_rows.size()
            if few.values:
                few_rows.add(few.values, few.count, row, row + 1)
            else:
                few_rows.add_nulls(1)
            if (count := min(many.used - self.inner, self.most_rows - many_rows.values.length)) > 1:
                count = min(count, 1 + self.most_bytes // (1 + few_rows.size() - size))
                if few.values:
                    few_rows.repeat(few.values, few.count, row, count - 1)
                else:
                    few_rows.add_nulls(count - 1)
            many_rows.add(many.values, many.count, self.inner, self.inner + count)
            self.inner += count
            if self.inner == many.used:
                self.outer, self.inner = row + 1, 0
            if (
                many_rows.values.length >= self.most_rows
                or many_rows.size() + few_rows.size() >= self.most_bytes
            ):
                return True
        return False


@cython.final
cdef class MatchedValues(Matches):
    """One at a time, each decoded afresh, so that changing one changes no other."""

    cdef readonly tuple match
    cdef Bytes partner

    cdef int fill(self) except -1:
        if self.outer == self.streamed.used:
            return False
        cdef Bytes value = self.streamed.values
        cdef Bytes partner = self.partner if self.inner else self.buffered.values
        self.match = (
            self.keyed.key(),
            take_value(&value) if value else None,
            take_value(&partner) if partner else None,
        )
        self.partner = partner if self.buffered.size > 1 else self.buffered.values
        self.inner += 1
        if self.inner == self.buffered.used:
            self.outer, self.inner = self.outer + 1, 0
            if self.streamed.size > 1:
                self.streamed.values = value
        return True


cdef inline Matched next_batch(Groups groups) noexcept:
    cdef Matched batch = Matched(groups.at, groups.stream.entry.size, groups.left, groups.left)
    groups.left = 0
    return batch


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
        cdef Matched batch
        cdef Py_ssize_t blocks = 0
        self.held.size = 0
        while most and has_value(self.buffered):
            if self.held.size > self.memory:
                self.store = self.store if blocks else self.overflow()
                self.store.write(self.held.data[:self.held.size])
                self.held.size, blocks = 0, blocks + 1
            batch = next_batch(self.buffered)
            batch.used = min(batch.used, most)
            most -= batch.used
            put_bytes(self.held, &batch, sizeof(Matched))
            put_bytes(self.held, batch.values, batch.size)
        return blocks

    def run(self, Matches out, bint keeps_streamed, bint keeps_buffered, size_t most_matches):
        """Yields whenever `out` has enough."""
        cdef Groups streamed = self.streamed, buffered = self.buffered
        cdef Bytes at, end
        cdef Matched batch, partners
        cdef Py_ssize_t blocks, block
        cdef size_t fanout
        buffered.next_group()
        while True:
            streamed.next_group()
            while buffered.has_key and order_of(buffered, streamed) < 0:
                if keeps_buffered and buffered.key_position not in streamed.divided_keys:
                    while has_value(buffered):
                        out.begin(buffered, UNMATCHED, next_batch(buffered))
                        while out.fill():
                            yield
                buffered.next_group()
            if not streamed.has_key:
                return
            if not buffered.has_key or order_of(buffered, streamed):
                while keeps_streamed and has_value(streamed):
                    out.begin(streamed, next_batch(streamed), UNMATCHED)
                    while out.fill():
                        yield
                continue
            blocks = self.hold(most_matches)
            fanout = self.fanouts.get(streamed.key_position, 1) if self.fanouts else 1
            while most_matches and has_value(streamed):
                batch = next_batch(streamed)
                self.further_matches += batch.used * (fanout - 1)
                for block in range(blocks + 1):
                    at, end = self.held.data, self.held.data + self.held.size
                    if block < blocks:
                        stored = self.store.read(block)
                        at = <bytes>stored
                        end = at + len(stored)
                    while at < end:
                        memcpy(&partners, at, sizeof(Matched))
                        partners.values = at + sizeof(Matched)
                        at = partners.values + partners.size
                        out.begin(streamed, batch, partners)
                        while out.fill():
                            yield
            buffered.next_group()
