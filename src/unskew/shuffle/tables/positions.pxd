from unskew.shuffle.buffer cimport Buffer
from unskew.shuffle.tables.columns cimport Columns

cdef int put_columns(Buffer out, Columns columns, size_t row) except -1
