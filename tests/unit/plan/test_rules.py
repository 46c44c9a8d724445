"""What each rule makes of a plan, as `explain()` prints it."""

import re
from textwrap import dedent

import pytest

import unskew

EVENTS = unskew.read_parquet("events")
LINES = unskew.read_text("lines")


def f(*_):
    raise AssertionError("user code ran")


def assert_plan(data, expected, **options):
    """Without what it says of hot keys, which `test_printing` covers."""
    plan = re.sub(
        r"(?m)^ +A hot key.*\n( +[a-z`].*\n)*|\nNo step groups.*", "", data.explain(**options)
    )
    assert plan == dedent(expected).strip("\n")


def shuffles_in(data, **options):
    return data.explain(**options).count("A hot key")


def test_map_operators_fuse_into_the_stage_that_follows_them():
    assert_plan(
        LINES.map(f).filter(f).reduce_by_key(f).flat_map(f).map(f),
        """
        Stage 1
          1. read_text('lines')
          2. map(f)
          3. filter(f)
          4. reduce_by_key(f)
        Stage 2, after stage 1
          5. flat_map(f)
          6. map(f)
          7. the output
        """,
    )


def test_a_step_with_two_consumers_is_materialized_but_a_cheap_read_is_repeated():
    mapped = LINES.map(f)
    assert_plan(
        mapped.union(mapped.filter(f)).union(LINES),
        """
        Stage 1
          1. read_text('lines')
          2. map(f)
          3. materialize()
               Several steps read these records, so they are made once and kept in scratch.
        Stage 2, after stage 1
          4. filter(f)
          5. read_text('lines')
          6. union of steps 3, 4 and 5
          7. the output
        """,
    )


@pytest.mark.parametrize("costly", [unskew.read_csv("a.csv"), unskew.read_parquet("s3://b/a")])
def test_a_read_that_parses_or_downloads_is_not_repeated(costly):
    assert costly.union(costly).explain().count("read_") == 1


def test_each_side_of_a_join_keeps_only_the_columns_that_are_used():
    joined = EVENTS.join(unskew.read_csv("users.csv").select("id", "land"), {"user": "id"})
    assert_plan(
        joined.aggregate("land", spent=("price", "sum")),
        """
        Stage 1
          1. read_parquet('events')
               It keeps only 'land', 'price', 'user'.
          2. read_csv('users.csv')
               It keeps only 'id', 'land'.
          3. select('id', 'land')
          4. join(on={'user': 'id'}, how='inner') of steps 1 and 3
        Stage 2, after stage 1
          5. aggregate('land', spent=('price', 'sum'))
        Stage 3, after stage 2
          6. the output
        """,
    )


def test_a_function_may_use_any_column():
    assert "keeps only" not in EVENTS.filter(f).select("user").explain()
    assert "only counted" in EVENTS.aggregate([], n="count").explain()


def test_a_limit_reaches_the_read_unless_a_shuffle_or_a_cache_is_between():
    stops = "Reading stops soon"
    assert stops in LINES.flat_map(f).union(LINES.map(f)).limit(3).explain()
    assert stops not in LINES.distinct().limit(3).explain()
    assert stops not in LINES.cache().limit(3).explain()


def test_a_shared_step_is_read_as_far_as_its_largest_limit():
    mapped = LINES.map(f)
    assert_plan(
        mapped.limit(2).union(mapped.limit(5)),
        """
        Stage 1
          1. read_text('lines')
               Reading stops soon after the limit has enough.
          2. map(f)
          3. limit(5)
        Stage 2, after stage 1
          4. limit(2)
        Stage 3, after stage 1
          5. limit(5) of step 3
        Stage 4, after stages 2 and 3
          6. union of steps 4 and 5
          7. the output
        """,
    )


def test_a_sort_and_a_limit_become_top_k_unless_records_may_be_dropped_between():
    assert_plan(
        LINES.sort().map(f).limit(10),
        """
        Stage 1
          1. read_text('lines')
          2. sort()
               Each map task passes on only its first 10 in this order.
        Stage 2, after stage 1
          3. map(f)
          4. limit(10)
        Stage 3, after stage 2
          5. the output
        """,
    )
    assert "only its first" not in LINES.sort().filter(f).limit(10).explain()
    ordered = LINES.sort()
    assert "only its first" not in ordered.limit(10).union(ordered).explain()


def test_keys_that_the_engine_adds_need_no_second_shuffle():
    assert_plan(
        EVENTS.map_groups("u", f, schema={"x": int}).aggregate("u", n="count"),
        """
        Stage 1
          1. read_parquet('events')
          2. map_groups('u', f)
        Stage 2, after stage 1
          3. aggregate('u', n='count')
               The rows are grouped by these keys already, so it needs no shuffle.
          4. the output
        """,
    )


GROUPED = EVENTS.map_groups("u", f, schema={"x": int})


@pytest.mark.parametrize(
    "data",
    [
        EVENTS.map_groups("u", f).distinct("u"),
        EVENTS.map_groups("u", f, schema={"U": int}).distinct("u"),
        GROUPED.distinct("x"),
        GROUPED.select(u="x").distinct("u"),
        GROUPED.map_batches(f, schema={"u": int}).distinct("u"),
        GROUPED.union(EVENTS).distinct("u"),
        GROUPED.cache().distinct("u"),
        GROUPED.map_groups("u", f, order_by="x"),
        GROUPED.map_groups("u", f, merge=f),
        EVENTS.sort("u").distinct("u"),
    ],
)
def test_keys_that_may_have_changed_or_parted_are_shuffled_again(data):
    assert shuffles_in(data) == 2


def test_a_job_that_names_a_partitioner_gets_all_its_shuffles():
    assert shuffles_in(GROUPED.distinct("u")) == 1
    assert shuffles_in(GROUPED.distinct("u"), partitioner="hash") == 2


def test_only_results_with_no_schema_wait_for_their_types():
    assert_plan(
        EVENTS.map_batches(f, schema={"x": int}).map_batches(f).map(f),
        """
        Stage 1
          1. read_parquet('events')
          2. map_batches(f)
          3. map_batches(f)
          4. materialize()
               The rows wait, in scratch if many, for their types. A `schema` avoids that.
        Stage 2, after stage 1
          5. to_records()
          6. map(f)
          7. the output
        """,
    )
