"""A stored report names no key that the output does not hold."""

import json
import operator
import time

import pyarrow as pa
import pytest

import unskew
from tests.support.processes import run_python
from unskew.reporting.loading import load_report
from unskew.reporting.page import page_of
from unskew.reporting.text import text_of

pytestmark = pytest.mark.usefixtures("engine")

HOT = "ann@example.com"
EMAILS = [HOT] * 200 + ["bob@example.com"] * 50
TABLE = unskew.from_arrow(pa.table({"email": EMAILS, "site": ["x"] * 250, "n": range(250)}))
COUNTS = TABLE.aggregate("email", n="count")
PAIRS = unskew.from_items(EMAILS).map(lambda email: (email, 1))
OTHERS = unskew.from_arrow(pa.table({"email": ["eve"], "age": [30]}))


def stored(out):
    return b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())


def hottest(report):
    return [step["hot_keys"][0]["key"] for step in report["steps"] if step["hot_keys"]]


HIDING = {
    "dropped": COUNTS.select("n"),
    "replaced": COUNTS.select(email="n"),
    "partly dropped": TABLE.aggregate(["email", "site"], n="count").select("site", "n"),
    "aggregated away": COUNTS.aggregate([], n=("n", "sum")),
    "filtered out": COUNTS.filter(lambda row: row["n"] < 9),
    "mapped": COUNTS.map(lambda row: {"email": len(row["email"])}),
    "masked by a group's function": TABLE.map_groups("email", lambda _: {"email": "***"}),
    "left out by a group's function": TABLE.map_groups("email", lambda _: None, schema={"n": int}),
    "left out by a merge": TABLE.map_groups("email", len, merge=lambda _: [], schema={"n": int}),
    "unmatched": TABLE.join(OTHERS, "email"),
    "removed": TABLE.join(COUNTS, "email", how="anti"),
    "past the limit": COUNTS.sort("n").select("n", "email").limit(0),
    "sorted and dropped": TABLE.sort("email").select("n"),
    "sorted by a function": PAIRS.map(lambda _: 1).sort(lambda _: HOT),
    "reduced": PAIRS.reduce_groups(lambda _, values: [sum(values)]),
}


@pytest.mark.parametrize("plan", HIDING)
def test_a_key_that_may_not_reach_the_output_is_given_by_rank(tmp_path, plan):
    run = HIDING[plan].write_text(out := tmp_path / "out", reducers=2)
    assert HOT in str(run.report.to_dict())
    assert b"example.com" not in stored(out)
    assert "#1" in hottest(load_report(str(out)))


NAMING = {
    "aggregated": COUNTS,
    "renamed and sorted": COUNTS.select(who="email").sort("who"),
    "aggregated again": COUNTS.aggregate("email", n=("n", "max")),
    "distinct": TABLE.distinct("email").select("email"),
    "united and cached": COUNTS.union(OTHERS).cache().select("email"),
    "added to a group's results": TABLE.map_groups("email", len, schema={"value": int}),
    "outer join": TABLE.join(OTHERS, "email", how="outer"),
    "folded": PAIRS.reduce_by_key(operator.add),
}


@pytest.mark.parametrize("plan", NAMING)
def test_a_key_that_reaches_the_output_is_named(tmp_path, plan):
    run = NAMING[plan].write_text(out := tmp_path / "out")
    assert hottest(load_report(str(out))) == hottest(run.report.to_dict())
    assert HOT in hottest(run.report.to_dict())[0]


def test_each_step_is_judged_by_itself(tmp_path):
    users = TABLE.aggregate(["email", "site"], n="count")
    users.aggregate("site", users="count").write_parquet(out := tmp_path / "out")
    assert hottest(load_report(str(out))) == ["#1", "x"]


@pytest.mark.parametrize("report_keys", [False, True])
def test_advice_the_page_and_the_causes_of_retries_follow_the_option(tmp_path, report_keys):
    def total(key, values):
        if key == HOT and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise KeyError(key)
        time.sleep(0.6 * (key == HOT))
        yield sum(values)

    out = tmp_path / "out"
    run = PAIRS.reduce_groups(total).write_text(out, retries=1, report_keys=report_keys)
    report = load_report(str(out))
    assert f"The key {HOT!r} held the job up" in str(run.report)
    assert f"The key {repr(HOT) if report_keys else '#1'} held the job up" in text_of(report)
    assert "raised KeyError" in text_of(report)
    for shown in stored(out).decode(), text_of(report), page_of(report):
        assert (HOT in shown) == report_keys


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        (["sort", "in", "-o", "out"], HOT),
        (["streaming", "-input", "in", "-output", "out", "-reducer", "wc -l"], "#1"),
        (["streaming", "-input", "in", "-output", "out", "-reducer", "wc", "--report-keys"], HOT),
    ],
)
def test_only_a_built_in_command_names_keys_unasked(tmp_path, arguments, key):
    (tmp_path / "in").write_text("".join(f"{email}\t1\n" for email in EMAILS))
    mapper = ["-mapper", "cat"] if arguments[0] == "streaming" else []
    result = run_python(tmp_path, "-m", "unskew", *arguments, *mapper, "--workers", "1")
    assert HOT in result.stderr
    assert hottest(json.loads((tmp_path / "out/_report.json").read_text())) == [key]
