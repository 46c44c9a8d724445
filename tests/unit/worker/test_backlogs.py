"""What a backlog takes, and what it leaves on the disk."""

import dataclasses
import datetime
import decimal
import enum
import os
import tempfile
import time
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from unskew.storage.input_files import InputFile
from unskew.storage.locations import Store
from unskew.worker.backlogs import Backlog, BacklogWriter
from unskew.worker.portable import is_portable

Pair = namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED")


@dataclasses.dataclass
class Box:
    held: object


@dataclasses.dataclass(frozen=True, slots=True)
class SlottedBox:
    held: object


def holders(value):
    boxes = Box(value), SlottedBox(value)
    return [value, [value], {"k": (1, value)}, Pair(1, value), *boxes]


def test_plain_values_are_portable():
    plain = [None, 1.5, "a.\0", b"a", Path(os.__file__), datetime.date.max, decimal.Decimal(1)]
    for value in *plain, Colour.RED, np.zeros(2), np.int8(1), pd.DataFrame({"a": [1]}):
        assert all(is_portable(each, time.time_ns()) for each in holders(value)), value


def test_values_whose_copies_may_differ_are_not_portable():
    temporary = Path(tempfile.gettempdir(), "a")
    objects = object(), np.array([object()]), np.random.default_rng(0)
    for value in *objects, {1, 9}, np.nan, iter([]), temporary, str(temporary):
        assert not any(is_portable(each, time.time_ns()) for each in holders(value)), value


@pytest.mark.parametrize("most", [1, 7])
def test_a_backlog_keeps_records_and_locations_but_writes_no_secret(most, tmp_path):
    store = Store("s3://box", "s3://key:hunter2@box", ("hunter2",), ())
    file = InputFile("s3://box/a", "box/a", 1, 1, None, store=store)
    context = SimpleNamespace(location_of_row=None, leave_trace=lambda: None)
    writer = BacklogWriter(str(tmp_path / "backlog"), False, None, context)
    for number in range(1200):
        context.location = lambda number=number: (file, number)
        assert writer.add(number)
    splits = Backlog(source=writer.finish(), first_operator=0, expected_s=60).splits(most)
    read = [(n, context.location()) for split in splits for n in split.read_back(context)]
    assert len(splits) == most and read == [(n, (file, n)) for n in range(1200)]
    assert b"hunter2" not in (tmp_path / "backlog").read_bytes()
