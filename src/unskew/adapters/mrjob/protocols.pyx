"""Encodes and decodes a block of lines at a time with an MRJob's protocols.

Encoding is most of what a light job costs. Every JSON library that mrjob may choose spells plain
text and whole numbers alike, so those are done here, and all else by the job's own protocol.
"""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject
from cpython.unicode cimport PyUnicode_DecodeASCII
from libc.stdint cimport uint8_t
from libc.string cimport memcmp

from unskew.shuffle.buffer cimport Buffer, Bytes, put_byte, put_bytes
from unskew.shuffle.fields cimport find, skip_digits

cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(PyObject*)
    void* PyUnicode_DATA(PyObject*)


cdef object json_protocol(method):
    """The method's protocol, if it is one of mrjob's own for a key and a value in JSON."""
    protocol = getattr(method, "__self__", None)
    is_stock = type(protocol).__module__ == "mrjob.protocol"
    return protocol if is_stock and type(protocol).__name__.endswith("JSONProtocol") else None


cdef inline bint is_plain(Bytes at, Bytes end) noexcept:
    while at < end and 32 <= at[0] < 127 and at[0] not in b'"\\/':
        at += 1
    return at == end


@cython.final
cdef class ProtocolOutput:
    """Collects a task's output: its encoded pairs, and whatever it prints between them."""

    cdef Buffer out

    def __init__(self):
        self.out = Buffer()

    def write(self, bytes data):
        put_bytes(self.out, <char*>data, len(data))

    def take(self, bint is_over):
        """Removes and returns the complete lines. If `is_over`, it completes the last one."""
        cdef Buffer out = self.out
        if is_over and out.size and out.data[out.size - 1] != c"\n":
            put_byte(out, c"\n")
        cdef size_t stop = out.size
        while stop and out.data[stop - 1] != c"\n":
            stop -= 1
        block, rest = out.data[:stop], out.data[stop:out.size]
        out.size = 0
        self.write(rest)
        return block

    def fill(self, pairs, write, size_t enough):
        """Encodes each pair as soon as it is yielded. Returns whether there are no more."""
        protocol = json_protocol(write)
        dumps = None if protocol is None else protocol._dumps
        enough += self.out.size
        for key, value in pairs:
            if dumps is None:
                self.put_encoded(write(key, value))
            else:
                self.put_json(key, dumps)
                put_byte(self.out, c"\t")
                self.put_json(value, dumps)
            put_byte(self.out, c"\n")
            if self.out.size >= enough:
                return False
        return True

    cdef int put_encoded(self, encoded) except -1:
        cdef bytes data = encoded if type(encoded) is bytes else b"".join([encoded])
        return put_bytes(self.out, <char*>data, len(data))

    cdef inline int put_json(self, item, dumps) except -1:
        cdef Bytes text
        cdef uint8_t[20] digits
        cdef long long number
        cdef int overflow, start = 20
        if type(item) is str and PyUnicode_IS_COMPACT_ASCII(<PyObject*>item):
            text = <Bytes>PyUnicode_DATA(<PyObject*>item)
            if is_plain(text, text + len(<str>item)):
                put_byte(self.out, c'"')
                put_bytes(self.out, text, len(<str>item))
                return put_byte(self.out, c'"')
        elif type(item) is int and (number := PyLong_AsLongLongAndOverflow(item, &overflow)) >= 0:
            while number or start == 20:
                start -= 1
                digits[start], number = c"0" + number % 10, number // 10
            return put_bytes(self.out, digits + start, 20 - start)
        return self.put_encoded(dumps(item))


cdef inline object plain_item(Bytes at, Bytes end):
    """Decodes a plain JSON string or whole number, and returns None for anything else."""
    cdef long long number = 0
    if end - at >= 2 and at[0] == (end - 1)[0] == c'"' and is_plain(at + 1, end - 1):
        return PyUnicode_DecodeASCII(<char*>at + 1, end - at - 2, NULL)
    if not 0 < end - at < 19 or skip_digits(at, end) < end or (at[0] == c"0" and end - at > 1):
        return None
    while at < end:
        number, at = 10 * number + at[0] - c"0", at + 1
    return number


@cython.final
cdef class ProtocolInput:
    """Decodes the lines of one block after another, and remembers the last line for errors."""

    cdef bytes block, encoded_key
    cdef object read, protocol, pair, key
    cdef Bytes at, end, start, stop
    cdef readonly size_t taken

    def __init__(self, read):
        self.read, self.protocol = read, json_protocol(read)

    def of(self, bytes block):
        """Goes on to the next block."""
        self.block, self.pair, self.taken = block, None, 0
        self.at = self.start = self.stop = block
        self.end = self.at + len(block)
        return self

    def last_line(self):
        return self.start[:self.stop - self.start]

    def __iter__(self):
        return self

    def __next__(self):
        if self.at >= self.end:
            raise StopIteration
        cdef Bytes before = self.start, start = self.at, stop = find(start, self.end, c"\n"), tab
        cdef Py_ssize_t size_before = self.stop - before
        self.at, self.taken = stop + 1, self.taken + 1
        while stop > start and (stop - 1)[0] == c"\r":
            stop -= 1
        self.start, self.stop = start, stop
        if self.protocol is None:
            return self.read(self.last_line())
        if self.pair is not None and size_before == stop - start:
            if not memcmp(before, start, size_before):
                return self.pair
        self.pair, tab = None, find(start, stop, c"\t")
        if tab == stop:
            return self.read(self.last_line())
        # As in mrjob, the lines of a key share one object, which keeps NaN in one group.
        if self.encoded_key is None or len(self.encoded_key) != tab - start or memcmp(
            <char*>self.encoded_key, start, tab - start
        ):
            encoded = start[:tab - start]
            if (key := plain_item(start, tab)) is None:
                key = self.protocol._loads(encoded)
            self.key, self.encoded_key = key, encoded
        if (value := plain_item(tab + 1, stop)) is None:
            return self.key, self.protocol._loads((tab + 1)[:stop - tab - 1])
        self.pair = self.key, value
        return self.pair
