"""Seeded lines whose keys follow Zipf's law.

Memory grows with the number of keys, and not with the size of the file.

Everything random is derived from the raw bits of PCG64, because NumPy keeps those the same from
one release to the next and does not promise that for its distributions.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray

_LINES_PER_CHUNK = 4096  # Keeps a chunk's arrays in the processor's cache.
_WORDS_PER_LINE = 10
_LONGEST_WORD = 12
_WORD_CELL = 16

_RECORD_BYTES = 100
_KEY_BYTES = 10
_SERIAL_DIGITS = 12


def word_lines(keys: int, skew: float, seed: int) -> Iterator[bytes]:
    """Yields chunks of whole lines of words, without end."""
    bits = np.random.PCG64(seed)
    cells = np.full((keys, _WORD_CELL), ord(" "), np.uint8)
    start = 0
    for letters in range(2, _LONGEST_WORD + 1):
        # A letter more for each fourfold rank gives about the mean word length of English.
        stop = keys if letters == _LONGEST_WORD else min(keys, 4 ** (letters - 1) - 1)
        cells[start:stop, :letters] = _spellings(bits, stop - start, letters)
        # The last byte holds the word's width, so reading it costs no second cache miss.
        cells[start:stop, -1] = letters + 1
        start = stop
    vocabulary = cells.view(f"V{_WORD_CELL}").ravel()

    text = np.empty(_LINES_PER_CHUNK * _WORDS_PER_LINE * _WORD_CELL, np.uint8)
    # A cell starts at every byte. Words are stored left to right as whole cells, each over the
    # padding of the one before, which is much faster than squeezing the padding out afterwards.
    cell_at = np.ndarray(len(text) - _WORD_CELL + 1, vocabulary.dtype, text.data, strides=(1,))
    for ranks in _zipf(bits, keys, skew, _LINES_PER_CHUNK * _WORDS_PER_LINE):
        words = vocabulary.take(ranks)
        width = words.view(np.uint8)[_WORD_CELL - 1 :: _WORD_CELL]
        ends = np.cumsum(width, dtype=np.intp)
        cell_at[ends - width] = words
        text[ends[_WORDS_PER_LINE - 1 :: _WORDS_PER_LINE] - 1] = ord("\n")
        yield text[: ends[-1]].tobytes()


def record_lines(keys: int, skew: float, seed: int) -> Iterator[bytes]:
    """Yields chunks of records, without end.

    A payload ends with its line number, to be unique. It starts with random letters, so that
    sorting whole lines does not pass for a stable sort by key.
    """
    bits = np.random.PCG64(seed)
    spellings = _spellings(bits, keys, _KEY_BYTES)
    draws = _zipf(bits, keys, skew, _LINES_PER_CHUNK)
    for first_line in count(0, _LINES_PER_CHUNK):
        noise = bits.random_raw(_LINES_PER_CHUNK * _RECORD_BYTES // 8).astype("<u8", copy=False)
        lines = noise.view(np.uint8).reshape(_LINES_PER_CHUNK, _RECORD_BYTES)
        lines &= 15
        lines += ord("a")
        lines[:, :_KEY_BYTES] = spellings.take(next(draws), axis=0)
        lines[:, _KEY_BYTES] = ord("\t")
        serials = np.arange(first_line, first_line + _LINES_PER_CHUNK, dtype=np.uint64)
        lines[:, -1 - _SERIAL_DIGITS : -1] = _digits(serials, 10, _SERIAL_DIGITS) + ord("0")
        lines[:, -1] = ord("\n")
        yield lines.tobytes()


def _spellings(bits: np.random.PCG64, words: int, letters: int) -> NDArray[np.uint8]:
    """Distinct lower-case words in random order, one to a row."""
    codes = np.empty(0, np.uint64)
    while len(codes) < words:
        fresh = bits.random_raw(words - len(codes)) % np.uint64(26**letters)
        codes = np.concatenate([codes, fresh])
        _, first_seen = np.unique(codes, return_index=True)
        codes = codes[np.sort(first_seen)]
    return _digits(codes, 26, letters) + np.uint8(ord("a"))


def _digits(numbers: NDArray[np.uint64], base: int, width: int) -> NDArray[np.uint8]:
    digits = np.empty((len(numbers), width), np.uint8)
    for column in reversed(range(width)):
        rest = numbers // np.uint64(base)
        digits[:, column] = numbers - rest * np.uint64(base)
        numbers = rest
    return digits


def _zipf(bits: np.random.PCG64, keys: int, skew: float, batch: int) -> Iterator[NDArray[np.intp]]:
    """Yields batches of ranks, counted from 0. With the alias method, a draw needs no search."""
    keep, alias = _alias_table(np.arange(1, keys + 1, dtype=np.float64) ** -skew)
    # A slot's two numbers are stored side by side, so reading both costs one cache miss.
    table = np.empty(keys, [("keep", np.float32), ("alias", np.int32)])
    table["keep"], table["alias"] = keep, alias
    while True:
        # The whole part of a point picks the slot, and its fraction tosses the slot's coin.
        points = (bits.random_raw(batch) >> np.uint64(12)).view(np.int64) * (keys / 2**52)
        slots = points.astype(np.intp)
        entries = table.take(slots)
        points -= slots
        yield slots + (points >= entries["keep"]) * (entries["alias"] - slots)


def _alias_table(weights: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Builds the alias method's table of `len(weights)` equally likely slots.

    Slot `i` gives key `i` with the chance `keep[i]`, and otherwise the key `alias[i]`. The weights
    descend, so the keys that are too heavy for one slot come first. Each of those fills up the
    slots of light keys until it is light itself, and then the next heavy key fills up its slot.
    """
    keep = weights * (len(weights) / weights.sum())
    alias = np.arange(len(weights))
    heavy = int(np.count_nonzero(keep > 1))
    if 0 < heavy < len(weights):
        spare = np.cumsum(keep[:heavy] - 1)
        given = np.concatenate([[0.0], np.cumsum(1 - keep[heavy:])])
        alias[heavy:] = np.searchsorted(spare[:-1], given[:-1], side="right")
        keep[:heavy] = 1 - (given[np.searchsorted(given[:-1], spare)] - spare)
        alias[: heavy - 1] += 1
    return keep, alias
