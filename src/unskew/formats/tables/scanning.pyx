"""Finds the records of CSV and JSON Lines, and tells how a column's numbers are written."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memchr, memset

cpdef enum:
    INTEGER = 1  # that a float holds exactly
    LONG_INTEGER = 2
    FRACTION = 4  # 1.5 or 1e-5
    CODE = 8  # 1E5, which is a number only among fractions
    WORD = 16  # nan or inf
    OTHER = 32


cdef inline char* find(char* at, char* end, int byte) noexcept nogil:
    cdef char* found = <char*>memchr(at, byte, end - at) if byte >= 0 else NULL
    return found if found else end


cdef inline bint is_line_end(char byte) noexcept nogil:
    return byte == c"\n" or byte == c"\r"


cdef inline bint is_blank(
    char* at, char* stop, int delimiter, bint drops_delimiters, bint drops_spaces
) noexcept nogil:
    if drops_delimiters and at[0] == delimiter:
        while at < stop and at[0] == delimiter:
            at += 1
    elif drops_spaces:
        while at < stop and (at[0] == c" " or at[0] == c"\t") and at[0] != delimiter:
            at += 1
    return at == stop


def find_records(
    bytearray lines, int64_t[::1] starts, int delimiter, int quote,
    bint drops_delimiters, bint drops_spaces,
):
    cdef char* first = lines
    cdef char* end = first + len(lines)
    cdef char* at = first
    cdef char* record = first
    cdef char* opening = NULL
    cdef char* stop
    # The next of each, so that no byte is searched twice for the same thing.
    cdef char* feed = find(at, end, c"\n")
    cdef char* carriage = find(at, end, c"\r")
    cdef char* mark = find(at, end, quote)
    cdef Py_ssize_t count = 0
    cdef bint is_runaway = False
    with nogil:
        while record < end:
            if feed < at:
                feed = find(at, end, c"\n")
            if carriage < at:
                carriage = find(at, end, c"\r")
            stop = min(feed, carriage)
            if mark >= stop:
                if is_blank(record, stop, delimiter, drops_delimiters, drops_spaces):
                    memset(record, c"\n", stop - record)
                else:
                    starts[count] = record - first
                    count += 1
                record = at = stop + (stop < end)
                continue
            if mark == record or (mark - 1)[0] == delimiter:
                opening = mark
                mark = find(mark + 1, end, quote)
                while mark + 1 < end and mark[1] == quote:
                    mark = find(mark + 2, end, quote)
                if mark == end:
                    break
                if stop < mark < end - 1 and mark[1] != delimiter and not is_line_end(mark[1]):
                    is_runaway = True
                    break
            at = mark + 1
            if at + 1 < end and at[0] == delimiter and at[1] == quote:  # which saves a search
                mark = at + 1
            else:
                mark = find(at, end, quote)
    return count, record - first, opening - first if record < end else -1, is_runaway


cdef inline const char* after_digits(const char* at, const char* end) noexcept nogil:
    while at < end and c"0" <= at[0] <= c"9":
        at += 1
    return at


cdef inline int number_shape(const char* at, const char* end) noexcept nogil:
    cdef bint has_plus = at[0] == c"+", has_point, has_sign
    cdef const char* digits = at + (has_plus or at[0] == c"-")
    cdef int64_t value = 0
    at = after_digits(digits, end)
    if at - digits > 1 and digits[0] == c"0":
        return OTHER
    if at == end:
        if has_plus or at == digits:
            return OTHER
        if at - digits != 16:
            return INTEGER if at - digits < 16 else LONG_INTEGER
        while digits < end:
            value, digits = 10 * value + digits[0] - c"0", digits + 1
        return INTEGER if value <= <int64_t>1 << 53 else LONG_INTEGER
    if at == digits and (at[0] | 32 == c"n" or at[0] | 32 == c"i"):
        return WORD
    if at - digits > 16:
        return OTHER
    has_point = at[0] == c"."
    if has_point:
        at = after_digits(at + 1, end)
    if at - digits == has_point or (at < end and (at[0] | 32 != c"e" or at + 1 == end)):
        return OTHER
    if at == end:
        return FRACTION
    has_sign = at[1] == c"+" or at[1] == c"-"
    digits = at + 1 + has_sign
    if digits == end or after_digits(digits, end) != end or end - digits > 3:
        return OTHER
    if has_point or has_sign:
        return FRACTION
    return CODE if end - digits < 3 or digits[0] < c"3" else OTHER


def number_shapes(const int32_t[::1] offsets, const unsigned char[::1] data):
    cdef int shapes = 0
    cdef Py_ssize_t row
    cdef const char* text = <const char*>&data[0]
    for row in range(offsets.shape[0] - 1):
        if offsets[row] < offsets[row + 1]:
            shapes |= number_shape(text + offsets[row], text + offsets[row + 1])
            if shapes & OTHER:
                break
    return shapes
