from unskew.shuffle.buffer cimport Buffer, Bytes, take_varint

cdef enum ValueTag:
    # A tag below 128 is that integer. Up to LAST_SHORT, the tag is the whole value.
    NONE_VALUE = 128
    FALSE_VALUE = 129
    TRUE_VALUE = 130
    LAST_SHORT = 130
    INT_VALUE = 131
    FLOAT_VALUE = 132
    TUPLE_VALUE = 133
    STR_VALUE = 134
    BYTES_VALUE = 135
    PICKLED_VALUE = 136

cdef int put_value(Buffer out, object value, object dumps, int depth) except -1
cdef object take_value(Bytes* at)

cdef inline Bytes skip_value(Bytes at) noexcept:
    cdef size_t left = 1, size
    cdef int tag
    while left:
        tag, at, left = at[0], at + 1, left - 1
        if tag == FLOAT_VALUE:
            at += 8
        elif tag > LAST_SHORT:
            size = take_varint(&at)
            if tag == TUPLE_VALUE:
                left += size
            elif tag != INT_VALUE:
                at += size
    return at
