"""Points in the order of a shuffle's records, which hold whatever files the records are in.

Records are ordered by their position, then by their origin, and then by their ordinal. An origin is
one spill of one map task, and origins are numbered in the order of the input. Ordinals grow
within an origin. So records with equal positions stay in the order of the input.
"""

from typing import NamedTuple


class Cut(NamedTuple):
    """The point just before a record. Between two keys, it is only the later key."""

    position: bytes
    origin: int = -1
    ordinal: int = 0
    key_length: int = 0

    @classmethod
    def after_key(cls, key: bytes) -> "Cut":
        """No order value starts with more than its rank's eight bytes of ones."""
        return cls(key + b"\xff" * 9)

    @property
    def is_inside_key(self) -> bool:
        return self.origin >= 0

    @property
    def divided_keys(self) -> frozenset[bytes]:
        return frozenset([self.position[: self.key_length]] if self.is_inside_key else [])


class Bounds(NamedTuple):
    """From `low` up to `high`, where None is no bound."""

    low: Cut | None = None
    high: Cut | None = None

    @property
    def divided_keys(self) -> frozenset[bytes]:
        return frozenset[bytes]().union(*(cut.divided_keys for cut in self if cut))

    def of_whole_keys(self) -> "Bounds":
        """With all of a key that is cut inside. It is for joins, whose positions are only keys."""
        low, high = self
        return Bounds(
            low and Cut(low.position), high and Cut(high.position + b"\0" * high.is_inside_key)
        )
