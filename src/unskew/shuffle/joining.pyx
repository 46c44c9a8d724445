"""Joins two merges. The driver's values are claimed and may be cut; its partner only follows."""

cimport cython

from unskew.shuffle.buffer cimport Buffer, Bytes, put_bytes
from unskew.shuffle.stream cimport Groups, compare, has_value
from unskew.shuffle.tables.cells cimport Builder
from unskew.shuffle.values cimport skip_value, take_value


cdef class Matches:
    cdef public size_t most_rows, most_bytes

    cdef int add(self, Groups keyed, Bytes driven, Bytes partner) except -1:
        """A side with no value is NULL. Returns whether there are enough for now."""
        raise NotImplementedError


@cython.final
cdef class MatchedRows(Matches):
    cdef Builder driven, partners

    def __init__(self, Builder driven, Builder partners):
        self.driven, self.partners = driven, partners

    cdef int add(self, Groups keyed, Bytes driven, Bytes partner) except -1:
        if driven:
            self.driven.add_row(driven)
        else:
            self.driven.add_nulls()
        if partner:
            self.partners.add_row(partner)
        else:
            self.partners.add_nulls()
        return (
            self.driven.length >= self.most_rows
            or self.driven.size + self.partners.size >= self.most_bytes
        )


@cython.final
cdef class MatchedValues(Matches):
    """One at a time, each decoded afresh, so that changing one changes no other."""

    cdef readonly tuple match

    cdef int add(self, Groups keyed, Bytes driven, Bytes partner) except -1:
        self.match = (
            keyed.key(),
            take_value(&driven) if driven else None,
            take_value(&partner) if partner else None,
        )
        return True


cdef inline Bytes next_value(Groups groups) noexcept:
    cdef Bytes at = groups.at
    groups.left -= 1
    if groups.left and groups.stream.entry.size > 1:
        groups.at = skip_value(at)
    return at


cdef inline int order_of(Groups partner, Groups driver) noexcept:
    """Against the driver's key, or once that has ended, against the place where it was cut."""
    if driver.has_key:
        return compare(partner.last.data, partner.last.size, driver.last.data, driver.last.size)
    if driver.stop is None:
        return -1
    return compare(partner.last.data, partner.last.size, driver.stop, len(driver.stop))


@cython.final
cdef class Joiner:
    """A key's partners are held in `memory`, and beyond it in blocks of a new `overflow()`.

    `fanouts` has the partners that the planner counted for each of some keys' driven values.
    """

    cdef Groups driver, partner
    cdef Buffer held
    cdef size_t memory
    cdef object overflow, store
    cdef dict fanouts
    cdef readonly size_t further_matches  # beyond one for each driven value, by the fanouts

    def __init__(self, Groups driver, Groups partner, size_t memory, overflow, dict fanouts):
        self.driver, self.partner, self.memory = driver, partner, memory
        self.overflow, self.fanouts, self.held = overflow, fanouts, Buffer()

    cdef Py_ssize_t hold(self, size_t most) except -1:
        """Returns the number of blocks that went to the store."""
        cdef Bytes value
        cdef Py_ssize_t blocks = 0
        self.held.size = 8  # a cell is loaded from its end
        while most and has_value(self.partner):
            if self.held.size > self.memory:
                self.store = self.store if blocks else self.overflow()
                self.store.write(self.held.data[:self.held.size])
                self.held.size, blocks = 8, blocks + 1
            value, most = next_value(self.partner), most - 1
            put_bytes(self.held, value, skip_value(value) - value)
        return blocks

    def run(self, Matches out, bint keeps_driven, bint keeps_partners, size_t most_partners):
        """Yields whenever `out` has enough."""
        cdef Groups driver = self.driver, partner = self.partner
        cdef Bytes start, end, at, value, first_value
        cdef Py_ssize_t blocks, block
        cdef size_t count, fanout
        partner.next_group()
        while True:
            driver.next_group()
            while partner.has_key and order_of(partner, driver) < 0:
                if keeps_partners and partner.key_position not in driver.divided_keys:
                    while has_value(partner):
                        if out.add(partner, NULL, next_value(partner)):
                            yield
                partner.next_group()
            if not driver.has_key:
                return
            if not partner.has_key or order_of(partner, driver):
                while keeps_driven and has_value(driver):
                    if out.add(driver, next_value(driver), NULL):
                        yield
                continue
            blocks = self.hold(most_partners)
            fanout = self.fanouts.get(driver.key_position, 1) if self.fanouts else 1
            while most_partners and has_value(driver):
                self.further_matches += driver.left * (fanout - 1)
                first_value, count = driver.at, driver.left
                for block in range(blocks + 1):
                    start, end = self.held.data, self.held.data + self.held.size
                    if block < blocks:
                        stored = self.store.read(block)
                        start = <bytes>stored
                        end = start + len(stored)
                    driver.at, driver.left = first_value, count
                    while driver.left:
                        value, at = next_value(driver), start + 8
                        while at < end:
                            if out.add(driver, value, at):
                                yield
                            at = skip_value(at)
            partner.next_group()
