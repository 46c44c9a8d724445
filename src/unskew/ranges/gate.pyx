"""An iterator between two steps of a task, which costs next to nothing until it is diverted."""


cdef object END = object()


cdef class Gate:
    """Passes on the records of `source`, or with `has_tables` its batches."""

    cdef public object source
    cdef readonly Py_ssize_t passed  # records, or rows
    cdef object detour
    cdef bint has_tables

    def __init__(self, source, bint has_tables):
        self.source, self.has_tables = source, has_tables

    def __iter__(self):
        return self

    def __next__(self):
        record = END
        if self.detour is not None:
            record = next(self.detour, END)
            if record is END:
                self.detour = None
        if record is END:
            record = next(self.source)
        self.passed += len(record) if self.has_tables else 1
        return record

    def divert(self, detour):
        """Takes records from `detour` until that ends, unless it is diverted already.

        No bytecode runs here, so any thread may call it.
        """
        if self.detour is None and self.source is not None:
            self.detour = detour

    def close(self):
        self.source, self.detour = None, None
