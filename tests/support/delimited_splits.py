"""Reads CSV and JSON Lines through their splits, without an engine."""

import itertools
import math
import pickle

from unskew.storage.listing import list_files

MEMORY = 64 << 20


def saved(folder, *contents):
    """One listed file for each, named 0.txt, 1.txt and so on."""
    paths = [folder / f"{number}.txt" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list_files([str(path) for path in paths])


def splits_of(source, size=1 << 30, scratch=None):
    """With a folder for scratch files, every file that may be divided is."""
    numbers = itertools.count()

    def new_path():
        path = scratch / f"piece-{next(numbers)}"
        path.unlink(missing_ok=True)
        return str(path)

    splits = []
    for split in source.splits(size, math.inf if scratch is None else 0):
        if hasattr(split, "divide"):
            assert scratch is not None
            splits += split.divide(new_path, size, 2)
        else:
            splits.append(split)
    return pickle.loads(pickle.dumps(splits))


def drained(reader, most_rows=1 << 20):
    rows = []
    while (table := reader.take(most_rows)) is not None:
        assert 0 < len(table) <= most_rows
        table.validate(full=True)
        rows += table.to_pylist()
    return rows


def rows_of(source, size=1 << 30, scratch=None, memory=MEMORY):
    splits = splits_of(source, size, scratch)
    assert all(split.schema == source.schema for split in splits)
    return [row for split in splits for row in drained(split.reader(memory))]


def rows_under_cuts(split, random, cuts):
    """Cuts at random while reading, and checks that each head gives the same rows again."""
    reader, rows, tails, head = split.reader(random.choice([0, MEMORY])), [], [], None
    while (table := reader.take(random.choice([1, 1, 3, 200]))) is not None:
        rows += table.to_pylist()
        if random.random() < 0.3 and (halves := reader.cut(random.choice([1, random.random()]))):
            head = halves[0]
            tails.insert(0, halves[1])
            cuts.append(halves)
    if head is not None:
        assert drained(head.reader(MEMORY)) == rows
    return rows + [row for tail in tails for row in rows_under_cuts(tail, random, cuts)]
