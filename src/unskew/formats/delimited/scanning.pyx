"""Finds the records of CSV and JSON Lines, and tells how a column's numbers are written."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memchr, memcmp, memset

cpdef enum:
    INTEGER = 1  # that a float holds exactly
    LONG_INTEGER = 2
    FRACTION = 4  # 1.5 or 1e-5
    CODE = 8  # 1E5, which is a number only among fractions
    WORD = 16  # nan or inf
    OTHER = 32

cpdef enum:  # why a scan stopped before the end
    OPEN_QUOTE = 1
    RUNAWAY_QUOTE = 2
    ESCAPED_QUOTE = 3

cpdef enum:  # records that are not rows
    COMMENT = 1
    HEADER = 2
    EMPTY = 3


cdef inline char* find(char* at, char* end, int byte) noexcept nogil:
    cdef char* found = <char*>memchr(at, byte, end - at) if byte < 256 else NULL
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


cdef inline bint opens_field(char* mark, char* record, int delimiter, bint is_spaced) noexcept nogil:
    if mark == record or (mark - 1)[0] == delimiter:
        return True
    while is_spaced and mark - 1 > record and (mark - 1)[0] == c" ":
        mark -= 1
    return (mark - 1)[0] == delimiter


cdef inline bint ends_field(char* at, char* end, int delimiter) noexcept nogil:
    return at == end or at[0] == delimiter or is_line_end(at[0])


cdef inline bint is_escaped(char* mark, int escape) noexcept nogil:
    """The opening quote ends the search."""
    cdef char* at = mark - 1
    while at[0] == escape:
        at -= 1
    return (mark - at) % 2 == 0


cdef inline char* closing_quote(char* opening, char* end, int quote, int escape) noexcept nogil:
    cdef char* mark = find(opening + 1, end, quote)
    while mark < end:
        if escape < 256 and is_escaped(mark, escape):
            mark = find(mark + 1, end, quote)
        elif mark + 1 < end and mark[1] == quote:
            mark = find(mark + 2, end, quote)
        else:
            break
    return mark


cdef inline char* after_spaces(char* at, char* end) noexcept nogil:
    while at < end and at[0] == c" ":
        at += 1
    return at


def find_records(
    bytearray lines, int64_t[::1] starts, int delimiter, int quote, int escape, int comment,
    bint is_spaced, bint drops_spaces, bint drops_non_rows,
):
    cdef char* first = lines
    cdef char* end = first + len(lines)
    cdef char* at = first
    cdef char* record = first
    cdef char* opening = first
    cdef char* stop
    # The next of each, so that no byte is searched twice for the same thing.
    cdef char* feed = find(at, end, c"\n")
    cdef char* carriage = find(at, end, c"\r")
    cdef char* mark = find(at, end, quote)
    cdef Py_ssize_t count = 0
    cdef int trouble = 0
    with nogil:
        while record < end:
            if feed < at:
                feed = find(at, end, c"\n")
            if carriage < at:
                carriage = find(at, end, c"\r")
            stop = min(feed, carriage)
            if mark < stop and record[0] == comment:
                mark = find(stop, end, quote)
            if mark >= stop:
                if is_blank(record, stop, delimiter, drops_non_rows, drops_spaces) or (
                    drops_non_rows and record[0] == comment
                ):
                    memset(record, c"\n", stop - record)
                else:
                    starts[count] = record - first
                    count += 1
                record = at = stop + (stop < end)
                continue
            if opens_field(mark, record, delimiter, is_spaced):
                opening, mark = mark, closing_quote(mark, end, quote, escape)
                if mark == end:
                    trouble = OPEN_QUOTE
                    break
                if (stop < mark or (mark - 1)[0] == c"\\") and not ends_field(
                    mark + 1, end, delimiter
                ):
                    if escape == 256 and (mark - 1)[0] == c"\\":
                        if not ends_field(after_spaces(mark + 1, end), end, delimiter):
                            trouble = ESCAPED_QUOTE
                            break
                    if stop < mark:
                        trouble = RUNAWAY_QUOTE
                        break
            at = mark + 1
            if at + 1 < end and at[0] == delimiter and at[1] == quote:  # which saves a search
                mark = at + 1
            else:
                mark = find(at, end, quote)
    return count, record - first, opening - first, trouble


def find_non_rows(
    bytearray lines, int64_t offset, const int64_t[::1] starts, uint8_t[::1] kinds,
    bytes header, int comment, int delimiter,
):
    cdef char* first = lines
    cdef char* end = first + len(lines)
    cdef char* names = header
    cdef char* at
    cdef Py_ssize_t row, size = len(header), count = 0
    with nogil:
        for row in range(starts.shape[0]):
            at = first + (starts[row] - offset)
            if at[0] == delimiter:
                while at < end and at[0] == delimiter:
                    at += 1
                if at == end or is_line_end(at[0]):
                    kinds[row], count = EMPTY, count + 1
                    continue
                at = first + (starts[row] - offset)
            # Files that were joined end to end keep their byte-order marks.
            if at[0] == <char>0xEF and end - at > 3 and memcmp(at, b"\xef\xbb\xbf", 3) == 0:
                at += 3
            if at[0] == comment:
                kinds[row], count = COMMENT, count + 1
            elif at[0] == names[0] and 0 < size <= end - at and memcmp(at, names, size) == 0:
                if at + size == end or is_line_end(at[size]):
                    kinds[row], count = HEADER, count + 1
    return count


def standardise(const uint8_t[::1] lines, int delimiter, int quote, int escape, bint is_spaced):
    cdef bytearray result = bytearray(2 * lines.shape[0])
    cdef char* out = result
    cdef Py_ssize_t at = 0, size = 0, end = lines.shape[0]
    cdef bint is_quoted = False, is_first = True
    cdef int byte, following
    with nogil:
        while at < end:
            byte, following = lines[at], lines[at + 1] if at + 1 < end else -1
            at += 1
            if is_quoted:
                if following == quote and (byte == quote or byte == escape):
                    out[size], byte = quote, quote
                    at, size = at + 1, size + 1
                elif byte == escape and following == escape:
                    at += 1
                elif byte == quote:
                    is_quoted = False
            elif byte == escape and following == quote and not is_first:
                continue
            elif byte == escape and following == quote:
                # Alone at the start of a field, the quote would open it. This spells it `""""`.
                memset(out + size, quote, 3)
                at, size, byte, is_first = at + 1, size + 3, quote, False
            else:
                is_quoted = is_first and byte == quote
                is_first = byte == delimiter or is_line_end(byte)
                while is_spaced and byte == delimiter and at < end and lines[at] == c" ":
                    at += 1
            out[size] = byte
            size += 1
    del result[size:]
    return result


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
