"""Encodes lines for the shuffle, so that they are partitioned and sorted as Hadoop would do it.

    position   [reducer, 4 bytes] [each order spec's field] key [the key's size, 4 bytes] [value]
    value      NONE if the line had no separator, FALSE if empty, an ASCII byte as itself, or BYTES

A position starts with the reducer only if `is_numbered`. It has the key's size only if there are
order specs, and the value only if values are sorted. A block holds whole lines with line feeds.
"""

cimport cython
from libc.stdint cimport int8_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from unskew.shuffle.buffer cimport (
    Buffer, Bytes, put_byte, put_bytes, put_varint, room, swap_bytes, take_varint,
)
from unskew.shuffle.fields cimport find, put_decimal
from unskew.shuffle.keys cimport BYTES, invert, put_text, scramble
from unskew.shuffle.stream cimport Groups
from unskew.shuffle.sort_buffer cimport SortBuffer
from unskew.shuffle.values cimport BYTES_VALUE, FALSE_VALUE, NONE_VALUE

cdef enum:
    MOST_SPECS = 64
    BLOCK_SIZE = 1 << 18

cdef struct Spec:
    size_t first_field, first_byte, last_field, last_byte
    bint is_numeric, is_reversed

cdef struct Separator:
    Bytes data
    size_t size


cdef inline Separator separator_of(bytes text) noexcept:
    return Separator(<Bytes><char*>text, len(text))


cdef inline Bytes find_separator(Bytes at, Bytes end, Separator separator) noexcept:
    at = find(at, end, separator.data[0])
    while separator.size > 1 and at < end:
        if <size_t>(end - at) >= separator.size and not memcmp(at, separator.data, separator.size):
            break
        at = find(at + 1, end, separator.data[0])
    return at


cdef inline Bytes fields_end(Bytes at, Bytes end, Separator separator, size_t fields) noexcept:
    """Where the separator after so many fields starts, or the end if there is none."""
    at = find_separator(at, end, separator)
    while fields > 1 and at < end:
        at, fields = find_separator(at + separator.size, end, separator), fields - 1
    return at


cdef inline Bytes field_start(Bytes key, Bytes end, Separator separator, size_t field) noexcept:
    if field == 1:
        return key
    key = fields_end(key, end, separator, field - 1)
    return key + separator.size if key < end else end


cdef inline Bytes spec_start(
    Spec* spec, Bytes key, Bytes end, Separator separator, Bytes* stop
) noexcept:
    """The start of the spec's bytes, or NULL if the key does not reach them."""
    cdef Bytes start = field_start(key, end, separator, spec.first_field), last
    if spec.first_byte > <size_t>(end - start):
        return NULL
    start, stop[0] = start + spec.first_byte - 1, end
    if spec.last_field:
        last = field_start(key, end, separator, spec.last_field)
        if spec.last_byte:
            stop[0] = last + min(spec.last_byte, <size_t>(end - last))
        else:
            stop[0] = find_separator(last, end, separator)
    stop[0] = max(start, stop[0])
    return start


cdef inline uint32_t java_hash(uint32_t state, Bytes at, Bytes end) noexcept:
    while at < end:
        state, at = 31 * state + <int8_t>at[0], at + 1
    return state


cdef uint32_t string_hash(Bytes at, Bytes end) except? 0:
    """Java's `String.hashCode`, which runs over UTF-16 code units."""
    cdef bytes units = at[:end - at].decode("utf-8", "replace").encode("utf-16-be")
    cdef uint32_t state = 0
    at = units
    for index in range(0, len(units), 2):
        state = 31 * state + (at[index] << 8 | at[index + 1])
    return state


cdef inline uint64_t wide_hash(uint64_t state, Bytes at, Bytes end) noexcept:
    while at < end:
        state, at = (state + at[0] + 1) * <uint64_t>0x100000001b3, at + 1
    return state


cdef inline int put_unescaped(Buffer out, Bytes at, Bytes end) except -1:
    cdef uint8_t* to = room(out, end - at)
    while at < end:
        to[0] = at[0]
        if at[0] == 1:
            at += 1
            to[0] = at[0] - 1
        to, at = to + 1, at + 1
    out.size = to - out.data
    return 0


@cython.final
cdef class LineCodec:
    """Turns lines into records of a sort buffer by a `KeyRules`, and sorted records into lines.

    If there is a `table`, it gives the reducer of each bucket of partition keys, in place of
    Hadoop's hash.
    """

    cdef object rules
    cdef Separator separator, field_separator
    cdef size_t key_fields, partition_count, order_count
    cdef Spec[MOST_SPECS] partition_specs, order_specs
    cdef bint hashes_text, sorts_values, is_numbered
    cdef uint32_t reducers
    cdef const uint32_t[::1] table

    def __init__(self, rules, bint is_numbered=False, uint32_t reducers=1, table=None):
        self.rules, self.is_numbered, self.reducers, self.table = rules, is_numbered, reducers, table
        self.separator = separator_of(rules.key_end.separator)
        self.key_fields = rules.key_end.key_fields
        self.field_separator = separator_of(rules.field_separator)
        self.hashes_text, self.sorts_values = rules.partition_specs == (), rules.sorts_values
        self.partition_count = len(rules.partition_specs or ())
        self.order_count = len(rules.order_specs)
        assert max(self.partition_count, self.order_count) <= MOST_SPECS
        for index, spec in enumerate(rules.partition_specs or ()):
            self.partition_specs[index] = spec._asdict()
        for index, spec in enumerate(rules.order_specs):
            self.order_specs[index] = spec._asdict()

    cdef inline size_t bucket_of(self, Bytes key, Bytes end, size_t buckets) noexcept:
        cdef uint64_t state = 0 if self.partition_count else wide_hash(0, key, end)
        cdef Bytes start, stop
        for index in range(self.partition_count):
            start = spec_start(&self.partition_specs[index], key, end, self.field_separator, &stop)
            if start:
                state = wide_hash(state, start, stop)
        return (scramble(state, 0) >> 32) * buckets >> 32

    cdef inline uint32_t reducer_of(self, Bytes key, Bytes end) except? 0xffffffff:
        cdef uint32_t state = 0
        cdef Bytes start, stop
        if self.reducers == 1:
            return 0
        if self.table is not None:
            return self.table[self.bucket_of(key, end, self.table.shape[0])]
        if self.hashes_text:
            state = string_hash(key, end)
        elif not self.partition_count:
            state = java_hash(1, key, end)
        for index in range(self.partition_count):
            start = spec_start(&self.partition_specs[index], key, end, self.field_separator, &stop)
            if start:
                state = java_hash(state, start, stop)
        return (state & 0x7fffffff) % self.reducers

    cdef int put_ordered(self, Buffer out, Bytes key, Bytes end) except -1:
        cdef Spec* spec
        cdef Bytes start, stop
        cdef size_t mark
        for index in range(self.order_count):
            spec, mark = &self.order_specs[index], out.size
            start = spec_start(spec, key, end, self.field_separator, &stop)
            if not start:
                put_byte(out, 0)
            elif spec.is_numeric:
                put_byte(out, 1)
                put_decimal(out, start, stop)
            else:
                put_text(out, 1, start, stop - start)
            if spec.is_reversed:
                invert(out, mark)
        mark = out.size
        put_text(out, BYTES, key, end - key)
        cdef uint32_t size = out.size - mark
        return put_bytes(out, &size, 4)

    def add(self, SortBuffer buffer, const uint8_t[::1] block):
        """Returns the offset to go on from if the buffer fills up, or else None."""
        cdef Bytes text = &block[0]
        cdef Bytes line = text, end = text + block.shape[0], line_end, key_end, value
        cdef Buffer staging = buffer.staging
        cdef size_t start, key_size
        cdef uint32_t reducer
        while line < end:
            line_end = find(line, end, c"\n")
            key_end = fields_end(line, line_end, self.separator, self.key_fields)
            value = key_end + self.separator.size if key_end < line_end else line_end
            start = staging.size
            if self.is_numbered:
                reducer = swap_bytes(self.reducer_of(line, key_end)) >> 32
                put_bytes(staging, &reducer, 4)
            if self.order_count:
                self.put_ordered(staging, line, key_end)
            else:
                put_text(staging, BYTES, line, key_end - line)
            key_size = staging.size - start
            if self.sorts_values:
                put_text(staging, BYTES, value, line_end - value)
            buffer.begin_value(start, key_size)
            if value == line_end:
                put_byte(staging, FALSE_VALUE if key_end < line_end else NONE_VALUE)
            elif value + 1 == line_end and value[0] < 128:
                put_byte(staging, value[0])
            else:
                put_byte(staging, BYTES_VALUE)
                put_varint(staging, line_end - value)
                put_bytes(staging, value, line_end - value)
            line = line_end + 1
            if buffer.end_record():
                return line - text
        return None

    def weigh(self, const uint8_t[::1] block, uint64_t[::1] loads):
        """Adds each line's size to the bucket of its partition key."""
        cdef Bytes line = &block[0], end = line + block.shape[0], line_end, key_end
        while line < end:
            line_end = find(line, end, c"\n")
            key_end = fields_end(line, line_end, self.separator, self.key_fields)
            loads[self.bucket_of(line, key_end, loads.shape[0])] += line_end - line + 1
            line = line_end + 1

    cdef inline int put_key_of(self, Buffer out, Bytes position, size_t length) except -1:
        cdef Bytes end = position + length
        cdef uint32_t size = length - 4 * self.is_numbered
        if self.order_count:
            end -= 4
            memcpy(&size, end, 4)
        return put_unescaped(out, end - size + 1, end - 1)

    def key_of(self, bytes encoded):
        cdef Buffer key = Buffer()
        self.put_key_of(key, encoded, len(encoded))
        return key.data[:key.size]

    def blocks(self, Groups groups, layout):
        """Yields the groups' records as blocks of lines, in the given `LineLayout`."""
        cdef Buffer out = Buffer(), key = Buffer()
        cdef bytes between = layout.separator or b""
        cdef Separator separator = separator_of(between)
        cdef bint has_values = layout.separator is not None, adds_separator = layout.adds_separator
        cdef Bytes at, value
        cdef size_t size, key_size
        while groups.next_group():
            key.size = 0
            self.put_key_of(key, groups.last.data, groups.head.key_length)
            key_size = key.size
            put_bytes(key, separator.data, separator.size)
            while groups.left or (groups.is_open and groups.load_entry()):
                value, at, size = groups.at, groups.at + 1, groups.at[0] < 128
                is_bare = value[0] == NONE_VALUE and not adds_separator
                put_bytes(out, key.data, key_size if is_bare else key.size)
                if value[0] == BYTES_VALUE:
                    size = take_varint(&at)
                    value, at = at, at + size
                if has_values and size:
                    put_bytes(out, value, size)
                put_byte(out, c"\n")
                groups.left -= 1
                if groups.stream.entry.size != 1:
                    groups.at = at
                if out.size >= BLOCK_SIZE:
                    yield out.data[:out.size]
                    out.size = 0
        if out.size:
            yield out.data[:out.size]


def reformat_lines(const uint8_t[::1] block, key_end_rule, layout):
    """Divides each line at its `KeyEnd`, and writes the key and value in the `LineLayout`."""
    cdef bytes old_separator = key_end_rule.separator, between = layout.separator or b""
    cdef Separator separator = separator_of(old_separator), new = separator_of(between)
    cdef size_t key_fields = key_end_rule.key_fields
    cdef bint has_values = layout.separator is not None
    cdef Buffer out = Buffer(block.shape[0])
    cdef Bytes line = &block[0], end = line + block.shape[0], line_end, key_end
    while line < end:
        line_end = find(line, end, c"\n")
        key_end = fields_end(line, line_end, separator, key_fields)
        put_bytes(out, line, key_end - line)
        put_bytes(out, new.data, new.size)
        if has_values and key_end < line_end:
            put_bytes(out, key_end + separator.size, line_end - key_end - separator.size)
        put_byte(out, c"\n")
        line = line_end + 1
    return out.data[:out.size]
