"""`write_text` writes a record whole and on one line, or refuses it."""

import dataclasses
import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import unskew
from tests.support.processes import output_of
from unskew.formats.text.output import write_lines

VECTOR = np.random.default_rng(0).random(1536)


@dataclasses.dataclass
class Box:
    content: object


class Bare:
    pass


class Named:
    def __str__(self):
        return "named ([ at 0x1"


def written(record):
    chunks = []
    write_lines([record], chunks.append)
    return b"".join(chunks).decode()


def cyclic():
    items = ["(["]
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (("a\tb", "x"), "a tab"),
        ((b"a\tb", 1), "a tab"),
        (("a", "x\ny"), "a line break"),
        (("a", "x\r"), "a line break"),
        (("x\ny",), "a line break"),
        (("a", "x" * 300_000 + "\n"), "a line break"),
        (np.eye(2, dtype=int), "a line break"),
        (np.arange(100), "a line break"),
        (VECTOR, "shorten or round"),
        (("key", VECTOR[:2]), "shorten or round"),
        ({"key": [np.arange(2000)]}, "shorten or round"),
        (Box(VECTOR), "shorten or round"),
        (pd.Series(range(100)), "shorten or round"),
        ([pd.Index(range(1000, 0, -1)).astype(str)], "shorten or round"),
        (pl.Series(range(100)), "shorten or round"),
        (pa.array(range(100)), "shorten or round"),
        (Bare(), "only the address"),
        (("key", map(str, "ab")), "only the address"),
        ({"key": (n for n in "ab")}, "only the address"),
    ],
)
def test_a_record_that_a_line_would_mangle_is_refused(record, cause):
    with pytest.raises(unskew.RecordError, match=f"{cause}.*write_parquet"):
        written(record)


@pytest.mark.parametrize(
    "record",
    [
        "a\tb\nc",
        np.str_("a\nb"),
        ["a\tb", "x\ny"],
        {"text": "array([1]) at 0x10", "n": np.float64(0.1)},
        np.array([1, 2, 3]),
        np.array([0.5, 0.25]),
        np.float32(0.1),
        Box([date(2024, 1, 2), Decimal("1.5"), (["a"],)]),
        Named(),
        cyclic(),
        (),
    ],
)
def test_any_other_is_written_as_str_gives_it(record):
    assert written(record) == f"{record!s}\n"


def test_a_last_field_may_hold_tabs():
    assert written(("a", 1, None, "x\ty")) == "a\t1\tNone\tx\ty\n"


def test_the_writers_that_a_refusal_names_hold_the_record(engine, tmp_path):
    pairs = unskew.from_items([("a\tb\nc", VECTOR)])
    with pytest.raises(unskew.RecordError, match="write_parquet or write_jsonl"):
        pairs.write_text(tmp_path / "text")
    rows = pairs.map(lambda pair: {"key": pair[0], "vector": pair[1]})
    rows.write_parquet(tmp_path / "parquet")
    rows.write_jsonl(tmp_path / "jsonl")
    expected = {"key": "a\tb\nc", "vector": VECTOR.tolist()}
    assert unskew.read_parquet(tmp_path / "parquet").collect() == [expected]
    assert json.loads(output_of(tmp_path / "jsonl")) == expected
