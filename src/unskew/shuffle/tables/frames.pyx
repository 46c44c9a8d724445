"""Folds each row's frame: the rows from its entry in `starts`, which never fall, up to itself."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from unskew.shuffle.buffer cimport Buffer
from unskew.shuffle.stream cimport compare
from unskew.shuffle.tables.columns cimport Columns
from unskew.shuffle.tables.positions cimport put_columns


def narrow_to_reach(
    const int64_t[::1] times, const uint8_t[::1] has_time, uint64_t reach, int64_t[::1] starts
):
    """Moves each start past the rows that are further away. A row with no time is alone."""
    cdef Py_ssize_t row, start = 0
    cdef uint64_t high, low
    for row in range(len(times)):
        start = max(start, starts[row]) if has_time[row] else row
        while start < row:
            high, low = max(times[row], times[start]), min(times[row], times[start])
            if has_time[start] and high - low <= reach:
                break
            start += 1
        starts[row] = start


def add_frames(const double[::1] values, const int64_t[::1] starts, double[::1] sums):
    """It never subtracts, so a large value or a NaN leaves no trace once it is out of the frame.

    A frame is the rows before `pivot`, whose sums were made backwards, and those from there on.
    """
    cdef Buffer memory = Buffer(8 * (len(values) + 1))
    cdef double* backwards = <double*>memory.data
    cdef Py_ssize_t row, earlier, pivot = 0
    cdef double forwards = 0
    for row in range(len(values)):
        if starts[row] >= pivot:
            pivot, forwards = row + 1, 0
            backwards[pivot] = 0
            for earlier in range(row, starts[row] - 1, -1):
                backwards[earlier] = backwards[earlier + 1] + values[earlier]
        else:
            forwards += values[row]
        sums[row] = backwards[starts[row]] + forwards


def least_in_frames(Columns keys, const int64_t[::1] starts, int64_t[::1] least):
    """Each frame's first row in the order of the keys."""
    cdef Buffer encoded = Buffer(), memory = Buffer(16 * (keys.length + 1))
    cdef size_t* ends = <size_t*>memory.data
    # The rows that may yet be a frame's least, in the order of their keys and of the table.
    cdef int64_t* queue = <int64_t*>(ends + keys.length + 1)
    cdef size_t row, last, head = 0, tail = 0
    ends[0] = 0
    for row in range(keys.length):
        put_columns(encoded, keys, row)
        ends[row + 1] = encoded.size
        while head < tail:
            last = queue[tail - 1]
            if compare(
                encoded.data + ends[last], ends[last + 1] - ends[last],
                encoded.data + ends[row], ends[row + 1] - ends[row],
            ) <= 0:
                break
            tail -= 1
        queue[tail] = row
        tail += 1
        while queue[head] < starts[row]:
            head += 1
        least[row] = queue[head]
