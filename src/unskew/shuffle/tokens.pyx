"""Fills a sort buffer from blocks of text, with no Python object for a word or a line.

Each function returns the offset to go on from if the buffer fills up, or else None.
"""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memset

from unskew.shuffle.buffer cimport Buffer, Bytes, load, put_byte, put_bytes, put_varint
from unskew.shuffle.fields cimport find, put_decimal
from unskew.shuffle.keys cimport BYTES, invert, put_text
from unskew.shuffle.sort_buffer cimport BATCH, SortBuffer, stage_short
from unskew.shuffle.values cimport BYTES_VALUE

cdef extern from *:
    """
    /* A bit for each byte of the word that is a space or below. */
    static inline uint64_t low_bytes(uint64_t word) {
        uint64_t above = ((word & 0x7f7f7f7f7f7f7f7f) + 0x5f5f5f5f5f5f5f5f) | word;
        return ((~above & 0x8080808080808080) >> 7) * 0x0102040810204080 >> 56;
    }
    """
    uint64_t low_bytes(uint64_t word) noexcept
    int trailing_zeros "__builtin_ctzll"(uint64_t) noexcept


def add_words(SortBuffer buffer, const uint8_t[::1] block):
    """Adds `(word, 1)` for each word between ASCII white space."""
    cdef Bytes text = &block[0], window, word
    cdef Buffer staging = buffer.staging
    cdef size_t end = block.shape[0], start = 0, base, stop, size, key_start
    cdef uint8_t[64] last_window
    cdef uint64_t marks
    cdef bint is_full
    for base in range(0, end + 1, 64):
        marks, window = 0, text + base
        if base + 64 > end:
            window = <Bytes>memcpy(memset(last_window, c" ", 64), window, end - base)
        for stop in range(0, 64, 8):
            marks |= low_bytes(load(window + stop)) << stop
        while marks:
            stop = base + trailing_zeros(marks)
            marks &= marks - 1
            if window[stop - base] != 32 and not 9 <= window[stop - base] <= 13:
                continue
            word, size, start = text + start, stop - start, stop + 1
            if size == 0:
                continue
            if stop + 8 <= end and stage_short(buffer, BYTES, word, size, 1):
                is_full = buffer.staged_count == BATCH and buffer.flush()
            else:
                key_start = staging.size
                put_text(staging, BYTES, word, size)
                buffer.begin_value(key_start, staging.size - key_start)
                put_byte(staging, 1)
                is_full = buffer.end_record()
            if is_full:
                return start
    return None


cdef int put_leading_number(SortBuffer buffer, Bytes at, Bytes end) except -1:
    """Orders as `sort -n` does."""
    while at < end and (at[0] == c" " or at[0] == c"\t"):
        at += 1
    return buffer.spell(at[:put_decimal(buffer.staging, at, end) - at])


def add_lines(
    SortBuffer buffer, const uint8_t[::1] block, size_t field, int separator, bint numeric
):
    """Adds each line under one of its fields, counted from 1."""
    cdef Bytes text = &block[0]
    cdef Bytes line = text, end = text + block.shape[0], line_end, key, key_end
    cdef Buffer staging = buffer.staging
    cdef size_t key_start, skipped
    while line < end:
        line_end = find(line, end, c"\n")
        key, key_end, skipped = line, find(line, line_end, separator), 1
        while skipped < field and key < line_end:
            key = min(key_end + 1, line_end)
            key_end, skipped = find(key, line_end, separator), skipped + 1
        key_start = staging.size
        if numeric:
            put_leading_number(buffer, key, key_end)
        else:
            put_text(staging, BYTES, key, key_end - key)
        if buffer.descending:
            invert(staging, key_start)
        buffer.begin_value(key_start, staging.size - key_start)
        put_byte(staging, BYTES_VALUE)
        put_varint(staging, line_end - line)
        put_bytes(staging, line, line_end - line)
        line = line_end + 1
        if buffer.end_record():
            return line - text
    return None
