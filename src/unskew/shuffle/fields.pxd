from libc.stdint cimport uint32_t
from libc.string cimport memchr

from unskew.shuffle.buffer cimport Buffer, Bytes, put_byte, put_bytes, swap_bytes
from unskew.shuffle.keys cimport invert

cdef inline Bytes find(Bytes at, Bytes end, int byte) noexcept:
    cdef Bytes found = <Bytes>memchr(at, byte, end - at)
    return found if found else end

cdef inline Bytes skip_digits(Bytes at, Bytes end) noexcept:
    while at < end and c"0" <= at[0] <= c"9":
        at += 1
    return at

cdef inline Bytes put_decimal(Buffer out, Bytes at, Bytes end) except NULL:
    """Orders by a leading minus, digits and a fraction, exactly; else as zero. Returns their end."""
    cdef bint negative = at < end and at[0] == c"-"
    at += negative
    while at < end and at[0] == c"0":
        at += 1
    cdef Bytes point = skip_digits(at, end), stop = point
    if point < end and point[0] == c".":
        stop = skip_digits(point + 1, end)
    cdef Bytes last = stop
    while last > point and (last - 1)[0] <= c"0":
        last -= 1
    cdef uint32_t whole_digits = swap_bytes(point - at) >> 32
    put_byte(out, 1 if last == at else 0 if negative else 2)
    cdef size_t magnitude = out.size
    put_bytes(out, &whole_digits, 4)
    put_bytes(out, at, last - at)
    put_byte(out, 0)
    if negative and last > at:
        invert(out, magnitude)
    return stop
