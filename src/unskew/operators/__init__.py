"""The logical plan, and what each operation does to a stream."""
