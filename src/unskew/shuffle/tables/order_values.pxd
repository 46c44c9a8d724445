from libc.stdint cimport uint32_t, uint64_t

from unskew.shuffle.buffer cimport Buffer
from unskew.shuffle.tables.builders cimport Builder
from unskew.shuffle.tables.columns cimport Column, Columns

cdef Builder order_builder(bint is_one_word)
cdef int add_order_values(Builder order, Columns source, uint32_t* rows, size_t count) except -1
cdef int put_order_value(Buffer out, Column* order, size_t row) except -1
cdef int sort_rows(
    Column* order, uint64_t* ties, uint32_t* rows, size_t count, Buffer scratch
) except -1
