"""Entries in the order of their positions, seen as groups of Python values."""

cimport cython
from libc.string cimport memcmp
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from unskew.shuffle.buffer cimport put_bytes
from unskew.shuffle.keys cimport invert, require_order, take_key
from unskew.shuffle.values cimport take_value

from operator import add
from time import sleep

from unskew.errors import RecordError
from unskew.shuffle import blocks

cdef object ADD = add, UNKNOWN = object()


cdef class Stream:
    cdef int advance(self) except -1:
        """Loads the next entry, which is valid until the one after. Returns 0 at the end."""
        raise NotImplementedError

    cdef Entry* last_before(self, Bound* stop) except NULL:
        """If it `has_ranges`: the entry's last value before the stop, and the count up to that."""
        raise NotImplementedError

    def outlines(self):
        """For each entry: the fields of the `Cut` before it, its records and its size."""
        cdef Entry* entry = &self.entry
        while self.advance():
            position = entry.position[:entry.length]
            yield position, entry.origin, entry.ordinal, entry.key_length, entry.count, entry.size


cdef object key_of(Entry* entry, Stream stream):
    cdef Bytes at = entry.spelling
    cdef Buffer upright
    if entry.spelling_length:
        return take_value(&at)
    at = entry.position + stream.prefix_size
    if stream.decode is not None:
        return stream.decode(at[:entry.key_length - stream.prefix_size])
    if stream.descending:
        upright = Buffer()
        put_bytes(upright, at, entry.key_length)
        invert(upright, 0)
        at = upright.data
    return take_key(&at)


cdef int await_turn(Groups groups) except -1:
    """A reducer's threads may share its values, and one may lose the GIL in the middle of a value."""
    while groups.is_being_read:
        sleep(0.0001)
    return 0


@cython.final
cdef class Groups:
    """Iterates `(key, values)`. With `ordered`, refuses sort keys that cannot be compared.

    An entry is checked against the stop and claimed with no bytecode in between, so another
    thread may call `stop_at` at any moment.
    """

    def __init__(self, Stream stream, bint ordered=False):
        self.stream, self.ordered = stream, ordered
        self.last, self.spelling = Buffer(), Buffer()
        self.divided_keys = frozenset()

    def claim(self):
        """The point before the last claim, as the fields of a `Cut`; None before and after the data."""
        if self.has_key:
            position = self.last_position
            return position, self.claimed_origin, self.claimed_ordinal, self.head.key_length

    def stop_at(self, cut, divided_keys):
        """Ends the data at this cut, unless that is too late."""
        cdef Bound stop = bound_of(cut)
        cdef Entry claimed
        claimed.position, claimed.length = self.last.data, self.last.size
        claimed.origin, claimed.ordinal = self.claimed_origin, self.claimed_ordinal
        if not self.has_key or compare_to(&claimed, &stop) >= 0:
            return False
        self.stop, self.stop_cut, self.divided_keys = stop, cut, divided_keys
        return True

    cdef inline bint is_past_stop(self) noexcept:
        return self.stop.position != NULL and compare_to(&self.stream.entry, &self.stop) >= 0

    cdef inline int claim_entry(self) except -1:
        cdef Entry* entry = &self.stream.entry
        cdef Entry* last = self.stream.last_before(&self.stop) if self.stream.has_ranges else entry
        self.at, self.is_open = entry.values, True
        self.left = self.claimed_count = last.count
        self.claimed_origin, self.claimed_ordinal = last.origin, last.ordinal
        self.records += last.count
        self.entries += 1
        self.size += entry.length + entry.size
        if last.length > last.key_length:
            self.last.size = 0
            put_bytes(self.last, last.position, last.length)
        return 0

    cdef int time_key(self) except -1:
        cdef timespec clock
        clock_gettime(CLOCK_MONOTONIC, &clock)
        cdef double now_s = clock.tv_sec + clock.tv_nsec / 1e9 - <double>blocks.waited_s
        if self.has_key and now_s - self.began_s > self.slowest_s:
            self.slowest_s = now_s - self.began_s
            self.slowest = self.slowest_s, self.records - self.began_records, self.key()
        self.began_s, self.began_records = now_s, self.records
        return 0

    cpdef bint seal(self) except -1:
        """Claims the rest of the current group. Returns whether other spans have slices of it."""
        await_turn(self)
        while self.is_open:
            self.load_entry()
        self.left = 0
        return self.divided_keys and self.key_position in self.divided_keys

    cdef int load_entry(self) except -1:
        """Returns whether the open group goes on."""
        cdef Entry* entry = &self.stream.entry
        cdef size_t skip
        if self.failure is not None:
            raise self.failure  # a reducer that caught it must not cut the data short
        try:
            self.has_next = self.stream.advance() and not self.is_past_stop()
            if not self.has_next:
                self.is_open = False
                return 0
            self.is_open = (
                entry.key_length == self.head.key_length
                and memcmp(entry.position, self.last.data, entry.key_length) == 0
            )
            if self.first_position is None:
                self.first_position = entry.position[:entry.length]
            elif self.ordered and (self.is_open or entry.length == entry.key_length):
                skip = entry.key_length if self.is_open else 0
                require_order(
                    self.last.data + skip, entry.position + skip,
                    min(self.last.size, entry.length) - skip, self.stream.descending,
                )
        except BaseException as error:
            self.failure = error
            raise
        if self.is_open:
            self.claim_entry()
        return self.is_open

    cdef int next_group(self) except -1:
        cdef Entry* entry = &self.stream.entry
        await_turn(self)
        if self.serial == 0:
            self.load_entry()
        while self.is_open:
            self.load_entry()
        if self.times_keys:
            self.time_key()
        self.serial += 1
        self.has_next = self.has_next and not self.is_past_stop()
        self.left, self.has_key = 0, self.has_next
        if not self.has_next:
            return 0
        self.last.size = self.spelling.size = 0
        put_bytes(self.last, entry.position, entry.key_length)
        if entry.spelling_length:
            put_bytes(self.spelling, entry.spelling, entry.spelling_length)
        self.head, self.cached_key = entry[0], UNKNOWN
        self.claim_entry()
        if self.on_key is not None:
            self.on_key()
        return 1

    cdef inline object take(self):
        cdef Bytes at = self.at
        self.left -= 1
        return take_value(&at if self.stream.entry.size == 1 else &self.at)

    cdef object values(self):
        cdef Values values = Values.__new__(Values)
        values.groups, values.serial = self, self.serial
        return values

    cpdef object key(self):
        """The current group's key, as its first record spelled it."""
        if self.cached_key is UNKNOWN:
            self.head.position, self.head.spelling = self.last.data, self.spelling.data
            self.cached_key = key_of(&self.head, self.stream)
        return self.cached_key

    def peek_key(self):
        """As `key`, for any thread. It decodes a copy, since the task may move on meanwhile."""
        cdef Entry head = self.head
        position, spelling = self.last_position, self.spelling.data[:self.spelling.size]
        head.position, head.spelling = position, spelling
        return key_of(&head, self.stream) if self.cached_key is UNKNOWN else self.cached_key

    cpdef object fold(self, op):
        """The current group's values folded by `op`, or with None the first of them."""
        result = self.take()
        while op is not None and has_value(self):
            if op is not ADD:
                result = op(result, self.take())
            elif self.stream.entry.size == 1 and type(result) is int and self.at[0] < 128:
                result, self.left = result + self.left * self.at[0], 0
            else:
                result = result + self.take()
        return result

    @property
    def last_position(self):
        return self.last.data[:self.last.size]

    @property
    def key_position(self):
        return self.last.data[:self.head.key_length]

    def __iter__(self):
        return self

    def __next__(self):
        if not self.next_group():
            raise StopIteration
        return self.key(), self.values()

    def folded(self, op, keep_slice):
        while self.next_group():
            result = self.fold(op)
            if self.seal():
                keep_slice(self, [result])
            else:
                yield self.key(), result

    def sizes(self):
        """Each key's number of records, and its encoding."""
        while self.next_group():
            count = self.left
            while self.load_entry():
                count += self.left
            yield count, self.last.data[self.stream.prefix_size:self.head.key_length]

    def flattened(self):
        while self.next_group():
            while has_value(self):
                yield self.take()


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Values:
    cdef Groups groups
    cdef uint64_t serial
    cdef bint exhausted
    cdef object repeated
    cdef size_t repeats

    def __iter__(self):
        return self

    def __next__(self):
        if self.groups.is_being_read:  # the call alone would cost a word count 1%
            await_turn(self.groups)
        if self.repeats:
            self.repeats -= 1
            return self.repeated
        if self.serial == self.groups.serial:
            self.groups.is_being_read = True
            try:
                if has_value(self.groups):
                    value = self.groups.take()
                    if self.groups.stream.entry.size == 1:
                        self.repeated, self.repeats, self.groups.left = value, self.groups.left, 0
                    return value
            finally:
                self.groups.is_being_read = False
            self.exhausted = True
        elif not self.exhausted:
            raise RecordError("a group's values were read after its end; keep list(values) instead")
        raise StopIteration

    def __str__(self):
        raise RecordError("a group's values are a one-pass iterator; use list(values) instead")

    def __reduce__(self):
        return str(self)  # raises the same error
