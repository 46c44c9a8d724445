"""A growing array of bytes for the other kernels."""

from libc.stdlib cimport free, realloc

cdef extern from *:
    """
    #include <sys/mman.h>
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "the kernels load little-endian words"
    #endif
    static void prefer_huge_pages(uint8_t *start, size_t size) {
    #ifdef MADV_HUGEPAGE
        madvise((void *)((uintptr_t)start & ~(uintptr_t)4095), size, MADV_HUGEPAGE);
    #endif
    }
    """
    void prefer_huge_pages(uint8_t* start, size_t size)


cdef class Buffer:
    def __cinit__(self, size_t capacity=256):
        self.grow(capacity)

    def __dealloc__(self):
        free(self.data)

    cdef int grow(self, size_t capacity) except -1:
        cdef void* moved = realloc(self.data, capacity + SLACK)
        if moved == NULL:
            raise MemoryError()
        self.data, self.capacity = <uint8_t*>moved, capacity
        if capacity >= 4 << 20:
            # Large buffers are read at random, where small pages mostly miss the TLB.
            prefer_huge_pages(self.data, capacity)
        return 0
