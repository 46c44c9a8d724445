"""`scan_groups`: a function that carries a state through the pieces of a group, in order.

A hot key whose state forgets is divided by speculation, in three passes:

    speculate   Tasks share the pieces. Each guesses its first state, by running the pieces just
                before its own from the initial state, and keeps its results with their states.
    verify      One task follows the true state. A guess stands if it began from that state, and
                any other piece is run again.
    output      Tasks share the pieces again, and pass on the results that hold.

So the results are those of one run through the group, whatever was guessed. States are compared as
pickles: equal ones cannot behave differently, and unequal ones only cost time.
"""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from unskew.errors import RecordError
from unskew.frozen import frozen
from unskew.operators.base import WrittenColumns
from unskew.operators.context import TaskContext
from unskew.operators.lazy_imports import guards
from unskew.operators.map_groups.calls import FN, Calls
from unskew.operators.map_groups.parts import LARGEST_PART, PartGrouping, PartReducer
from unskew.operators.map_groups.spec import MapParts
from unskew.operators.shuffle_spec import REDUCE_PARTS, HotKeys, KeyPass
from unskew.operators.tables.group_rows import GroupRows
from unskew.operators.tables.grouped import ShortGroups
from unskew.operators.tables.key_argument import named
from unskew.operators.tables.multi_pass import SHORT_ROWS, even_bounds
from unskew.operators.tables.views import key_tuples
from unskew.operators.user_objects import has_flush_or_close
from unskew.shuffle.pickling import dump_value
from unskew.shuffle.tables.spools import block_table, table_block

# Its index in `ScanGroups.functions`.
_NEW_STATE = 1
# A longer group gets longer pieces, which cost fewer calls, while it still has this many.
_PIECES, _SHORTEST_PIECE = 512, 1024
# How many pieces a state has in which to forget.
_WARM_UP = 2
# A try of whether it does costs five calls, so a short group has none.
_FEWEST_PIECES, _PIECES_PER_TRY = 32, 128
# Stands for a state that cannot be pickled, and so stays in the task that made it.
_UNPICKLED = b""
# Stands for the results of each piece from the one that failed.
_REJECTED = "rejected"


@frozen(eq=False, kw_only=True)
class ScanGroups(MapParts):
    """Its `functions` are `fn`, one that copies the initial state, and perhaps `finish`."""

    name = "scan_groups"
    hot_keys = HotKeys("by speculation, if its state forgets the earlier rows")
    has_merge = False
    # One task has all of a key's rows first, so it can go on at once if the state never forgets.
    cuts_keys = False

    @property
    def contract(self) -> dict[str, object]:
        return {}

    @property
    def key_passes(self) -> tuple[KeyPass, ...]:
        return KeyPass("speculate"), KeyPass("verify", is_shared=False), REDUCE_PARTS

    def writes_keys(self, written: WrittenColumns) -> bool:
        return False

    def build(self, context: TaskContext, side: int = 0) -> "Scanning":
        return Scanning(self, context)


class _Piece(NamedTuple):
    """What `Scanning`'s calls get."""

    rows: Any
    is_first: bool
    is_last: bool


class Scanning(PartGrouping):
    function_role = "the function of scan_groups"
    calls = "pieces"
    state: Any = None

    def size_remedies(self) -> str:
        return "that is one piece, so `select` fewer columns"

    def new_state(self) -> Any:
        return self.context.function(self.spec.functions[_NEW_STATE])()

    def bind_key(
        self, index: int, keys: pa.Table, group: Callable[[], int]
    ) -> Callable[[Any], Any]:
        function, new_state, *finish = map(self.context.function, self.spec.functions)
        is_named = self.spec.format == "pandas"
        tuples = key_tuples(keys, "pandas") if is_named else []

        def call(piece: _Piece) -> Any:
            key = tuples[group()] if tuples else ()
            rows = named(piece.rows, key) if is_named else piece.rows
            given = function(new_state() if piece.is_first else self.state, rows)
            if not isinstance(given, tuple) or len(given) != 2:
                raise RecordError(
                    f"{self.function_role} gave the {type(given).__name__} {given!r:.80}; it must "
                    "return a pair: the state, and the result or None"
                )
            self.state, result = given
            return then_finished(result) if piece.is_last and finish else result

        def then_finished(result: Any) -> Iterator[Any]:
            yield result
            yield finish[0](self.state)

        return call

    def reduce_short(self, read: ShortGroups) -> Iterator[pa.Table]:
        calls = self.calls_on_groups(read)
        return self._results(calls, is_first=True, is_last=True)

    def call_on_piece(
        self, group: "_Pieces", start: int, stop: int, has_output: bool = False
    ) -> Iterator[pa.Table]:
        """Moves `state` on. All of a group's pieces have one ordinal, since it fails as a whole."""
        numbered = self.numbered
        calls = self.calls_on_slices(group.keys, [group.rows.batches(start, stop)])
        self.numbered = numbered
        calls = replace(
            calls,
            counts_groups=False,
            has_output=has_output,
            is_guess=group.is_guess,
            rejected=group.rejected,
        )
        return self._results(calls, is_first=not start, is_last=stop == len(group.rows))

    def _results(self, calls: Calls, is_first: bool, is_last: bool) -> Iterator[pa.Table]:
        def as_piece(view: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *rows: _Piece(view(*rows), is_first, is_last)

        fresh_view = calls.fresh_view and as_piece(calls.fresh_view)
        pieces = replace(calls, view=as_piece(calls.view), fresh_view=fresh_view)
        return self.results_of(FN, pieces, self.final_expectation)

    def count_group(self) -> None:
        if self.guarded is not None:
            self.guarded.guard.seen += 1

    def is_worth_sharing(self, rows: GroupRows) -> bool:
        functions = (self.context.functions[slot] for slot in self.spec.functions)
        return not any(map(has_flush_or_close, functions)) and _Speculation(rows, self).forgets()

    def reduce_long(self, rows: GroupRows) -> Iterator[pa.Table]:
        group, began_s = _Pieces(rows, self), self.context.clock_s()
        self.count_group()
        for start in range(0, len(rows), group.step):
            stop = min(start + group.step, len(rows))
            yield from self.call_on_piece(group, start, stop, has_output=start > 0)
            if group.rejected:
                break
        self.numbered += 1
        self.note_call(self.context.clock_s() - began_s, len(rows), group.keys, 0)

    def reducer_of(self, rows: GroupRows, earlier: Sequence[Sequence[Any]] = ()) -> "_Pieces":
        return (_Speculation, _Verification, _Output)[len(earlier)](rows, self, earlier)


class _Run(NamedTuple):
    """One call on a piece: the states around it, pickled, and its results as blocks."""

    before: bytes | None  # None for a group's first piece
    after: bytes
    results: list[bytes]


class _Pieces(PartReducer):
    """The earlier passes have one record for each piece."""

    _grouping: Scanning
    is_guess = False

    def __init__(
        self, rows: GroupRows, grouping: Scanning, earlier: Sequence[Sequence[Any]] = ()
    ) -> None:
        super().__init__(rows, grouping)
        self._earlier = earlier
        self.rejected: dict[int, Any] = {}
        # The state that the next piece starts from, in the passes that call the function.
        self._state: bytes | None = None

    @cached_property
    def step(self) -> int:
        if (length := len(self.rows)) <= SHORT_ROWS:
            return length
        return self.rows.fitting(max(_SHORTEST_PIECE, length // _PIECES), LARGEST_PART)

    def part_bounds(self, start: int, stop: int) -> Iterator[list[int]]:
        return even_bounds(start, stop, self.step, len(self.rows))

    def _run(self, start: int, stop: int) -> _Run:
        before, scanning = self._state, self._grouping
        if before:
            scanning.state = pickle.loads(before)
        results = list(map(table_block, scanning.call_on_piece(self, start, stop)))
        try:
            self._state = dump_value(scanning.state)
        except RecordError:
            self._state = _UNPICKLED
        return _Run(before, self._state, results)


class _Speculation(_Pieces):
    """A function may well raise on a state that was guessed wrong, which only ends the guess."""

    is_guess = True

    def forgets(self) -> bool:
        """Whether two guesses that begin a piece apart soon agree, at any of a few places."""
        pieces = len(self.rows) // self.step
        tries = max(pieces // _PIECES_PER_TRY, pieces >= _FEWEST_PIECES)
        for number in range(1, tries + 1):
            stop = pieces * number // (tries + 1) * self.step
            with suppress(Exception), self._watched(2 * _WARM_UP + 1):
                pickle.loads(guess := self._guess(stop, _WARM_UP))
                if guess == self._guess(stop, _WARM_UP + 1):
                    return True
        return False

    def reduce(self, bounds: Sequence[int]) -> Iterator[_Run | None]:
        for start, stop in pairwise(bounds):
            run = None
            with suppress(Exception), self._watched(_WARM_UP + 1):
                if start and self._state is None:
                    self._state = self._guess(start, _WARM_UP)
                run = self._run(start, stop)
            run = run if run and run.after != _UNPICKLED else None
            self._state = run.after if run else None
            yield run

    def _watched(self, calls: int) -> AbstractContextManager[None]:
        scanning = self._grouping
        if scanning.guarded is None:
            return nullcontext()
        return guards.trial_calls(scanning.spec, scanning.context, calls)

    def _guess(self, row: int, pieces: int) -> bytes:
        """The state at this row, had the group begun so many pieces before it."""
        scanning = self._grouping
        scanning.state = scanning.new_state()
        for start in range(max(0, row - pieces * self.step), row, self.step):
            deque(scanning.call_on_piece(self, start, start + self.step), maxlen=0)
        return dump_value(scanning.state)


class _Verification(_Pieces):
    def reduce(self, bounds: Sequence[int]) -> Iterator[list[bytes] | str | None]:
        """Yields the true results of each piece whose guess does not stand."""
        [guesses] = self._earlier
        if not bounds[0]:
            self._grouping.count_group()
        for start, stop in pairwise(bounds):
            if self.rejected:
                yield _REJECTED
            elif (guess := guesses[start // self.step]) is not None and guess.before == self._state:
                self._state = guess.after
                yield None
            else:
                results = self._run(start, stop).results
                yield _REJECTED if self.rejected else results


class _Output(_Pieces):
    @cached_property
    def _is_rejected(self) -> bool:
        return bool(self._earlier[1][(len(self.rows) - 1) // self.step] == _REJECTED)

    def reduce(self, bounds: Sequence[int]) -> Iterator[pa.Table]:
        guesses, corrections = self._earlier
        for start in () if self._is_rejected else bounds[:-1]:
            blocks: Iterable[bytes] | None = corrections[number := start // self.step]
            yield from map(block_table, guesses[number].results if blocks is None else blocks)
