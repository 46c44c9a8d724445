"""A growing array of bytes for the other kernels."""

cdef extern from *:
    """
    #include <sys/mman.h>
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "the kernels load little-endian words"
    #endif

    /* malloc keeps what is freed, so large buffers come straight from the system. */
    #define MAPPED_FROM (1 << 17)

    #define HUGE_PAGE (2 << 20)
    /* The unused end of a huge page is resident too, which would be much of a smaller buffer. */
    #define HUGE_FROM (8 << 20)

    #ifdef __linux__
    #include <sys/prctl.h>
    static void disable_huge_pages(void) { prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); }
    #else
    static void disable_huge_pages(void) {}
    #endif

    /* Linux aligns a mapping of whole huge pages, and so can move it without splitting them. */
    static size_t mapped_size(size_t size) {
        return size < HUGE_FROM ? size : (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    }

    static void *mapped(void *start, size_t size) {
        if (start == MAP_FAILED) return NULL;
    #ifdef MADV_HUGEPAGE
        /* They are read at random, where small pages mostly miss the TLB. */
        if (size >= HUGE_FROM) madvise(start, size, MADV_HUGEPAGE);
    #endif
        return start;
    }

    static void *allocate(size_t size) {
        if (size < MAPPED_FROM) return malloc(size);
        size = mapped_size(size);
        return mapped(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0), size);
    }

    static void release(void *start, size_t size) {
        if (size < MAPPED_FROM) free(start);
        else munmap(start, mapped_size(size));
    }

    static void *reallocate(void *start, size_t used, size_t size, size_t new_size) {
    #ifdef MREMAP_MAYMOVE
        /* Moving pages spares both the copy and the faults of fresh ones. */
        if (size >= MAPPED_FROM && new_size >= size) {
            new_size = mapped_size(new_size);
            return mapped(mremap(start, mapped_size(size), new_size, MREMAP_MAYMOVE), new_size);
        }
    #endif
        void *moved = allocate(new_size);
        if (moved == NULL) return NULL;
        if (used) memcpy(moved, start, used);
        release(start, size);
        return moved;
    }
    """
    void* reallocate(void* start, size_t used, size_t size, size_t new_size)
    void release(void* start, size_t size)
    void disable_huge_pages()


def use_small_pages():
    """For the rest of this process's life, and in every allocator."""
    disable_huge_pages()


cdef class Buffer:
    def __cinit__(self, size_t capacity=256):
        self.grow(capacity)

    def __dealloc__(self):
        release(self.data, self.capacity + SLACK)

    cdef int grow(self, size_t capacity) except -1:
        cdef void* moved = reallocate(self.data, self.size, self.capacity + SLACK, capacity + SLACK)
        if moved == NULL:
            raise MemoryError()
        self.data, self.capacity = <uint8_t*>moved, capacity
        return 0
