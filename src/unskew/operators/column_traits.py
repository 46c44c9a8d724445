"""What map tasks notice about a table's columns, which decides the types in every reducer."""

from typing import NamedTuple


class ColumnTrait(NamedTuple):
    """Says that a column of integers or bools has a null, or a large value, somewhere."""

    column: str
    # True means that the column has an integer that a float would round, and False a null.
    is_large: bool


ColumnTraits = frozenset[ColumnTrait]
