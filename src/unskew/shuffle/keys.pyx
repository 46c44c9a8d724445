"""Keys as bytes that are equal when the keys are, sort as they do, and are no prefix of another.

    None        NONE                                  sorts last, in either direction
    number      NUMBER, 8 bytes, text, 0              the double at or below it; then what is left
    str, bytes  STR or BYTES, text, 0                 bytes 0 and 1 in the text are escaped
    tuple       TUPLE, its items, END
    the rest    a tag from 16 up, one item            see `rare_keys`

A descending key is inverted. A key that its bytes do not give back, such as True, which shares
them with 1, is also stored as a value: its *spelling*.
"""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.math cimport fabs, floor, isnan
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr, memcpy, strlen

from unskew.shuffle.buffer cimport put_byte, put_bytes, room, swap_bytes

from importlib import import_module

from unskew.errors import RecordError

cdef uint64_t SIGN = <uint64_t>1 << 63
cdef double LAST_EXACT_INT = 2.0 ** 53
cdef object loaded_rare_keys = None


cdef object rare_keys():
    """It imports `decimal` and `uuid`, which a job with plain keys should not wait for."""
    global loaded_rare_keys
    if loaded_rare_keys is None:
        loaded_rare_keys = import_module("unskew.shuffle.rare_keys")
    return loaded_rare_keys


cdef int put_text(Buffer out, int tag, Bytes text, size_t size) except -1:
    cdef uint8_t* at = room(out, 2 * size + 2)
    cdef uint8_t byte
    at[0] = tag
    for index in range(size):
        byte = text[index]
        at += 1
        if byte < 2:
            at[0], at, byte = 1, at + 1, byte + 1
        at[0] = byte
    at[1] = 0
    out.size = at + 2 - out.data
    return 0


cdef int put_item(Buffer out, object key, Purpose purpose, int depth) except -1:
    cdef Py_ssize_t size
    cdef const char* text
    cdef int64_t number
    cdef int overflow, spelled = 0
    if type(key) is str:
        try:
            text = PyUnicode_AsUTF8AndSize(key, &size)
        except UnicodeEncodeError:
            key = (<str>key).encode("utf-8", "surrogatepass")
            text, size = key, len(key)
        return put_text(out, STR, <Bytes>text, size)
    if type(key) is int or type(key) is bool:
        number = PyLong_AsLongLongAndOverflow(key, &overflow)
        if not overflow:
            put_integer(out, number)
            return type(key) is bool or fabs(<double>number) >= LAST_EXACT_INT
    elif type(key) is tuple:
        if depth >= 100:
            raise RecordError("a key is nested past the limit of 100 levels; flatten it")
        put_byte(out, TUPLE)
        for item in <tuple>key:
            spelled |= put_item(out, item, purpose, depth + 1)
        put_byte(out, END)
        return spelled
    elif type(key) is bytes:
        return put_text(out, BYTES, <bytes>key, len(<bytes>key))
    elif type(key) is float:
        put_number(out, key, 0)
        return floor(key) == <double>key or isnan(key)
    elif key is None:
        return put_byte(out, NONE_DESCENDING if purpose == DESCENDING else NONE)
    simpler, encoded = rare_keys().simplify(key, purpose != GROUPING, encode)
    if encoded:
        put_bytes(out, <char*>simpler, len(simpler))
    else:
        put_item(out, simpler, purpose, depth)
    return 1


cdef int put_key(Buffer out, object key, Purpose purpose) except -1:
    """Returns whether the key needs a spelling."""
    cdef size_t start = out.size
    cdef int spelled = put_item(out, key, purpose, 0)
    if purpose == DESCENDING:
        invert(out, start)
    return spelled


cdef object take_key(Bytes* at):
    cdef int tag = at[0][0]
    cdef const char* text = <const char*>at[0] + 1
    cdef size_t size
    cdef uint64_t bits
    cdef double real
    at[0] += 1
    if tag == STR or tag == BYTES:
        size = strlen(text)
        at[0] += size + 1
        if memchr(text, 1, size):
            plain = text[:size].replace(b"\1\1", b"\0").replace(b"\1\2", b"\1")
            text, size = plain, len(plain)
        return text[:size] if tag == BYTES else PyUnicode_DecodeUTF8(text, size, "surrogatepass")
    if tag == NUMBER:
        bits = swap_bytes(load(text))
        bits = bits ^ SIGN if bits & SIGN else ~bits
        memcpy(&real, &bits, 8)
        at[0] += 9
        return <object>(<int64_t>real) if floor(real) == real else <object>real
    if tag == TUPLE:
        items = []
        while at[0][0] != END:
            items.append(take_key(at))
        at[0] += 1
        return tuple(items)
    return None


cdef int require_order(Bytes first, Bytes second, size_t size, bint descending) except -1:
    """Refuses two sort keys that first differ in the kind of an item, as Python would."""
    cdef uint8_t mask = 255 if descending else 0, tag = 0, other
    cdef size_t differs = 0, at = 0
    while differs < size and first[differs] == second[differs]:
        differs += 1
    while at < differs:
        tag, at = first[at] ^ mask, at + 1
        if tag == NUMBER or tag == STR or tag == BYTES:
            at += 8 if tag == NUMBER else 0
            while at < differs and first[at] != mask:
                at += 1
            at += 1
    if at == differs < size:
        tag, other = first[at] ^ mask, second[at] ^ mask
        if NUMBER <= tag < NONE and NUMBER <= other < NONE:
            raise rare_keys().unorderable(kind_name(tag), kind_name(other))
    return 0


cdef str kind_name(int tag):
    return rare_keys().KIND_NAMES.get(tag) or KeyTag(tag).name.lower()


def check_order(bytes first, bytes second, bint descending):
    require_order(first, second, min(len(first), len(second)), descending)


def encode(key):
    cdef Buffer out = Buffer()
    put_key(out, key, GROUPING)
    return out.data[:out.size]


def stable_hash(bytes encoded):
    """The 32 bits that decide an encoded key's partition."""
    return hash_bytes(encoded + bytes(16), len(encoded)) >> 32
