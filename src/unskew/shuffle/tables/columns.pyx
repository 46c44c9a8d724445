"""A batch of Arrow's arrays as the kernels read it, through Arrow's C data interface."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer


cdef struct ArrowArray:
    # The interface's first fields.
    int64_t length, null_count, offset, n_buffers, n_children
    Bytes* buffers
    ArrowArray** children


@cython.final
cdef class Columns:
    """`exported` is the batch's capsule. Its own layout is first, and then come its columns'."""

    def __init__(self, list layouts, exported):
        self.memory, self.owner = Buffer(len(layouts) * sizeof(Column)), exported
        self.root = self.end = <Column*>self.memory.data
        self.first = self.root + 1
        for kind, width, extent, descending in layouts:
            self.end[0] = Column(kind, descending, width, 0, extent, NULL, NULL, NULL)
            self.end += 1
        cdef ArrowArray* batch = <ArrowArray*>PyCapsule_GetPointer(exported, "arrow_array")
        self.length = batch.length
        point_at(self.root, batch)


cdef void point_at(Column* column, ArrowArray* array) noexcept:
    cdef Column* child = column + 1
    column.offset = array.offset
    if column.kind != NULLS and array.null_count:
        column.validity = array.buffers[0]
    if TEXT <= column.kind <= LIST:
        column.offsets = array.buffers[1]
    if BITS <= column.kind < LIST:
        column.data = array.buffers[array.n_buffers - 1]
    for number in range(array.n_children):
        point_at(child, array.children[number])
        child += child.extent


cdef size_t size_of(Column* column, size_t start, size_t stop) noexcept:
    """The bytes that these rows take in memory, where a bool or a null of no type counts as one."""
    cdef size_t count = stop - start, size = 0
    cdef Column* child = column + 1
    if column.kind <= OPAQUE or not count:
        return count * (column.width + (column.kind <= BITS))
    start, stop = start + column.offset, stop + column.offset
    if column.kind == SIZED_LIST:
        return size_of(child, start * column.width, stop * column.width)
    if column.kind == STRUCT:
        while child < column + column.extent:
            size += size_of(child, start, stop)
            child += child.extent
        return size
    start, stop = offset_at(column, start), offset_at(column, stop)
    size = size_of(child, start, stop) if column.kind == LIST else stop - start
    return size + count * column.width
