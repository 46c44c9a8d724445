"""`Dataset.explain()`. No file here exists, and no function may be called."""

import operator
from functools import partial
from textwrap import dedent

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
        Stage 1
          1. read_text('books/*.txt')
          2. flat_map(words)
          3. reduce_groups(total, combine=total)
               A hot key cannot be divided, though `combine` shrinks it first. To allow it, give
               a `merge` that joins the results of `reduce` on slices of a key.
        Stage 2, after stage 1
          4. sort(descending=True)
               A hot key can be divided: equal keys keep their order across workers.
        Stage 3, after stage 2
          5. the output
    """)


def test_steps_on_tables_name_their_inputs():
    clicks = unskew.read_parquet("s3://id:secret@bucket/clicks").select("user", at="ts")
    visits = clicks.map_groups("user", words, order_by=("at", "descending"), merge=total)
    users = unskew.read_csv(["a.csv", "b\x1b.csv"]).distinct("id")
    joined = visits.join(users, {"user": "id"}, how="left")
    assert joined.aggregate("land", n="count", top=("visits", "max")).explain() == text(r"""
        Stage 1
          1. read_parquet('s3://bucket/clicks')
               It keeps only 'ts', 'user'.
          2. select('user', at='ts')
          3. map_groups('user', words, order_by=('at', 'descending'), merge=total)
               A hot key can be divided: `merge` joins the results of its slices.
        Stage 2, after stage 1
          4. materialize()
               The rows wait, in scratch if many, for their types. A `schema` avoids that.
        Stage 3
          5. read_csv('a.csv', 'b\x1b.csv')
               It keeps only 'id', 'land', 'visits'.
          6. distinct('id')
               A hot key is divided: each map task reduces its own share of it first.
        Stage 4, after stages 2 and 3
          7. join(on={'user': 'id'}, how='left') of steps 4 and 6
               A hot key can be divided: each slice meets all of its partners.
        Stage 5, after stage 4
          8. aggregate('land', n='count', top=('visits', 'max'))
               A hot key is divided: each map task reduces its own share of it first.
        Stage 6, after stage 5
          9. the output
    """)


def test_a_partitioner_or_a_limit_may_keep_keys_whole():
    merged = PAIRS.reduce_groups(total, merge=total)
    assert merged.limit(5).explain(partitioner="hash") == text("""
        Stage 1
          1. read_text('books/*.txt')
          2. flat_map(words)
          3. reduce_groups(total, merge=total)
               A hot key cannot be divided. To allow it, use partitioner='auto' in place of
               partitioner='hash', and put cache() before the limit that follows.
        Stage 2, after stage 1
          4. limit(5)
        Stage 3, after stage 2
          5. the output
    """)
    assert "A hot key can be divided" in merged.cache().limit(5).explain()
    assert "A sort cannot run under partitioner='bdcp'" in PAIRS.sort().explain(partitioner="bdcp")


def test_functions_are_named_without_being_touched():
    items = unskew.from_items(range(2000))
    plan = items.map(Touchy()).union(items.filter(partial(operator.lt, 3))).explain()
    assert plan == text("""
        Stage 1
          1. from_items(2,000 items)
          2. map(Touchy)
          3. from_items(2,000 items)
          4. filter(lt)
          5. union of steps 2 and 4
          6. the output
        No step groups by key, so no key can hold this job up.
    """)


def test_a_plan_may_be_deeper_than_the_stack():
    data = unskew.from_items([(1, 1)])
    for _ in range(2000):
        data = data.reduce_by_key(max)
    assert data.explain().endswith("Stage 2001, after stage 2000\n  2002. the output")


def test_no_advice_is_given_where_nothing_would_split_a_key():
    table = unskew.read_parquet("events")
    assert "A hot key cannot be divided.\n" in table.cogroup(table, "u", words).limit(1).explain()
