"""`unskew explain`, against plain counts and against the reports of real jobs."""

import csv
import gzip
import json
import random
from collections import Counter
from datetime import date
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import unskew
from tests.support.processes import printed_by, run_python
from unskew.cli.explain import explain
from unskew.explain.estimates import ShareEstimate
from unskew.explain.key_counts import KeyCounts
from unskew.explain.sampling import CountedBlock


def explain_text(*arguments):
    result = CliRunner().invoke(explain, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def explain_json(*arguments):
    return json.loads(explain_text(*arguments, "--json"))


def counts_of(found):
    return {tuple(hot["values"]): hot["records"] for hot in found["hot_keys"]}


def zipf(count, keys=2000, skew=1.1):
    weights = [rank**-skew for rank in range(1, keys + 1)]
    return random.Random(1).choices([f"k{n}" for n in range(keys)], weights, k=count)


def in_bursts(keys):
    ordered = sorted(keys)
    bursts = [ordered[at : at + 150] for at in range(0, len(keys), 150)]
    random.Random(2).shuffle(bursts)
    return [key for burst in bursts for key in burst]


def write_input(folder, name, keys):
    """The hottest key's records are longer than the others, so bytes would mislead."""
    rows = [{"note": 'a,"b"\nc,k1\n' * (3 if key == "k0" else 1), "key": key} for key in keys]
    chance, path = random.Random(3), folder / name
    for row in rows:  # or gzip would shrink a large input to a small one
        row["note"] += chance.randbytes(4).hex()
    if ".parquet" in name:
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=1000)
        return path, "--by", "key"
    with (gzip.open if name.endswith(".gz") else open)(path, "wt", newline="") as file:
        if ".csv" in name:
            csv.writer(file).writerows([["note", "key"], *(row.values() for row in rows)])
        elif ".jsonl" in name:
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            file.writelines(f"{row['key']}\t{row['note']!r}\r\n" for row in rows)
            return (path,)
    return path, "--by", "key"


NAMES = ["a.txt", "a.txt.gz", "a.csv", "a.csv.gz", "a.jsonl", "a.jsonl.gz", "a.parquet"]


@pytest.mark.parametrize("name", NAMES)
def test_a_small_input_is_counted_exactly(tmp_path, name):
    keys = zipf(3000, keys=50)
    found = explain_json(*write_input(tmp_path, name, keys), "--top", 100)
    assert counts_of(found) == {(key,): count for key, count in Counter(keys).items()}
    assert (found["version"], found["exact"], found["records"]) == (1, True, 3000)
    assert {hot["error"] for hot in found["hot_keys"]} == {0}


@pytest.mark.parametrize("name", NAMES)
def test_sorted_input_does_not_fool_the_sample(tmp_path, name):
    keys = sorted(zipf(40_000), reverse=True)
    found = explain_json(*write_input(tmp_path, name, keys), "--sample", "16KB", "--workers", 16)
    top = found["hot_keys"][0]
    assert not found["exact"] and found["sampled_records"] < len(keys) / 2
    assert top["key"] == "k0" and abs(top["share"] - keys.count("k0") / 40_000) <= top["error"]
    assert top["error"] < 0.11
    assert found["records"] == pytest.approx(40_000, rel=0.1)
    assert any("no random access" in note for note in found["notes"]) == name.endswith(".gz")


@pytest.mark.parametrize("arrange", [list, sorted, in_bursts])
def test_the_errors_cover_the_true_shares(tmp_path, arrange):
    keys = arrange(zipf(60_000))
    true, given = Counter(keys), write_input(tmp_path, "a.txt", keys)
    trials = [explain_json(*given, "--sample", "48KB", "--top", 5, "--seed", n) for n in range(20)]
    hot = [hot_key for found in trials for hot_key in found["hot_keys"]]
    covered = [
        abs(hot_key["share"] - true[hot_key["key"]] / len(keys)) <= hot_key["error"]
        for hot_key in hot
    ]
    assert len(covered) == 100 and sum(covered) >= 95
    assert max(hot_key["error"] for hot_key in hot) < 0.07
    assert len({found["hot_keys"][0]["share"] for found in trials}) > 10
    assert trials[3] == explain_json(*given, "--sample", "48KB", "--top", 5, "--seed", 3)


def test_many_compressed_files_are_drawn_by_lot(tmp_path):
    for number in range(200):
        lines = ["hot"] * 4000 if 100 <= number < 160 else map(str, range(number, number + 2000))
        (tmp_path / f"{number:03}.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 0))
    found = explain_json(tmp_path, "--sample", "32KB")
    top = found["hot_keys"][0]
    assert top["key"] == "hot" and abs(top["share"] - 240 / 520) <= top["error"] < 0.15
    assert any("32 of the 200 such files" in note for note in found["notes"])


def test_even_keys_in_sorted_order_do_not_look_skewed(tmp_path):
    (tmp_path / "a").write_text("".join(f"{n // 50:05}\n" for n in range(200_000)))
    found = explain_json(tmp_path / "a", "--sample", "64KB", "--workers", 32)
    assert found["verdict"] == "even" and found["hot_keys"] == []
    assert explain_json(tmp_path / "a", "--sample", "64KB", "--workers", 500)["verdict"] == "unsure"


def test_keys_are_grouped_as_in_a_job_with_folders_as_columns(tmp_path):
    for day in "2024-01-01", "2024-01-02":
        (tmp_path / f"day={day}").mkdir()
        table = pa.table({"x": [0.0, -0.0, float("nan"), -float("nan"), float("nan"), None]})
        pq.write_table(table, tmp_path / f"day={day}" / "000000_0")
    assert counts_of(explain_json(tmp_path, "--by", "X")) == {("nan",): 6, (0,): 4, (None,): 2}
    found = explain_json(tmp_path, "--by", "day,x")
    assert counts_of(found)["2024-01-02", None] == 1 and found["nulls"]["records"] == 2


def test_the_readers_options_are_flags(tmp_path):
    path = tmp_path / "export.dat"
    path.write_bytes("é\n01.02.2024;1,5;007\n01.02.2024;1,50;7\nNA;2;8\n".encode("cp1252"))
    flags = "--format csv --encoding cp1252 --skip-rows 1 --names a,b,c --decimal , --nulls NA"
    more = "--date-format %d.%m.%Y --types c=int --delimiter ; --by a --by b,c"
    found = explain_json(path, *flags.split(), *more.split())
    assert counts_of(found) == {(str(date(2024, 2, 1)), 1.5, 7): 2, (None, 2, 8): 1}


def test_text_is_keyed_by_a_field_or_by_word(tmp_path):
    (path := tmp_path / "a").write_text("\ufeffa b,é\ra,é\nb", "utf-8")
    assert counts_of(explain_json(path, "--words")) == {(w,): 1 for w in ["a", "b,é", "a,é", "b"]}
    assert counts_of(explain_json(path, "-t", ",", "-k", 2)) == {("é",): 2, ("",): 1}


@pytest.mark.parametrize("partitioner", ["hash", "range", "bdcp", "auto"])
def test_the_forecast_matches_a_real_run(tmp_path, engine, partitioner):
    keys = zipf(30_000, keys=20_000, skew=1.6 if partitioner == "auto" else 1.3)
    given = write_input(tmp_path, "a.parquet", keys)
    forecast = explain_json(*given, "--workers", 3)["balance"][partitioner]["whole"]
    groups = unskew.read_parquet(given[0]).map_groups("key", lambda group: {"n": len(group)})
    run = groups.write_parquet(tmp_path / "out", partitioner=partitioner)
    loads = [worker["records"] for worker in run.report.to_dict()["steps"][0]["workers"]]
    real = max(loads) * 3 / sum(loads)
    if partitioner == "auto":  # which worker takes the light spans depends on timing
        assert forecast == pytest.approx(keys.count("k0") / 10_000) and real >= forecast - 1e-6
    else:
        assert forecast == pytest.approx(real, abs=1e-5 if partitioner == "hash" else 0.08)


def test_the_page_gives_a_verdict_and_keeps_keys_from_the_terminal(tmp_path):
    keys = ["\x1b[2J"] * 600 + [None] * 100 + [f"u{n}" for n in range(300)]
    pq.write_table(pa.table({"u\x07": keys}), tmp_path / "a.parquet")
    page = explain_text(tmp_path, "--by", "u\x07", "--workers", 4)
    assert page.replace("\n", "").isprintable()
    words = " ".join(page.split())
    assert "Skewed on 4 workers: the key '\\x1b[2J' has 60.00% of the records." in words
    assert "auto 2.40 1.00 bound 2.40" in words and "Give map_groups a `merge`" in words
    assert "10.00% of the records have a null" in words


@pytest.mark.parametrize(("name", "content"), [("a", ""), ("a.csv", ""), ("a.csv", "k,v\n")])
def test_an_empty_input_has_a_verdict(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert "no records" in explain_text(tmp_path, *(["--by", "k"] if ".csv" in name else []))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.csv", "with --by; the columns are 'k', 'v'"),
        ("a.csv --by z", "--by names the column 'z'"),
        ("a.csv --words", "--words does not apply to CSV"),
        ("a.txt --by k", "say so with --format"),
        ("a.txt --words -k 2", "excludes --field"),
        ("a.jsonl --by k", "cannot compare the column 'k'"),
        ("a.*", "several formats"),
        ("missing", "does not exist"),
    ],
)
def test_errors_name_the_remedy(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name, content in {"a.csv": "k,v\n1,2\n", "a.txt": "k\n", "a.jsonl": '{"k": [1]}'}.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(unskew.Error, match=message):
        explain_text(*arguments.split())


def test_a_sampled_fault_is_the_readers_error(tmp_path):
    (tmp_path / "a.csv").write_text("k,v\n" + "1,2\n" * 50_000 + "1,2,3\n" * 5000)
    with pytest.raises(unskew.InputError, match=r"line 5\d{4}: the row '1,2,3' has 3 fields"):
        explain_text(tmp_path, "--by", "k", "--types", "str", "--sample", "16KB")


def test_other_commands_and_plans_of_text_do_not_load_it(tmp_path):
    source = """
        import sys, unskew, unskew.cli.main
        unskew.read_text("a").sort().explain()
        print([name for name in ("unskew.explain", "numpy", "pyarrow") if name in sys.modules])
    """
    assert printed_by(tmp_path, source) == "[]\n"


def test_a_key_that_the_terminal_cannot_show_is_escaped(tmp_path, monkeypatch):
    (tmp_path / "cities.txt").write_text("東京\t1\n", "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    assert r"'\u6771\u4eac'" in run_python(tmp_path, "-m", "unskew", "explain", "cities.txt").stdout


def test_a_small_compressed_file_of_one_key_is_not_missed(tmp_path):
    chance = random.Random(0)
    for number in range(300):
        lines = [chance.randbytes(4).hex() for _ in range(100)] if number else ["bot"] * 20_000
        (tmp_path / f"{number}.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    for seed in range(4):
        found = explain_json(tmp_path, "--sample", "64KB", "--workers", 8, "--seed", seed)
        assert found["hot_keys"][0]["key"] == "bot" and found["verdict"] != "even"


def test_a_hot_key_that_fills_one_block_is_listed():
    blocks = [CountedBlock(2, [KeyCounts([b"%d" % n], [1])]) for n in range(1000)]
    estimate = ShareEstimate(
        [*blocks, CountedBlock(2, [KeyCounts([b"bot"], [200])])], is_exact=False
    )
    [(key, share)] = estimate.hottest(10)
    assert key == b"bot" and share.share - share.error <= 200 / 2200 <= share.share


@pytest.mark.parametrize(
    ("line", "flags", "warning"),
    [
        ("{} x", [], r"Most lines have no '\t'"),
        ("{}|x", ["--sample", "16KB"], r"Most lines have no '\t'"),
        ("{}\tx", ["-k", 5], "Most lines have no field 5"),
        ("New {}\tx", [], "Not skewed"),
        ("{}", [], "Not skewed"),
    ],
)
def test_a_wrong_separator_or_field_is_pointed_out(tmp_path, line, flags, warning):
    (tmp_path / "a").write_text("\n".join(map(line.format, range(20_000))))
    assert explain_json(tmp_path / "a", "--workers", 2, *flags)["summary"].startswith(warning)


def test_keys_can_be_told_apart_and_looked_up(tmp_path):
    ids, urls = [UUID(int=1), UUID(int=255)], [f"https://{'w' * 60}/{n}" for n in (1, 2)]
    columns = {
        "id": pa.array([key_id.bytes for key_id in ids], pa.uuid()),
        "b": [b"\xff", rb"\xff"],
    }
    pq.write_table(pa.table(columns | {"url": urls}), tmp_path / "a.parquet")
    assert counts_of(explain_json(tmp_path, "--by", "id")) == {(str(key_id),): 1 for key_id in ids}
    assert counts_of(explain_json(tmp_path, "--by", "b")) == {(r"\xff",): 1, (r"\\xff",): 1}
    page = explain_text(tmp_path, "--by", "url")
    assert "w/1'" in page and "w/2'" in page and urls[0] not in page
