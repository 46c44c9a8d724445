"""The tasks' side of a shuffle: how to fill a sort buffer, combine it, and reduce the runs."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Protocol, cast

from unskew.operators.instances import Function
from unskew.operators.slices import Slices
from unskew.shuffle.packing import Packer
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.stream import Groups, Stream


class SortBuffers(Protocol):
    current: SortBuffer

    def spill(self) -> None:
        """Writes the current buffer out as a run, and starts an empty one."""

    def count_combined(self, records: int, heavy_keys: Mapping[bytes, int]) -> None:
        """Tells of the records behind those that an operation combines before it adds them."""


class ShuffleOperator:
    # Whether neighbouring keys or order values must be checked for being comparable.
    checks_order = False
    combines = False
    # Whether it combines records before it adds them, so that its runs depend on the task's pace.
    folds_early = False
    # Whether a key may cost so much more than its size that its entries must be small.
    divides_heavy_keys = False
    # As in `Stream`.
    decode: Callable[[bytes], Any] | None = None

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        """Adds all the records to the current buffer, spilling it whenever it is full."""
        raise NotImplementedError

    def combine(self, packer: Packer, groups: Groups) -> None:
        raise NotImplementedError

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        raise NotImplementedError

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        """A divided key's records, from the results that `reduce` kept for its slices."""
        raise NotImplementedError

    def placed(self, reducers: int, table: "array[int] | None") -> "ShuffleOperator":
        """With a `placement`: itself for so many reducers, or with the reducer of each bucket."""
        raise NotImplementedError

    def weigh(self, record: Any, loads: "array[int]") -> None:
        """With a `placement` that balances: adds the record's load to its keys' buckets."""
        raise NotImplementedError

    def groups(self, stream: Stream) -> Groups:
        stream.decode = self.decode
        return Groups(stream, self.checks_order)

    def shown_key(self, key: Any) -> Any:
        """The key as the user's partition function gets it."""
        return key

    def label(self, key: Any) -> str:
        """The key as a report shows it."""
        key = self.shown_key(key)
        try:
            return (str.__str__(key) if isinstance(key, str) else repr(key))[:200]
        except Exception:  # such as an int with more digits than Python will print
            return f"<{type(key).__name__}>"


def fill_with_pairs(
    pairs: Iterator[Any], buffers: SortBuffers, order_by: Function | None, name: str
) -> None:
    batches = pairs.iterables if isinstance(pairs, Flattened) else iter([pairs])
    rest = buffers.current.add_pairs(batches, order_by, name)
    while rest is not None:
        buffers.spill()
        rest = buffers.current.add_pairs(chain([rest], batches), order_by, name)


class Flattened(chain[Any]):
    """A chain that a kernel may take apart, to loop over the iterables itself."""

    iterables: Iterator[Iterable[Any]]

    @classmethod
    def of(cls, iterables: Iterator[Iterable[Any]]) -> "Flattened":
        flattened = cast(Flattened, cls.from_iterable(iterables))
        flattened.iterables = iterables
        return flattened
