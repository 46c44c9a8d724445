"""Values as self-delimiting bytes: scalars and their tuples directly, the rest pickled."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from unskew.shuffle.buffer cimport put_byte, put_bytes, put_varint

from pickle import loads

from unskew.errors import RecordError
from unskew.shuffle.pickling import dump_value


cdef int put_sized(Buffer out, int tag, const char* data, size_t size) except -1:
    if size > 1 << 30:
        raise RecordError(f"a value takes {size:,} bytes, past the limit of 1 GB; divide it")
    put_byte(out, tag)
    put_varint(out, size)
    return put_bytes(out, data, size)


cdef int put_value(Buffer out, object value, object dumps, int depth) except -1:
    cdef int64_t number
    cdef int overflow
    cdef double real
    cdef Py_ssize_t size
    cdef const char* text
    if type(value) is int:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        if 0 <= number < 128:
            return put_byte(out, number)
        if not overflow:
            put_byte(out, INT_VALUE)
            return put_varint(out, (<uint64_t>number << 1) ^ <uint64_t>(number >> 63))
    elif type(value) is str:
        try:
            text = PyUnicode_AsUTF8AndSize(value, &size)
            return put_sized(out, STR_VALUE, text, size)
        except UnicodeEncodeError:
            pass  # pickle keeps lone surrogates
    elif type(value) is bytes:
        return put_sized(out, BYTES_VALUE, <bytes>value, len(<bytes>value))
    elif type(value) is float:
        real = value
        put_byte(out, FLOAT_VALUE)
        return put_bytes(out, &real, 8)
    elif type(value) is tuple and depth < 3:
        put_byte(out, TUPLE_VALUE)
        put_varint(out, len(<tuple>value))
        for item in <tuple>value:
            put_value(out, item, dumps, depth + 1)
        return 0
    elif value is None:
        return put_byte(out, NONE_VALUE)
    elif type(value) is bool:
        return put_byte(out, TRUE_VALUE if value is True else FALSE_VALUE)
    cdef bytes pickled = (dumps or dump_value)(value)
    return put_sized(out, PICKLED_VALUE, pickled, len(pickled))


cdef object take_value(Bytes* at):
    cdef int tag = at[0][0]
    cdef double real
    at[0] += 1
    if tag <= LAST_SHORT:
        if tag < 128:
            return tag
        return None if tag == NONE_VALUE else tag == TRUE_VALUE
    if tag == FLOAT_VALUE:
        memcpy(&real, at[0], 8)
        at[0] += 8
        return real
    cdef uint64_t size = take_varint(at)
    if tag == INT_VALUE:
        return <int64_t>(size >> 1) ^ -<int64_t>(size & 1)
    if tag == TUPLE_VALUE:
        return tuple([take_value(at) for _ in range(size)])
    cdef const char* data = <const char*>at[0]
    at[0] += size
    if tag == STR_VALUE:
        return PyUnicode_DecodeUTF8(data, size, NULL)
    if tag == BYTES_VALUE:
        return data[:size]
    try:
        return loads(data[:size])
    except Exception as error:
        raise RecordError(f"a value cannot be unpickled: {type(error).__name__}: {error}") from None


def pack(records, size_t most_records, size_t most_bytes, dumps=None):
    """Takes records from an iterator until either bound is met; returns their bytes and count."""
    cdef Buffer out = Buffer()
    cdef size_t count = 0
    for record in records:
        put_value(out, record, dumps, 0)
        count += 1
        if count >= most_records or out.size >= most_bytes:
            break
    return out.data[:out.size], count


def unpack(bytes packed):
    cdef Bytes at = packed
    cdef Bytes end = at + len(packed)
    records = []
    while at < end:
        records.append(take_value(&at))
    return records
