"""Feeds: the splits and spans whose records, in turn, make up a data set."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unskew.errors import ConfigError
from unskew.formats.listing import InputFile
from unskew.formats.splits import Piece, make_splits, whole
from unskew.operators.logical import Text
from unskew.operators.sources import SpoolSplit, TextSplit
from unskew.operators.work import Source
from unskew.reporting.steps import StepLog
from unskew.shuffle.spools import Spool

MOST_SPLITS = 1_000_000
_LARGEST_SPLIT = 256 << 20
_SMALLEST_TEXT_SPLIT = 256
# Where nothing is stolen, a worker's share is cut further if it is below this: what a record costs
# is not known, and a few more tasks are cheap. Otherwise fewer splits let a combiner do more.
_SMALL_SHARE = 16 << 20


class Packed(NamedTuple):
    """A file that cannot be entered midway and is too much for one worker."""

    file: InputFile
    text: Text

    @property
    def cost(self) -> float:
        return whole(self.file).weight

    def split_of(self, piece: Piece) -> TextSplit:
        return TextSplit([piece], self.text.form, self.text.shape)


class Feed(NamedTuple):
    source: Source | Packed
    rows: tuple[int, ...] = ()
    worker: int | None = None
    # The step whose span this is.
    step: StepLog | None = None
    # Scratch that can go once the feed has been read.
    folder: str | None = None
    is_one_key: bool = False


class Splitter:
    """Sizes the splits of one phase, whose inputs weigh `total` bytes."""

    def __init__(self, total: int, workers: int, split_size: int | None, steals: bool) -> None:
        self._total, self._workers = total, workers
        share = total / workers
        waves = 4 if share < _SMALL_SHARE and not steals else math.ceil(share / _LARGEST_SPLIT)
        self._is_chosen = split_size is not None
        self._size = split_size or max(1, math.ceil(share / max(1, waves)))
        if total / self._size > MOST_SPLITS:
            raise ConfigError(
                f"a split_size of {self._size:,} bytes gives over {MOST_SPLITS:,} splits; raise it"
            )

    def of_spools(self, spools: Iterable[Spool], is_items: bool = False) -> list[SpoolSplit]:
        return [SpoolSplit(part, is_items) for spool in spools for part in spool.split(self._size)]

    def of_text(
        self, text: Text, files: Sequence[InputFile], may_unpack: bool
    ) -> list[TextSplit | Packed]:
        size = self._size if self._is_chosen else max(_SMALLEST_TEXT_SPLIT, self._size)
        sources: list[TextSplit | Packed] = []
        plain: list[InputFile] = []

        def split_plain() -> None:
            splits = make_splits(plain, size, text.form.can_seek)
            sources.extend(TextSplit(pieces, text.form, text.shape) for pieces in splits)
            plain.clear()

        for file in files:
            is_too_much = whole(file).weight * self._workers > self._total
            if may_unpack and is_too_much and not text.form.can_seek(file):
                split_plain()
                sources.append(Packed(file, text))
            else:
                plain.append(file)
        split_plain()
        return sources
