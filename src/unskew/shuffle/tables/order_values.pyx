"""The values of `order_by`, and the sort of a key's rows by them.

An order value is a rank of 8 bytes and then a rest. The rank settles most comparisons, as a number.
If the order is one column of words, the rest is empty, or one byte for a null. If more columns
follow such a one, the rest is whether that is null, and their encoding. Otherwise it encodes them all.
"""

from libc.stdint cimport UINT64_MAX
from libc.string cimport memcpy, memset

from unskew.shuffle.buffer cimport (
    Bytes, leading_zeros, load, load_first, prefetch, put_byte, put_bytes, room, swap_bytes,
)
from unskew.shuffle.tables.builders cimport count_rows, extend, store
from unskew.shuffle.tables.columns cimport (
    BINARY, STRUCT, UNSIGNED, is_null, is_word, offset_at, rank_at,
)
from unskew.shuffle.tables.positions cimport put_columns_from

cdef enum:
    MOST_BITS = 11
    FEW = 24

cdef struct Item:
    uint64_t head  # the eight bytes that are being compared
    uint32_t row

cdef struct Rest:
    Bytes data
    size_t size


cdef Builder order_builder(bint is_one_word):
    columns = [(UNSIGNED, 8, 1, False), (BINARY, 8, 1, False)][:2 - is_one_word]
    return Builder([(STRUCT, 0, 1 + len(columns), False), *columns])


cdef int add_order_values(Builder order, Columns source, uint32_t* rows, size_t count) except -1:
    cdef Builder ranks = order.children[0], rests = order.children[len(order.children) - 1]
    cdef uint64_t* added = <uint64_t*>extend(ranks.data, 8 * count)
    cdef Column first = source.first[0]
    cdef size_t index, row, start
    cdef bint is_ranked = source.end > source.first + 1 and is_word(first.kind, first.width)
    order.length += count
    if is_word(first.kind, first.width):
        for index in range(count):
            row = first.offset + rows[index]
            added[index] = UINT64_MAX if is_null(&first, row) else rank_at(&first, row)
    if rests is ranks and first.validity != NULL:
        for index in range(count):
            count_rows(ranks, 1, not is_null(&first, first.offset + rows[index]))
        return 0
    count_rows(ranks, count, True)
    if rests is ranks:
        return 0
    for index in range(count):
        start = rests.data.size
        if is_ranked:
            put_byte(rests.data, is_null(&first, first.offset + rows[index]))
        put_columns_from(rests.data, source.first + is_ranked, source.end, rows[index])
        store(extend(rests.offsets, 8), rests.data.size)
        if not is_word(first.kind, first.width):
            added[index] = swap_bytes(load_first(rests.data.data + start, rests.data.size - start))
    return count_rows(rests, count, True)


cdef inline uint64_t rank_in(Column* order, size_t row) noexcept:
    return UINT64_MAX if is_null(order + 1, row) else load(order[1].data + 8 * row)


cdef inline Rest rest_in(Column* order, size_t row) noexcept:
    if order.extent == 2:
        return Rest(<Bytes>b"\1\0\0\0\0\0\0\0", is_null(order + 1, row))
    cdef size_t start = offset_at(order + 2, row)
    return Rest(order[2].data + start, offset_at(order + 2, row + 1) - start)


cdef int put_order_value(Buffer out, Column* order, size_t row) except -1:
    cdef Rest rest = rest_in(order, row)
    store(extend(out, 8), swap_bytes(rank_in(order, row)))
    return put_bytes(out, rest.data, rest.size)


cdef int sort_rows(
    Column* order, uint64_t* ties, uint32_t* rows, size_t count, Buffer scratch
) except -1:
    """Rows with equal values go by `ties`, or without those stay in their order."""
    cdef Item* items = <Item*>room(scratch, 2 * count * sizeof(Item))
    cdef size_t index
    for index in range(count):
        prefetch(order[1].data + 8 * <size_t>rows[min(index + 32, count - 1)])
        items[index] = Item(rank_in(order, rows[index]), rows[index])
    sort_heads(items, items + count, count)
    if ties != NULL or order.extent > 2 or order[1].validity != NULL:
        sort_equal_heads(order, ties, items, count)
    for index in range(count):
        rows[index] = items[index].row
    return 0


cdef int sort_equal_heads(Column* order, uint64_t* ties, Item* items, size_t count) except -1:
    """By their rests, eight bytes at a time. No rest begins another, so padding is harmless."""
    cdef size_t start = 0, end = count, depth = 0, stop, index, longest
    cdef Rest rest
    unsettled = []
    while True:
        while start < end:
            stop, longest = start + 1, 0
            while stop < end and items[stop].head == items[start].head:
                stop += 1
            if stop - start > 1:
                for index in range(start, stop):
                    rest = rest_in(order, items[index].row)
                    longest = max(longest, rest.size)
                    items[index].head = swap_bytes(load_first(rest.data + depth, rest.size - depth))
                if longest > depth:
                    unsettled.append((start, stop, depth + 8))
                elif ties != NULL:
                    for index in range(start, stop):
                        items[index].head = ties[items[index].row]
                sort_heads(items + start, items + count, stop - start)
            start = stop
        if not unsettled:
            return 0
        start, end, depth = unsettled.pop()


cdef void sort_heads(Item* items, Item* spare, size_t count) noexcept:
    """A stable radix sort, highest bits first, whose small buckets an insertion sort finishes."""
    cdef size_t index, at
    cdef Item item
    if count > FEW and not distribute(items, spare, count):
        return
    for index in range(1, count):
        item, at = items[index], index
        while at and item.head < items[at - 1].head:
            items[at] = items[at - 1]
            at -= 1
        items[at] = item


cdef bint distribute(Item* items, Item* spare, size_t count) noexcept:
    """Returns whether any small bucket may be left to sort."""
    cdef uint32_t[(1 << MOST_BITS) + 1] starts
    cdef uint64_t least = items[0].head, most = least
    cdef size_t index, bucket, start = 0
    cdef bint is_sorted = True
    for index in range(1, count):
        is_sorted &= most <= items[index].head
        least, most = min(least, items[index].head), max(most, items[index].head)
    if is_sorted:
        return False
    cdef int bits = min(<int>MOST_BITS, 64 - leading_zeros(count))
    cdef int shift = max(0, 64 - leading_zeros(most - least) - bits)
    cdef size_t buckets = ((most - least) >> shift) + 1
    memset(starts, 0, 4 * (buckets + 1))
    for index in range(count):
        starts[((items[index].head - least) >> shift) + 1] += 1
    for bucket in range(buckets):
        starts[bucket + 1] += starts[bucket]
    for index in range(count):
        bucket = (items[index].head - least) >> shift
        spare[starts[bucket]] = items[index]
        starts[bucket] += 1
    memcpy(items, spare, count * sizeof(Item))
    for bucket in range(buckets if shift else 0):
        if starts[bucket] - start > FEW:
            distribute(items + start, spare, starts[bucket] - start)
        start = starts[bucket]
    return shift > 0
