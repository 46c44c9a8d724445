"""`unskew.spark` on real PySpark. A job costs seconds, so each test checks several things."""

import math
import sys
from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark import cloudpickle as sparks_cloudpickle
from pyspark.sql import functions
from pyspark.sql.types import StructType

import unskew
from tests.support import pandas_idioms
from tests.support.processes import printed_by
from tests.support.spark_session import spark_session
from unskew.spark import bdcp_partitioner, map_groups

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")
PARTITIONS = 4
SETTINGS = {
    "spark.sql.shuffle.partitions": str(PARTITIONS),
    "spark.sql.session.timeZone": "Europe/Oslo",
    # So that groups span batches.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "700",
    # The JVM's optimising compiler costs more than it saves in so short a life.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


@pytest.fixture(scope="module")
def spark():
    """A task gets three attempts."""
    for module in sys.modules[__name__], pandas_idioms:
        sparks_cloudpickle.register_pickle_by_value(module)
    with spark_session("local[2,3]", SETTINGS) as session:
        yield session


def skewed_frame(spark, rows=6000, *columns):
    """Two rows in three have the key 0."""
    key = "IF(id % 3 > 0, 0, id % 50 + 1) AS key"
    return spark.range(rows, numPartitions=2).selectExpr("id", key, *columns)


def skewed_ids(rows=6000):
    ids = defaultdict(list)
    for number in range(rows):
        ids[0 if number % 3 else number % 50 + 1].append(number)
    return ids


def tag_with_task(rows):
    """A row for each row, with other columns than `NOTES`."""
    return {"row": rows["id"], "task": TaskContext.get().partitionId(), "head": rows["id"][0]}


def gather_tags(slices):
    slices = pa.table(slices).to_pydict()
    return [{"ids": slices["row"], "partitions": slices["task"], "heads": slices["head"]}]


NOTES = "ids array<long>, partitions array<int>, heads array<long>"


def imbalance(results):
    sizes = Counter(partition for row in results for partition in row.partitions)
    return max(sizes.values()) * PARTITIONS / sizes.total()


def slices_of(row):
    slices = defaultdict(set)
    for number, head in zip(row.ids, row.heads, strict=True):
        slices[head].add(number)
    return list(slices.values())


def assert_sliced_and_balanced(results, rows=6000):
    assert sorted((row.key, sorted(row.ids)) for row in results) == sorted(skewed_ids(rows).items())
    assert [row.key for row in results if len(slices_of(row)) > 1] == [0]
    assert imbalance(results) < 1.15


def test_a_hot_key_is_sliced_in_order_and_merged_once(spark):
    grade = "element_at(array(1.5d, double('nan'), NULL, 0d, -0d), int(id % 5) + 1) AS grade"
    word = "IF(id % 11 = 0, NULL, concat('é', id % 7)) AS word"
    frame = skewed_frame(spark, 30_000, grade, word, "timestamp_seconds(id % 2) AS at")
    order = [("grade", "descending"), "word", ("at", "descending")]
    results = map_groups(
        frame, "key", tag_with_task, NOTES, merge=gather_tags, check_merge=False, order_by=order
    ).collect()

    def rank(number):
        word = (1, 0) if number % 11 == 0 else (0, number % 7)
        return [1, 0, 3, 2, 2][number % 5], word, -(number % 2)

    assert_sliced_and_balanced(results, 30_000)
    for row in results:
        assert row.ids == sorted(row.ids, key=rank)


def test_rows_are_hashed_with_their_maps_and_placed_without_repartition_by_id(spark, monkeypatch):
    frame = skewed_frame(spark).selectExpr(
        "key", "array(named_struct('a.b', map('id', map(1, id), 'x', NULL))) AS nested"
    )
    for cls in type(frame).__mro__:
        if "repartitionById" in vars(cls):
            monkeypatch.delattr(cls, "repartitionById")

    def unpacked(rows):
        cells = rows["nested"].to_pylist()
        return tag_with_task({"id": [dict(cell[0]["a.b"])["id"][0][1] for cell in cells]})

    result = map_groups(frame, "key", unpacked, NOTES, merge=gather_tags, check_merge=False)
    assert_sliced_and_balanced(result.collect())
    assert "hashpartitioning(address" in result._jdf.queryExecution().executedPlan().toString()


def test_without_a_merge_a_hot_key_is_whole_and_alone(spark):
    def whole(rows):
        tasks = [TaskContext.get().partitionId()] * len(rows)
        return [{"ids": rows["id"].to_pylist(), "partitions": tasks}]

    result = map_groups(skewed_frame(spark), "KEY", whole, NOTES, order_by=("id", "descending"))
    rows = result.collect()
    assert result.columns == ["key", "ids", "partitions", "heads"]
    assert sorted((row.key, row.ids[::-1]) for row in rows) == sorted(skewed_ids().items())
    assert imbalance(rows) == pytest.approx(PARTITIONS * 2 / 3)


def test_a_key_with_no_other_column_is_planned_whole(spark):
    def count(rows):
        return [{"partitions": [TaskContext.get().partitionId()] * len(rows)}]

    keys = skewed_frame(spark).select("key")
    rows = map_groups(
        keys, "key", count, NOTES, merge=lambda slices: slices, check_merge=False
    ).collect()
    assert imbalance(rows) == pytest.approx(PARTITIONS * 2 / 3)


def test_retried_tasks_place_every_row_as_before(spark, tmp_path):
    def fail_once(stage):
        task = TaskContext.get()
        if (tmp_path / "armed").exists() and not (tmp_path / stage).exists():
            (tmp_path / stage).write_text(str(task.attemptNumber()))
            raise OSError(f"{stage} fails")

    def unsteady(batches):
        """Each attempt has its own order, and one fails after some rows have been shuffled."""
        table = pa.Table.from_batches(list(batches))
        shuffled = table.take(np.random.default_rng().permutation(len(table)))
        yield from shuffled[:1000].to_batches()
        fail_once("map")
        yield from shuffled[1000:].to_batches()

    def fn(rows):
        yield tag_with_task(rows)
        if rows["key"][0].as_py() == 0:
            fail_once("fn")

    def merge(slices):
        yield gather_tags(slices)
        if slices["key"][0].as_py() == 0:
            fail_once("merge")

    frame = skewed_frame(spark)
    result = map_groups(
        frame.mapInArrow(unsteady, frame.schema), "key", fn, NOTES, merge=merge, check_merge=False
    )
    calm = result.select("*").collect()
    (tmp_path / "armed").touch()
    troubled = result.select("*").collect()

    def placed(results):
        return {pair for row in results for pair in zip(row.ids, row.partitions, strict=True)}

    assert {path.name for path in tmp_path.iterdir()} == {"armed", "map", "fn", "merge"}
    assert_sliced_and_balanced(troubled)
    assert placed(troubled) == placed(calm)


def test_random_values_are_fixed_before_they_place_rows(spark):
    """Newer releases notice a map task that gives other rows the second time."""
    setting = "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch"
    frame, before = skewed_frame(spark, 6000, "uuid() AS token"), spark.conf.get(setting, "false")
    spark.conf.set(setting, "false")
    try:
        result = map_groups(
            frame, "key", tag_with_task, NOTES, merge=gather_tags, check_merge=False
        )
    finally:
        spark.conf.set(setting, before)
    assert "uuid" not in result._jdf.queryExecution().executedPlan().toString()
    assert_sliced_and_balanced(result.collect())


def test_a_wrong_sample_costs_no_rows_and_no_order(spark, tmp_path):
    def changing(batches):
        """The sample sees one key. The job sees new keys, and that one in another range."""
        for batch in batches:
            ids = batch["id"].to_numpy()
            is_later = (tmp_path / "later").exists()
            keys = np.where(ids % 3 > 0, 0, ids % 50 + 1) if is_later else ids * 0
            yield pa.record_batch({"id": ids if is_later else ids // 2, "key": keys})

    frame = skewed_frame(spark).mapInArrow(changing, "id long, key long")
    result = map_groups(
        frame, "key", tag_with_task, NOTES, merge=gather_tags, check_merge=False, order_by="id"
    )
    (tmp_path / "later").touch()
    results = result.collect()
    assert sorted((row.key, row.ids) for row in results) == sorted(skewed_ids().items())
    assert imbalance(results) > 1.15


def test_keys_group_as_in_spark_whatever_their_names(spark):
    """(null, 'x') and ('x', null) have one hash in Spark, and here both are sliced."""
    reals = "array(0d, -0d, double('nan'), -double('nan'), NULL, 1d)"
    frame = spark.range(6000, numPartitions=2).selectExpr(
        f"IF(id % 10 = 0, element_at({reals}, int(id / 10) % 6 + 1), NULL) AS `a.b`",
        "IF(id % 3 = 0, 'x', NULL) AS slice",
        "IF(id % 3 = 1, 'x', NULL) AS `the ``address`",
        "id AS c0",
        "id AS salt",
    )

    def total(rows):
        return {"slice_result": pa.compute.sum(rows["salt"]), "calls": 1}

    def merge(slices):
        return {"x.y": pa.compute.sum(slices["slice_result"]), "address": len(slices)}

    keys, schema = frame.columns[:3], "`x.y` long, address int"
    result = map_groups(
        frame, keys, total, schema, merge=merge, check_merge=False, order_by="c0", partitions=8
    )
    expected = frame.toDF(*"abcde").groupBy(*"abc").sum("e").collect()

    def spelled(row):
        return repr((None if row[0] is None else row[0] + 0.0, *row[1:4]))

    rows = result.collect()
    assert result.columns == [*keys, "x.y", "address"]
    assert sorted(map(spelled, rows)) == sorted(map(spelled, expected))
    assert {row[1:3] for row in rows if row.address > 1} >= {("x", None), (None, "x")}


def in_arrow(rows):
    return rows.select(["at", "n"]).slice(0, 2)


def in_numpy(rows):
    yield {"at": rows["at"][:2], "n": np.int8(rows["n"][0])}
    yield None


def in_pandas(rows):
    assert isinstance(rows, pd.DataFrame) and rows["n"].dtype == "int64"
    return rows.head(2).set_index("key")


def in_polars(rows):
    assert isinstance(rows, pl.DataFrame)
    return rows.head(2).select("n", "at")


@pytest.mark.parametrize("fn", [in_arrow, in_numpy, in_pandas, in_polars])
@pytest.mark.sampled(2)
def test_each_format_gives_what_the_engine_gives(spark, fn):
    """The times lie around an hour that Oslo's clocks have twice."""
    format, start = fn.__name__[3:], int(datetime(2024, 10, 27, tzinfo=UTC).timestamp())
    columns = "IF(id % 5 > 0, 'hot', IF(id % 2 = 0, NULL, 'cold')) AS key", "7L AS n"
    frame = spark.range(400).selectExpr(*columns, f"timestamp_seconds({start} + id * 600) AS at")
    table = pa.table(
        {
            "key": ["hot" if n % 5 else "cold" if n % 2 else None for n in range(400)],
            "n": [7] * 400,
            "at": pa.array(range(start, start + 240_000, 600), pa.timestamp("s", "Europe/Oslo")),
        }
    )
    schema = StructType().add("at", "timestamp", False).add("n", "integer").add("unset", "string")
    options = {"merge": fn, "order_by": "at", "format": format}
    result = map_groups(frame, "key", fn, schema, partitions=2, **options)
    with unskew.Engine(workers=1):
        expected = unskew.from_arrow(table).map_groups("key", fn, **options).collect()
    rows = result.withColumn("at", functions.unix_seconds("at")).collect()
    assert result.schema.simpleString() == "struct<key:string,at:timestamp,n:int,unset:string>"
    assert Counter(map(tuple, rows)) == Counter(
        (row["key"], row["at"].timestamp(), row["n"], None) for row in expected
    )


# Each idiom has its own columns, so they go in numbered ones of their kinds.
SLOTS = {"n": "double", "s": "string", "t": "timestamp", "b": "boolean", "d": "date"}
KINDS = {"string": "s", "datetime64": "t", "datetime": "t", "boolean": "b", "date": "d"}
SLOTTED = {f"{letter}{number}": kind for letter, kind in SLOTS.items() for number in range(8)}


def run_idiom(key, group):
    idiom = pandas_idioms.PLAIN_IDIOMS[key[0]]
    result = pandas_idioms.as_frame(pandas_idioms.call(idiom, key[1], group.drop(columns="idiom")))
    columns = {"idiom": key[0], "k": key[1], "row": np.arange(len(result))}
    columns |= {"seen": repr([group.dtypes.to_dict(), result.dtypes.to_dict()])}
    columns |= dict.fromkeys(SLOTTED)
    for number, (_, column) in enumerate(list(result.items())[:8]):
        letter = KINDS.get(pd.api.types.infer_dtype(column), "n")
        columns[f"{letter}{number}"] = column.astype(float) if letter == "n" else column
    return pd.DataFrame(columns)


@pytest.mark.stress
def test_idioms_give_what_apply_in_pandas_gives(spark):
    frame = pandas_idioms.random_frame(seed=1, has_nulls=True, rows=20)
    frame = frame.assign(k=frame.k * 0).drop(columns=["wait", "level", "colour", "month", "count"])
    table = pa.Table.from_pandas(frame).replace_schema_metadata()
    table = table.set_column(table.column_names.index("n"), "n", table["n"].cast(pa.int32()))
    names = spark.createDataFrame([[name] for name in pandas_idioms.PLAIN_IDIOMS], "idiom string")
    rows = names.crossJoin(spark.createDataFrame(table)).cache()
    columns = ", ".join(f"{name} {kind}" for name, kind in SLOTTED.items())
    schema, by = f"idiom string, k double, row long, seen string, {columns}", ["idiom", "k"]

    def in_order(key, group):
        result = run_idiom(key, group.sort_values("id", ignore_index=True))
        # Spark fails on text that Arrow holds in several chunks.
        return result.astype({name: object for name in result if name.startswith("s")})

    def answer(result):
        found = result.toArrow().to_pylist()
        rows = ({name: cell for name, cell in row.items() if cell is not None} for row in found)
        return {(row["idiom"], row.get("k"), row["row"]): row for row in rows}

    ours = answer(map_groups(rows, by, run_idiom, schema, order_by="id", format="pandas"))
    sparks = answer(rows.groupBy(by).applyInPandas(in_order, schema))
    assert [
        (answer, sparks.get(at)) for at, answer in ours.items() if answer != sparks.get(at)
    ] == []
    assert len(ours) == len(sparks)
    assert {idiom for idiom, _, _ in ours} == pandas_idioms.PLAIN_IDIOMS.keys()


def test_naive_times_and_maps_are_as_in_apply_in_pandas(spark):
    frame = spark.range(2).selectExpr(
        "id",
        "timestamp_seconds(1720000000 + id * 15000000) AS at",
        "array(named_struct('at', timestamp_seconds(id))) AS nested",
        "map('at', timestamp_seconds(id)) AS mapped",
    )

    def fn(rows):
        twice, plain = pd.Timestamp("2024-10-27 02:30"), pd.Timestamp("2024-01-02 03:04")
        seen = f"{rows['at'][0]} {rows.nested[0][0]['at']} {rows.mapped[0]['at']}"
        return rows.assign(twice=twice, local=plain, plain=plain, seen=seen)

    schema = frame.schema.toDDL() + ", twice timestamp, local timestamp_ntz, plain timestamp, "
    schema = schema.replace(" NOT NULL", "") + "seen string"
    ours = map_groups(frame, "id", fn, schema, format="pandas", partitions=1)
    assert sorted(ours.collect()) == sorted(frame.groupBy("id").applyInPandas(fn, schema).collect())


def test_a_time_too_far_for_nanoseconds_affects_only_its_group(spark):
    frame = spark.range(2).selectExpr("id", "timestamp_seconds(id * 253402000000) AS at")
    fn = lambda rows: str(rows["at"].dtype)  # noqa: E731
    result = map_groups(frame, "id", fn, "value string", format="pandas", partitions=1)
    assert sorted(map(tuple, result.collect())) == [(0, "datetime64[ns]"), (1, "datetime64[us]")]


def test_every_slice_has_floats_and_a_merge_may_give_a_series(spark):
    frame = skewed_frame(spark, 6000, "IF(id = 1, NULL, id) AS n")

    def merge(slices):
        return pd.Series({"kinds": ",".join(set(slices.value)), "name": slices.name})

    result = map_groups(
        frame,
        "key",
        lambda g: str(g.n.dtype),
        "kinds string, name long",
        merge=merge,
        format="pandas",
    )
    assert sorted(map(tuple, result.collect())) == [(key, "float64", key) for key in range(51)]


def test_merge_runs_on_empty_results_but_not_on_none(spark):
    def fn(rows):
        return rows[:0] if rows["key"][0].as_py() % 2 else None

    class Merge:
        def __call__(self, slices):
            return {"rows": len(slices), "columns": [slices.column_names]}

    frame = spark.range(3000).selectExpr("IF(id < 10, id % 2 + 2, id % 2) AS key", "id")
    result = map_groups(frame, "key", fn, "rows int, columns array<string>", merge=Merge)
    assert sorted(map(tuple, result.collect())) == [(key, 0, ["key", "id"]) for key in (1, 3)]


def test_a_merge_is_checked_on_the_head_of_the_hottest_key(spark):
    def mean(rows):
        return {"x": rows["x"].mean()}

    def total(rows):
        return {"x": rows["x"].sum()}

    frame = skewed_frame(spark, 600, "sqrt(id) AS x")
    head_mean = np.sqrt(skewed_ids(600)[0][-64:]).mean()
    expected = f"64 values give .'key': 0, 'x': {str(head_mean)[:8]}.*check_merge=False"
    by_id = {"order_by": [("id", "descending")], "format": "pandas"}
    with pytest.raises(unskew.RecordError, match=expected):
        map_groups(frame.repartition(3), "key", mean, "x double", merge=mean, **by_id)
    with pytest.raises(unskew.RecordError, match="3 values give"):
        map_groups(frame.limit(3), [], mean, "x double", merge=mean, format="numpy", partitions=1)
    assert map_groups(frame, "key", total, "x double", merge=total, format="numpy").count() == 51


def test_no_key_columns_make_one_group(spark):
    result = map_groups(
        spark.range(500),
        [],
        tag_with_task,
        NOTES,
        merge=gather_tags,
        check_merge=False,
        order_by="id",
    )
    [row] = result.collect()
    assert row.ids == list(range(500))
    assert len(slices_of(row)) > 1


def test_an_empty_frame_gives_an_empty_result(spark):
    result = map_groups(
        skewed_frame(spark).where("id < 0"), "key", tag_with_task, NOTES, merge=gather_tags
    )
    assert (result.columns, result.collect()) == (["key", "ids", "partitions", "heads"], [])


def test_an_error_names_the_key_and_the_users_line(spark):
    def fragile(rows):
        return {"n": 1 // (rows["key"][0].as_py() - 17)}

    with pytest.raises(Exception, match="raised ZeroDivisionError at the key 17") as caught:
        map_groups(skewed_frame(spark), "key", fragile, "n long", partitions=1).collect()
    assert f'{Path(__file__).name}", line' in str(caught.value)
    assert "in fragile" in str(caught.value)


def test_bad_arguments_are_refused_by_name(spark):
    frame = skewed_frame(spark, 10, "array(1) AS list")
    good = {"frame": frame, "by": "key", "fn": tag_with_task, "schema": NOTES}
    cases = [
        ({"frame": frame.groupBy("key")}, "frame is a GroupedData"),
        ({"frame": frame.select("key", "id", "id")}, "the column 'id' twice"),
        ({"frame": spark.readStream.format("rate").load()}, "foreachBatch"),
        ({"by": "user"}, "the column 'user', but the columns are 'id', 'key'"),
        ({"by": frame.key}, "give a column's name"),
        ({"by": "list"}, "cannot compare the column 'list'"),
        ({"order_by": ("id", "downward")}, "'downward'"),
        ({"fn": "noted"}, "fn is 'noted'"),
        ({"fn": lambda key, rows, more: rows}, r"fn takes \(key, rows, more\); it must take"),
        ({"merge": 3}, "merge is 3"),
        ({"schema": "n whatever"}, "schema is 'n whatever'"),
        ({"schema": "long"}, "give a StructType"),
        ({"schema": {"n": int}}, "give a StructType"),
        ({"schema": "n int, n int"}, "the column 'n' twice"),
        ({"schema": "KEY long, n int"}, "spell it as the key, 'key'"),
        ({"format": "spark"}, "format is 'spark'"),
        ({"partitions": 0}, "partitions is 0"),
    ]
    if hasattr(functions, "collate"):
        collated = frame.selectExpr("collate(string(key), 'UTF8_LCASE') AS key")
        cases.append(({"frame": collated}, "the collation UTF8_LCASE"))
    for bad, message in cases:
        with pytest.raises(unskew.Error, match=message):
            map_groups(**(good | bad))
    with pytest.raises(unskew.ConfigError, match="give an RDD"):
        bdcp_partitioner(frame, 2)


def test_the_partition_function_balances_an_rdd_of_uneven_partitions(spark):
    """Spark's own hash puts 0, 4 and 8 on one partition."""
    small = [0, 4] * 4000 + [(None, "a"), frozenset([1]), 1, 1.0, True]
    large = [8] * 16_000 + [str(n % 3000) for n in range(40_000)]
    pairs = spark.sparkContext.parallelize([small, large], 2).flatMap(
        lambda keys: ((key, 1) for key in keys)
    )
    partition = bdcp_partitioner(pairs, PARTITIONS)
    placed = pairs.groupByKey(PARTITIONS, partition).mapValues(len).glom().collect()
    counts = [pair for part in placed for pair in part]
    assert Counter(dict(counts)) == Counter(small + large) and len(counts) == len(dict(counts))
    assert max(sum(count for _, count in part) for part in placed) < 1.05 * 64_000 / PARTITIONS
    assert all(partition(key) == number for number, part in enumerate(placed) for key, _ in part)
    assert partition(math.nan) == partition(float("nan")) in range(PARTITIONS)


def test_the_partition_function_takes_any_hashable_key(spark):
    pairs = spark.sparkContext.parallelize([(range(n % 2 * n % 6), 1) for n in range(12)], 2)
    totals = pairs.reduceByKey(int.__add__, 2, bdcp_partitioner(pairs, 2)).glom().collect()
    assert sorted(sorted(total for _, total in part) for part in totals) == [[2, 2, 2], [6]]


def timed_frame(spark):
    """Its times have pauses, and the last few are null."""
    seconds = "IF(id < 5990, id + 100 * (id DIV 37), NULL)"
    return skewed_frame(spark, 6000, f"timestamp_seconds({seconds}) AS ts")


def neighbours(rows):
    ids, timed = rows["id"], rows.dropna()
    recent = timed.rolling("5min", on="ts", closed="both")["id"].sum()
    return rows.assign(earlier=0, later=ids.shift(-2), recent=recent)


def far_back(rows):
    return rows.assign(earlier=rows["id"].shift(2500), later=0, recent=0)


@pytest.mark.parametrize(
    ("function", "margins"),
    [(neighbours, {"lookback": "5min", "lookahead": 2}), (far_back, {"lookback": 2500})],
)
@pytest.mark.sampled(2)
def test_margins_give_the_whole_groups_answer(spark, function, margins):
    def tagged(rows):
        return function(rows).assign(task=TaskContext.get().partitionId()).drop(columns="ts")

    frame = timed_frame(spark).where("id < 5990")
    schema = "id long, key long, earlier double, later double, recent double, task int"
    got = map_groups(frame, "key", tagged, schema, order_by="ts", format="pandas", **margins)
    got = got.toPandas().sort_values("id", ignore_index=True)
    groups = frame.toPandas().sort_values("id").groupby("key")
    expected = pd.concat(function(rows) for _, rows in groups).sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(
        got.drop(columns="task"), expected.drop(columns="ts"), check_dtype=False
    )
    assert function is far_back or got[got["key"] == 0]["task"].nunique() > 2


def test_a_function_that_looks_too_far_fails_the_check(spark):
    def shifted(rows):
        return {"earlier": rows["id"].shift(3)}

    with pytest.raises(unskew.RecordError, match="looks further"):
        map_groups(timed_frame(spark), "key", shifted, "earlier long", format="pandas", lookback=2)


def test_a_gap_gives_a_call_for_each_stretch(spark):
    def stretch(rows):
        return [{"ids": rows["id"].to_pylist(), "task": TaskContext.get().partitionId()}]

    schema, order = "ids array<long>, task int", ["ts", "id"]
    got = map_groups(timed_frame(spark), "key", stretch, schema, order_by=order, gap="1m").collect()
    expected = []
    for ids in skewed_ids().values():
        expected.append(ids[:1])
        for before, number in pairwise(ids):
            pause = number - before + 100 * (number // 37 - before // 37)
            if number < 5990 and pause > 60:
                expected.append([])
            expected[-1].append(number)
    assert sorted(row.ids for row in got) == sorted(expected)
    assert len({row.task for row in got if row.key == 0}) > 2


def test_a_margin_holds_what_pandas_sees_within_it_when_clocks_go_back(spark):
    def recent(rows):
        return {"id": rows["id"], "recent": rows.rolling("1D", on="ts")["id"].count()}

    # Eight hours of each day. The middle row, where a slice starts, follows a night of 25 hours.
    seconds = "1729155600 + 86400 * (id DIV 48) + 600 * (id % 48)"
    frame = spark.range(21 * 48).selectExpr("id", f"timestamp_seconds({seconds}) AS ts")
    options = {"order_by": "ts", "lookback": "1d", "format": "pandas", "partitions": 2}
    got = map_groups(frame, [], recent, "id long, recent long", **options)
    assert [row.recent for row in sorted(got.collect())] == list(recent(frame.toPandas())["recent"])


def test_a_stretch_in_the_repeated_hour_keeps_its_own_instants(spark):
    def began(rows):
        return {"began": rows["ts"].iloc[0]}

    # In Oslo these are 00:30, 02:25, 02:30, and 02:30 again.
    seconds = [1729981800, 1729988700, 1729989000, 1729992600]
    frame = spark.range(1).selectExpr(f"explode(array({str(seconds)[1:-1]})) AS second")
    frame = frame.selectExpr("timestamp_seconds(second) AS ts")
    options = {"order_by": "ts", "gap": "10m", "format": "pandas", "partitions": 1}
    got = map_groups(frame, [], began, "began timestamp", **options)
    got = got.selectExpr("unix_seconds(began)").collect()
    assert sorted(second for [second] in got) == [*seconds[:2], seconds[3]]


def test_the_module_loads_where_pyspark_has_no_rdds(tmp_path):
    # This is how `pyspark-client` differs from the whole of PySpark.
    script = """
        import sys
        sys.modules["pyspark.core"] = None
        from unskew.spark import map_groups
        print(hasattr(sys.modules["pyspark"], "RDD"), map_groups.__name__)
    """
    assert printed_by(tmp_path, script).split() == ["False", "map_groups"]


def test_the_engine_reads_a_schema_as_spark_does(spark):
    ddl = (
        "a boolean, b byte, c tinyint, d short, e smallint, f INT NOT NULL, g integer, h long, "
        "i bigint, j float, k real, l double, m string, n binary, o date, p timestamp, "
        "q timestamp_ltz, r timestamp_ntz, s decimal, t dec(5), u numeric(38, 2), "
        "`v, ``w` array<struct<X: map<string, array<int>>, date date>>"
    )
    parsed = spark.createDataFrame([], ddl).schema
    data = unskew.from_items([{"a": True}])
    expected = data.map_batches(len, schema=parsed).schema
    assert expected.names == parsed.names
    assert expected.field("p").type == pa.timestamp("us", "UTC")
    assert data.map_batches(len, schema=ddl).schema == expected
    nested = data.map_batches(len, schema="struct<a:boolean,b:byte>").schema
    assert list(nested) == list(expected)[:2]


def test_the_engine_takes_a_frame_and_a_broadcast_but_no_accumulator_or_column(spark):
    rates, seen = spark.sparkContext.broadcast({0: 0.5}), spark.sparkContext.accumulator(0)
    data = unskew.from_arrow(spark.sql("SELECT 0 AS id, timestamp_seconds(60) AS at"))
    with unskew.Engine(workers=1):
        priced = data.map(lambda row: (row["at"], rates.value[row["id"]]))
        assert priced.collect() == [(datetime.fromtimestamp(60, UTC), 0.5)]
        with pytest.raises(unskew.ConfigError, match=r"^a function uses an acc.*increment"):
            data.map(lambda row: seen.add(1)).count()
    for step in data.aggregate, data.window:
        with pytest.raises(unskew.ConfigError, match="total=Column"):
            step("id", total=functions.sum("id"))
