"""A filter by an expression lets a read skip folders, files and row groups."""

import json
import os
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from operator import or_
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import unskew
from tests.support.processes import wait_for_kept_work
from tests.support.s3_server import BucketFolder, proxy_to
from unskew.reporting.loading import load_report

K, N = pc.field("k"), pc.field("n")
FORMS = ["parquet", "csv", "jsonl"]


@pytest.fixture(autouse=True)
def inline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with unskew.Engine(workers=0):
        yield


@pytest.fixture
def scanned(monkeypatch):
    """The folders inside `t` that have been listed."""
    names, scandir = set(), os.scandir

    def noting(path="."):
        if str(path).startswith("t/"):
            names.add(path[2:])
        return scandir(path)

    monkeypatch.setattr(os, "scandir", noting)
    return names


def put(folder, form="parquet", options=(), **columns):
    """As another tool would."""
    (path := Path("t", folder)).mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    if form == "parquet":
        return pq.write_table(table, path / "0.parquet", **dict(options))
    rows = [columns, *(row.values() for row in table.to_pylist())]
    lines = (",".join(map(str, row)) for row in rows)
    (path / f"0.{form}").write_text(
        "\n".join(lines if form == "csv" else map(json.dumps, table.to_pylist()))
    )


def three(form="parquet"):
    for k in 0, 1, 2:
        put(f"k={k}", form, n=[10 * k, 10 * k + 1])
    return read(form)


def read(form="parquet", **options):
    return getattr(unskew, f"read_{form}")("t", **options)


def numbers(dataset, **options):
    return dataset.to_arrow(**options)["n"].to_pylist()


def skipped(dataset):
    """By each read, as `explain` tells it."""
    lines = " ".join(dataset.explain().split()).split("it skips ")[1:]
    return [line.partition(", and reads")[0] for line in lines]


@pytest.mark.parametrize("form", FORMS)
def test_a_folder_is_skipped_without_being_listed(form, scanned):
    assert three(form).filter((K == 1) & (N != 10)).collect() == [{"n": 11, "k": 1}]
    assert scanned == {"k=1"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("keys", [[1, 2, 3], ["a.org", "b.org", "c d"], [False, True, None]])
def test_so_is_a_folder_of_our_own_output(form, keys, scanned):
    getattr(unskew.from_arrow(pa.table({"k": keys, "n": [0, 1, 2]})), f"write_{form}")(
        "t", partition_by="k"
    )
    scanned.clear()
    assert read(form).filter(pc.equal(K, keys[1])).collect() == [{"k": keys[1], "n": 1}]
    # A null in a folder's name may be an empty string in CSV.
    assert len(scanned - {"k=__HIVE_DEFAULT_PARTITION__"}) == 1


@pytest.mark.parametrize(
    "keys",
    [
        ["1", "2", "10"],
        [datetime(2024, 1, 1, hour) for hour in (1, 2, 3)],
        list(map(Decimal, ["1.10", "1.20", "1.30"])),
    ],
)
def test_a_folder_has_the_type_that_was_written(keys, scanned):
    unskew.from_arrow(pa.table({"k": keys, "n": [0, 1, 2]})).write_parquet("t", partition_by="k")
    scanned.clear()
    assert read().filter(pc.equal(K, keys[1])).collect() == [{"k": keys[1], "n": 1}]
    assert len(scanned) == 1


@pytest.mark.parametrize("form", FORMS)
def test_a_type_is_inferred_from_the_names_of_skipped_folders_too(form):
    for folder in "k=1/month=10", "k=2/month=09", "k=2/month=10", "k=3/month=11":
        put(folder, form, n=[0])
    assert read(form).filter(K == 1).collect() == [{"n": 0, "k": 1, "month": "10"}]
    assert skipped(read(form).filter(K == 1)) == ["2 folders and 1 file"]
    put("k=01/month=10", form, n=[1])
    assert read(form).filter(K.isin(["1"])).select("k").collect() == [{"k": "1"}]


def test_inner_folders_of_a_column_that_is_not_used_are_not_looked_for(scanned):
    for k in 1, 2:
        put(f"k={k}/month=10", n=[k])
    assert numbers(read().filter(K == 1).select("n")) == [1]
    assert scanned == {"k=1", "k=1/month=10"}


def test_an_empty_folder_has_no_say_in_a_type():
    Path("t/k=none").mkdir(parents=True)
    assert three().filter(K > 1).select("k").collect() == [{"k": 2}] * 2


@pytest.mark.parametrize("form", FORMS)
def test_the_null_folder(form):
    put("k=__HIVE_DEFAULT_PARTITION__", form, n=[5])
    assert numbers(three(form).filter(K != 1)) == [0, 1, 20, 21]
    nulls = read(form).filter(K.is_null()).to_arrow()
    assert nulls.equals(pa.table({"n": [5], "k": pa.nulls(1, pa.int64())}))


@pytest.mark.parametrize("form", FORMS)
def test_a_column_that_is_in_the_files_too_is_read_from_there(form):
    put("k=1", form, k=[1, 2], n=[0, 1])
    put("k=2", form, K=[2, 1], n=[2, 3])
    assert numbers(read(form).filter(K == 1)) == [0, 3]


def test_names_that_differ_in_case():
    for key, n in ("K=1", 0), ("K=2", 1), ("k=2", 2):
        put(key, n=[n])
    assert read().filter(K == 2).collect() == [{"n": 1, "K": 2}, {"n": 2, "K": 2}]
    put("", k=[1, 2], K=[2, 1], n=[0, 1], options={"row_group_size": 1})
    both = unskew.read_parquet("t/0.parquet")
    assert numbers(both.filter(K == 1)) == [0]
    assert numbers(both.drop("k").filter(K == 1)) == [1]


@pytest.mark.parametrize("form", FORMS)
def test_a_filter_that_keeps_no_folder_gives_the_columns(form):
    nothing = three(form).filter(K > 2)
    assert nothing.to_arrow().equals(read(form).to_arrow()[:0])
    assert nothing.count() == 0 and skipped(nothing) == ["3 files"]


@pytest.mark.parametrize("form", FORMS)
def test_folders_that_are_named_are_skipped_too(form):
    three(form)
    named = getattr(unskew, f"read_{form}")(["t/k=0", "t/k=2"]).filter(K == 2)
    assert numbers(named) == [20, 21] and skipped(named) == ["1 file"]


def test_a_column_that_only_skipped_files_have_can_still_be_named():
    put("k=3", n=[30], late=[1.5])
    early = three().filter(K == 1)
    assert early.select("late").to_arrow().equals(pa.table({"late": pa.nulls(2, pa.float64())}))
    assert read(columns=["k", "late"]).filter(K == 1).collect() == [{"k": 1, "late": None}] * 2


def test_a_column_of_nulls_gets_its_type_from_the_other_folders():
    put("k=1", n=[None])
    put("k=2", n=[1.5])
    assert read().filter(K == 1).schema == read().schema


def test_a_file_goes_by_the_name_without_links():
    for day in "a", "b":
        put(f"k={day}", n=[0])
    Path("t/k=latest").symlink_to("k=b")
    assert read().filter(K == "latest").collect() == []
    assert read().filter(K == "b").collect() == [{"n": 0, "k": "b"}]


def test_an_inner_folder_overrides_an_outer_one():
    put("k=1/k=2", n=[0])
    put("k=2/k=2", n=[1])
    assert numbers(read().filter(K == 2)) == [0, 1]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (lambda t: t.select("n", day="K").filter(pc.field("Day") == 1), ["2 folders"]),
        (lambda t: t.select(k="n", n="k").filter(N == 1), ["2 folders"]),
        (lambda t: t.drop("n").filter(K > 0).filter(K < 2), ["2 folders"]),
        (lambda t: t.with_columns(m=N).filter((K == 1) & (pc.field("m") > 0)), ["2 folders"]),
        (lambda t: t.filter(K == 1).cache().limit(9), ["2 folders"]),
        (lambda t: t.filter(K == 1).union(t.filter(K != 1)), ["2 folders", "1 folder"]),
        (lambda t: t.filter(K == 1).union(t), ["2 folders"]),
        (lambda t: t.with_columns(k=N).filter(K == 1), ["nothing"]),
        (lambda t: t.with_columns(m=N / 2).filter(K == 1), []),
        (lambda t: t.filter(lambda row: True).filter(K == 1), []),
        (lambda t: t.sample(0.7).filter(K == 1), []),
        (lambda t: t.limit(3).filter(K == 1), []),
        (lambda t: t.cache().filter(K == 1), []),
        (lambda t: (shared := t.select("n", "k")).filter(K == 1).union(shared), []),
    ],
)
def test_the_steps_that_a_filter_passes(steps, expected):
    table = three()
    assert skipped(steps(table)) == expected
    assert steps(table).collect() == steps(unskew.from_arrow(table.to_arrow())).collect()


def test_a_read_that_is_shared_skips_nothing():
    table = three("csv")
    assert numbers(both := table.filter(K == 1).union(table)) == [10, 11, 0, 1, 10, 11, 20, 21]
    assert skipped(both) == []


def test_the_copies_of_a_read_see_one_version(monkeypatch):
    def append():
        rows = unskew.from_arrow(pa.table({"k": [1, 2], "n": [1, 2]}))
        rows.write_parquet("t", partition_by="k", mode="append")

    def opening_and_appending(*arguments, **options):
        monkeypatch.setattr(pq, "ParquetFile", opening)
        append()
        return opening(*arguments, **options)

    append()
    opening = pq.ParquetFile
    monkeypatch.setattr(pq, "ParquetFile", opening_and_appending)
    table = read()
    assert numbers(table.filter(K == 1).union(table.filter(K == 2))) == [1, 1, 2, 2]


def test_an_expression_fails_exactly_where_it_would_have():
    table, tenth = three(), pc.scalar(10) / K == 10
    guarded = table.filter(K != 0).filter(tenth)
    assert numbers(guarded) == [10, 11] and skipped(guarded) == ["2 folders"]
    by_row = pc.scalar(1) / N >= 0
    assert numbers(table.filter(K == 1).filter(by_row)) == [10, 11]
    for failing in (
        table.filter(tenth),
        table.filter(by_row).filter(K == 1),
        table.filter(by_row & (K == 1)),
    ):
        with pytest.raises(unskew.RecordError, match="divide by zero"):
            failing.collect()
    assert numbers(table.filter(tenth), rejects="rejects", max_rejects=2) == [10, 11]
    assert unskew.read_text("rejects").count() == 2


def test_so_does_a_comparison_whose_cast_fails():
    put("", n=[1, 2**60], m=[0, 0])
    with pytest.raises(unskew.RecordError, match=str(2**60)):
        read().filter((N < 0.5) & (pc.field("m") == 1)).collect()


def test_a_damaged_file_is_rejected_only_if_it_is_needed():
    table = three()
    for k in 1, 2:
        Path(f"t/k={k}/bad.parquet").write_text("not Parquet")
    assert numbers(table.filter(K == 0)) == [0, 1]
    assert numbers(table.filter(K == 1), rejects="rejects", max_rejects=1) == [10, 11]
    assert [row["path"] for row in unskew.read_jsonl("rejects").collect()] == ["t/k=1/bad.parquet"]


def test_row_groups_are_skipped_and_never_decoded():
    put("", n=range(100), options={"row_group_size": 10, "compression": "none"})
    chunk = pq.read_metadata("t/0.parquet").row_group(5).column(0)
    with open("t/0.parquet", "r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    ends = read().filter((N < 15) | (N >= 75))
    assert numbers(ends) == [*range(15), *range(75, 100)] and skipped(ends) == ["5 row groups"]
    assert ends.count() == 40
    expected = unskew.from_arrow(ends.to_arrow()).sample(0.5, seed=1).collect()
    assert ends.sample(0.5, seed=1).collect(split_size=24) == expected
    with pytest.raises(unskew.InputError, match="damaged"):
        read().collect()


def test_a_split_that_goes_on_in_the_middle_of_the_next_file():
    put("a", n=[1, 0], options={"row_group_size": 1})
    put("b", n=[0, 2], options={"row_group_size": 1})
    assert numbers(read().filter(N > 0)) == [1, 2]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1, 2**31, 2**32 - 1], pa.uint32()),
        pa.array([1, 2**63, 2**64 - 1], pa.uint64()),
        pa.array([-1.5, 0.0, 2.5], pa.float32()),
        pa.array(map(Decimal, ["-1.50", "1.28", "9.99"])),
        pa.array([-1, 1, 2], pa.timestamp("ns", "UTC")),
        pa.array([-1, 1, 2], pa.timestamp("s")),
        pa.array([1, 2, 3], pa.time32("ms")),
        pa.array([date(1969, 1, 1), date(2024, 1, 1), date(9999, 1, 1)]),
        pa.array(["a", "z", "é"]).dictionary_encode(),
        pa.array([b"a", b"z", b"\x80"]),
    ],
    ids=lambda values: str(values.type),
)
def test_the_types_that_have_bounds(values):
    put("", k=values, n=range(3), options={"row_group_size": 1})
    middle = read().to_arrow()["k"][1]
    for condition in pc.equal(K, middle), K.isin(pa.array([middle])):
        assert numbers(kept := read().filter(condition)) == [1]
        assert skipped(kept) == ["2 row groups"]


@pytest.mark.parametrize("condition", [K != 1.0, ~(K <= 1.0), K.is_nan(), K.isin([float("nan")])])
def test_nan_is_outside_the_bounds(condition):
    put("", k=[1.0, float("nan")], n=[0, 1])
    assert numbers(read().filter(condition)) == [1]


def test_nan_as_a_constant():
    put("", k=[1, 2], n=[0, 1])
    assert numbers(read().filter(~(float("nan") > K))) == [0, 1]


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        (pa.array([0.1, 0.2], pa.float32()), 0.1),
        (pa.array([date(2024, 1, 1), date(2024, 1, 2)]), datetime(2024, 1, 1, 12)),
    ],
)
def test_isin_with_a_value_that_is_rounded_to_the_columns_type(values, wanted):
    put("", k=values, n=[0, 1], options={"row_group_size": 1})
    in_memory = unskew.from_arrow(read().to_arrow())
    assert numbers(in_memory.filter(K.isin([wanted]))) == [0]
    assert numbers(read().filter(K.isin([wanted]))) == [0]


def test_text_bounds_that_were_cut_short():
    put("", k=["a", "abcdé"], n=[0, 1], options={"use_dictionary": False})
    content = (path := Path("t/0.parquet")).read_bytes()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    for prefix in b"abc", "abcdé".encode()[:-1]:
        changed = content[footer:-8].replace("\x06abcdé".encode(), bytes([len(prefix)]) + prefix)
        path.write_bytes(content[:footer] + changed + len(changed).to_bytes(4, "little") + b"PAR1")
        assert pq.read_metadata(path).row_group(0).column(0).statistics.max_raw == prefix
        assert numbers(read().filter(K == "abcdé")) == [1]


def test_what_has_no_bounds_is_read():
    moments = [datetime(2020, 1, 1), datetime(2024, 1, 1)]
    options = {"write_statistics": ["k", "s.k"], "use_deprecated_int96_timestamps": True}
    put("", k=moments, s=[{"k": 1}, {"k": 2}], n=[0, 1], options=options | {"row_group_size": 1})
    for condition in N == 1, pc.scalar(moments[0]) < K, pc.field("s", "k") == 2:
        assert numbers(read().filter(condition & pc.field("s", "k").is_valid())) == [1]


def test_a_condition_of_many_terms():
    many = reduce(or_, (pc.scalar(k) == K for k in range(2, 300)))
    assert numbers(three().filter(many)) == [20, 21]


def test_explain_and_the_report_tell_what_was_skipped():
    dataset = read().filter((K == 1) & (N > 2))
    assert "It skips what it can of the rows that the filter drops." in dataset.explain()
    for k in 1, 2:
        put(f"k={k}", n=range(4), options={"row_group_size": 1})
    told = "skips 1 folder and 3 row groups, and reads 1 row group of 1 file"
    assert told in " ".join(dataset.explain().split())
    report = dataset.write_parquet("out").report
    assert f"read_parquet {told}" in str(report) and told in report._repr_html_()
    counts = {"folders": 1, "files": 0, "row_groups": 3, "files_read": 1, "row_groups_read": 1}
    assert load_report("out")["reads"] == [{"operation": "read_parquet", "skipped": counts}]


def test_a_job_resumes_unless_a_folder_that_it_reads_has_changed(engine):
    def checked(row):
        if row["n"] == 21 and os.path.exists("fail"):
            wait_for_kept_work(Path("out"))
            raise ValueError("not yet")
        return row["n"]

    def run():
        job = read().filter(K > 0).map(checked)
        job.write_text("out", resume=True, split_size=16, engine=engine)

    three()
    Path("fail").touch()
    with pytest.raises(unskew.UserCodeError):
        run()
    Path("fail").unlink()
    put("k=3", n=[30])
    with pytest.raises(unskew.ConfigError, match="k=3"):
        run()
    Path("t/k=3").rename("t/k=-3")
    run()
    assert unskew.read_text("out").collect() == ["10", "11", "20", "21"]


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_on_a_store(form, s3_port):
    store, reader = BucketFolder(s3_port), getattr(unskew, f"read_{form}")
    table = unskew.from_arrow(pa.table({"k": [1, 2, 3], "n": [0, 1, 2]}))
    getattr(table, f"write_{form}")(store.uri("t"), partition_by="k")
    first, second, _ = sorted(store.parts("t"))
    store.put(f"t/k=2/part-00000-unskew-0123456789ab.{form}", store.get(f"t/{first}"))
    with proxy_to(s3_port) as proxy:
        assert numbers(reader(store.uri("t", proxy.port)).filter(K == 2)) == [1]
    assert proxy.count("k=2") and not proxy.count("k=[13]")
    assert all("delimiter" in each or "k=2" in each for each in proxy.requests if "prefix" in each)
    store.files.delete_file(store.path(f"t/{second}"))
    assert numbers(reader(store.uri("t")).filter(K == 3)) == [2]
    with pytest.raises(unskew.InputError, match="is missing"):
        reader(store.uri("t")).filter(K == 2).collect()
