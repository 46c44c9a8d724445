"""`Dataset.explain()`. No file here exists, and no function may be called."""

import operator
from functools import partial
from textwrap import dedent

import pytest

import unskew


def words(*_):
    raise AssertionError("user code ran")


def total(*_):
    raise AssertionError("user code ran")


class Touchy:
    __call__ = __repr__ = __getattr__ = words


def text(plan):
    return dedent(plan).strip("\n")


PAIRS = unskew.read_text("books/*.txt").flat_map(words)


def test_a_reducer_without_a_merge_is_told_what_it_needs():
    plan = PAIRS.reduce_groups(total, combine=total).sort(descending=True).explain()
    assert repr(plan) == plan
    assert plan == text("""
        1. read_text('books/*.txt')
        2. flat_map(words)
        3. reduce_groups(total, combine=total)
             A hot key cannot be split, though `combine` shrinks it first. To allow it, give a
             `merge` that joins the results of `reduce` on slices of a key.
        4. sort(descending=True)
             A hot key can be split: equal keys keep their order across workers.
    """)


def test_steps_on_tables_name_their_inputs():
    clicks = unskew.read_parquet("s3://id:secret@bucket/clicks").select("user", at="ts")
    visits = clicks.map_groups("user", words, order_by=("at", "descending"), merge=total)
    users = unskew.read_csv(["a.csv", "b\x1b.csv"]).distinct("id")
    joined = visits.join(users, {"user": "id"}, how="left")
    assert joined.aggregate("land", n="count", top=("visits", "max")).explain() == text(r"""
        1. read_parquet('s3://bucket/clicks')
        2. select('user', at='ts')
        3. map_groups('user', words, order_by=('at', 'descending'), merge=total)
             A hot key can be split: `merge` joins the results of its slices.
        4. read_csv('a.csv', 'b\x1b.csv')
        5. distinct('id')
             A hot key is split: each map task reduces its own share of it first.
        6. join(on={'user': 'id'}, how='left') of steps 3 and 5
             A hot key can be split: each slice meets all of its partners.
        7. aggregate('land', n='count', top=('visits', 'max'))
             A hot key is split: each map task reduces its own share of it first.
    """)


def test_a_partitioner_or_a_limit_may_keep_keys_whole():
    merged = PAIRS.reduce_groups(total, merge=total)
    assert merged.limit(5).explain(partitioner="hash") == text("""
        1. read_text('books/*.txt')
        2. flat_map(words)
        3. reduce_groups(total, merge=total)
             A hot key cannot be split. To allow it, use partitioner='auto' in place of
             partitioner='hash', and put cache() before the limit that follows.
        4. limit(5)
    """)
    assert "A hot key can be split" in merged.cache().limit(5).explain()
    assert "A sort cannot run under partitioner='bdcp'" in PAIRS.sort().explain(partitioner="bdcp")


def test_functions_are_named_without_being_touched():
    items = unskew.from_items(range(2000))
    plan = items.map(Touchy()).union(items.filter(partial(operator.lt, 3))).explain()
    assert plan == text("""
        1. from_items(2,000 items)
        2. map(Touchy)
        3. filter(lt) of step 1
        4. union of steps 2 and 3
        No step groups by key, so no key can hold this job up.
    """)


def test_a_chain_that_is_too_long_is_refused_as_its_job_would_be():
    data = unskew.from_items([(1, 1)])
    for _ in range(2000):
        data = data.reduce_by_key(max)
    with pytest.raises(unskew.ConfigError, match="too many shuffles"):
        data.explain()
