"""The tasks' side of a shuffle: how to fill a sort buffer, combine it, and reduce the runs."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast

from unskew.operators.instances import Function
from unskew.operators.slices import Slices
from unskew.shuffle.packing import Packer
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.spans import RunMerger
from unskew.shuffle.spools import Spool
from unskew.shuffle.stream import Groups, Stream

if TYPE_CHECKING:
    from unskew.shuffle.tables.row_buffer import RowBuffer


class SortBuffers(Protocol):
    """A map task's sort buffer, and the means to replace it when it is full."""

    current: SortBuffer

    def spill(self, rows: "RowBuffer | None" = None) -> None:
        """Writes the current buffer out as a run, and starts an empty one.

        A table's rows are not in that buffer, but in `rows`, which was made for it.
        """

    def count_combined(self, records: int, heavy_keys: Mapping[bytes, int]) -> None:
        """Reports how many input records lie behind those that were folded before being added.

        The job's report can then still count the input's records and name its heavy keys.
        """


class KeyReducer(Protocol):
    """Reduces one key in parts, which any tasks may share out. Its rows are numbered from 0."""

    @property
    def drops_key(self) -> bool:
        """Whether the key may be missing from the output of the parts so far."""

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        """The parts that start within these rows, some at a time: each one's start, then a stop."""

    def reduce(self, bounds: Sequence[int]) -> Iterator[Any]:
        """Yields the output of some consecutive parts, of those that came together."""


class ShuffleOperator:
    """What `ShuffleSpec.build` returns. Each task has its own.

    A map task calls `fill`, and `combine` at each spill. A reduce task calls `reduce`. If a key was
    divided among reduce tasks, one more task calls `stitch` for it.
    """

    # Whether neighbouring keys or order values must be checked for being comparable.
    checks_order = False
    # Whether a run gets a shorter form of each group, from `combine` unless it is of a table.
    combines = False
    # Whether a key may cost so much more than its size that its entries must be small.
    divides_heavy_keys = False
    # Turns a key's bytes back into the key, if they are not in the usual encoding.
    decode: Callable[[bytes], Any] | None = None
    # What a table function's calls have been like so far, which decides the advice on a slow key.
    calls: Literal["row for row", "other", "slices", "stretches", "pieces"] | None = None

    @property
    def run_merger(self) -> RunMerger:
        return RunMerger()

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        """Adds all the records to the current buffer, spilling it whenever it is full.

        A replay must write the same runs, though a table's batches then end elsewhere.
        """
        raise NotImplementedError

    def combine(self, packer: Packer, groups: Groups) -> None:
        """Writes a shorter form of each of a buffer's groups to `packer`, if `combines` is set."""
        raise NotImplementedError

    def reduce(self, groups: Groups, slices: Slices) -> Iterator[Any]:
        """Yields the output for the groups of one span, in their order.

        If the spec has `needs_stitch`, the results for a divided key go to `slices` instead.
        """
        raise NotImplementedError

    def stitch(self, key: Any, results: Iterator[Any], slices: Slices) -> Iterator[Any]:
        """Yields a divided key's output, from the results that `reduce` kept for its slices."""
        raise NotImplementedError

    def key_reducer(
        self, slices: Sequence[Spool], earlier: Sequence[Sequence[Spool]], kept: Slices
    ) -> KeyReducer:
        """Takes the rows that `reduce` kept for a divided key, if the spec has `key_passes`.

        `earlier` has the records that each pass before this one gave for the key.
        """
        raise NotImplementedError

    def placed(self, reducers: int, table: "array[int] | None") -> "ShuffleOperator":
        """Returns an operator that starts each key with the number of its reducer.

        A map task calls this only if the spec has a `placement`. If that balances, `table` has the
        reducer of each bucket of keys.
        """
        raise NotImplementedError

    def weigh(self, record: Any, loads: "array[int]") -> None:
        """Adds a record's load to the buckets of its keys, for a `placement` that balances."""
        raise NotImplementedError

    def groups(self, stream: Stream) -> Groups:
        stream.decode = self.decode
        return Groups(stream, self.checks_order)

    def shown_key(self, key: Any) -> Any:
        """Returns a shuffled key as the user's partition function should get it."""
        return key

    def label(self, key: Any) -> str:
        """Returns a shuffled key as a report shows it."""
        key = self.shown_key(key)
        try:
            return (str.__str__(key) if isinstance(key, str) else repr(key))[:200]
        except Exception:  # such as an int with more digits than Python will print
            return f"<{type(key).__name__}>"


def fill_with_pairs(
    pairs: Iterator[Any], buffers: SortBuffers, order_by: Function | None, name: str
) -> None:
    """Implements `fill` for (key, value) records. Errors call the operation by `name`."""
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
