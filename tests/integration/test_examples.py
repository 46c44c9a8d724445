import csv
import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support.paths import ROOT

TEXT = "the cat and the dog\nand The bird\n"


def run_example(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def lines_of(output):
    return sorted(line for part in output.glob("part-*") for line in part.read_text().splitlines())


def csv_rows(output):
    parts = sorted(output.glob("part-*"))
    return [row for part in parts for row in csv.DictReader(part.read_text().splitlines())]


def test_word_count(tmp_path):
    (tmp_path / "in.txt").write_text(TEXT)
    run_example(tmp_path, ROOT / "examples/word_count.py", "out", "in.txt")
    assert lines_of(tmp_path / "out") == [
        "The\t1",
        "and\t2",
        "bird\t1",
        "cat\t1",
        "dog\t1",
        "the\t2",
    ]


def test_top_words(tmp_path):
    (tmp_path / "in.txt").write_text(TEXT)
    printed = run_example(tmp_path, ROOT / "examples/top_words.py", "in.txt")
    assert " ".join(printed.split()) == "3 'the' 2 'and' 1 'bird' 1 'cat' 1 'dog'"


def test_sessions(tmp_path):
    (tmp_path / "in.txt").write_text("a\t9000\nb\t5\na\t0\noops\na\t1800\na\t9001\n")
    run_example(tmp_path, ROOT / "examples/sessions.py", "out", "in.txt")
    assert lines_of(tmp_path / "out") == ["a\t2", "b\t1"]
    report = json.loads((tmp_path / "out/_report.json").read_text())
    assert report["counters"] == {"malformed lines": 1}


def test_visits(tmp_path):
    minutes = [7 * click + 31 * (click // 1000) for click in range(5000)]
    times = [
        datetime(2024, 1, 1) + timedelta(minutes=minute) for minute in [*reversed(minutes), 0, 30]
    ]
    clicks = pa.table({"user": ["hot"] * 5000 + ["cold"] * 2, "ts": times})
    parquet.write_table(clicks, tmp_path / "clicks.parquet")
    run_example(tmp_path, ROOT / "examples/visits.py", "out", "clicks.parquet")
    assert parquet.read_table(tmp_path / "out").sort_by("user").to_pydict() == {
        "user": ["cold", "hot"],
        "visits": [1, 5],
    }


def test_model_per_customer(tmp_path):
    (tmp_path / "in.csv").write_text("who,day,spent\na,0,1\nb,1,5\na,1,3\na,2,NA\na,3,7\n")
    script = ROOT / "examples/model_per_customer.py"
    printed = run_example(tmp_path, script, "out", "in.csv", "who", "day", "spent")
    [row] = csv_rows(tmp_path / "out")
    assert [row["who"], row["rows"]] == ["a", "3"]
    assert [float(row["slope"]), float(row["intercept"])] == pytest.approx([2, 1])
    assert "customers with too little data: 1" in printed


def test_top_per_group(tmp_path):
    rows = [f"hot,{score * 7 % 1000}\n" for score in range(1000)]
    (tmp_path / "in.csv").write_text("".join(["team,score\n", *rows, "cold,NA\ncold,-1\n"]))
    run_example(tmp_path, ROOT / "examples/top_per_group.py", "out", "in.csv", "team", "score")
    rows = sorted(csv_rows(tmp_path / "out"), key=lambda row: row["team"])
    assert [row["score"] for row in rows] == ["-1", "", *map(str, range(999, 989, -1))]


def test_inverted_index(tmp_path):
    (tmp_path / "a.txt").write_text("The cat, the dog\n")
    (tmp_path / "b.txt").write_text("the bird\n")
    run_example(tmp_path, ROOT / "examples/inverted_index.py", "out", "a.txt", "b.txt")
    index = {row["word"]: row["files"] for row in map(json.loads, lines_of(tmp_path / "out"))}
    assert index == {
        "the": ["a.txt", "b.txt"],
        "cat": ["a.txt"],
        "dog": ["a.txt"],
        "bird": ["b.txt"],
    }


def test_dedup_per_domain(tmp_path):
    pages = {"a/1": "Hello, world", "b/1": "hello world", "a/2": "HELLO WORLD 2", "a/3": "Bye"}
    lines = (json.dumps({"url": f"https://{url}", "text": text}) for url, text in pages.items())
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    run_example(tmp_path, ROOT / "examples/dedup_per_domain.py", "out", "in.jsonl")
    kept = [json.loads(line)["url"] for line in lines_of(tmp_path / "out")]
    assert kept == ["https://a/1", "https://a/3", "https://b/1"]


def test_tar_shards(tmp_path):
    for name, mode in ("a.tar", "w"), ("b.tar.gz", "w:gz"):
        with tarfile.open(tmp_path / name, mode) as tar:
            for member in "1.jpg", "1.txt", "2.txt", "2.jpg":
                (info := tarfile.TarInfo(member)).size = len(member)
                tar.addfile(info, io.BytesIO(member.encode()))
    run_example(tmp_path, ROOT / "examples/tar_shards.py", "out", "a.tar", "b.tar.gz")
    assert [list(row.values()) for row in parquet.read_table(tmp_path / "out").to_pylist()] == [
        [shard, key, f"{key}.txt", hashlib.sha256(f"{key}.jpg".encode()).hexdigest()]
        for shard in ("a.tar", "b.tar.gz")
        for key in "12"
    ]
    os.truncate(tmp_path / "a.tar", 2048)
    with pytest.raises(subprocess.CalledProcessError) as caught:
        run_example(tmp_path, ROOT / "examples/tar_shards.py", "cut", "a.tar")
    assert "ReadError: the shard is truncated" in caught.value.stderr


def test_fasta(tmp_path):
    (tmp_path / "in.fa.gz").write_bytes(gzip.compress(b">one\nACGT\ngg\nCC\n\n>two\nAT"))
    run_example(tmp_path, ROOT / "examples/fasta.py", "out", "in.fa.gz")
    rows = [(row["name"], row["length"], float(row["gc"])) for row in csv_rows(tmp_path / "out")]
    assert rows == [("one", "8", 0.75), ("two", "2", 0)]


def test_skewed_join(tmp_path):
    (tmp_path / "f.csv").write_text("origin,month,day,dep_delay\nA,1,1,2\nA,1,1,4\nB,1,1,NA\n")
    (tmp_path / "w.csv").write_text("origin,month,day,wind_speed\nA,1,1,1\nA,1,1,2\nA,1,2,9\n")
    assert run_example(
        tmp_path, ROOT / "examples/skewed_join.py", "f.csv", "w.csv"
    ).splitlines() == [
        "origin=A pairs=4 delay=3.0 wind=1.5",
        "origin=B pairs=1 delay=None wind=None",
    ]


def test_report_page(tmp_path):
    run_example(tmp_path, ROOT / "examples/report_page.py", "page.html")
    assert "held the job up" in (tmp_path / "page.html").read_text()


def test_the_demo_divides_the_bot_and_gets_the_same_answer(tmp_path):
    printed = run_example(tmp_path, ROOT / "examples/demo.py", "pages", 12_000)
    assert len(re.findall(r"^  \d+\.\d s, ", printed, re.MULTILINE)) == 2
    assert "The answers agree in all 12,000 rows." in printed
    for name in "whole", "divided":
        assert "bot" in (tmp_path / f"pages/{name}.html").read_text()


def test_trips(tmp_path):
    (tmp_path / "in.csv").write_text(
        "vehicle,time,lat,lon\n"
        "van,2024-05-01 09:05:00,1.0,0.0\nvan,2024-05-01 09:00:00,0.0,0.0\n"
        "van,2024-05-01 12:00:00,1.0,0.0\n"
    )
    run_example(tmp_path, ROOT / "examples/trips.py", "in.csv", "out")
    assert [float(row["km"]) for row in csv_rows(tmp_path / "out")] == [111.2, 0]


def test_indicators(tmp_path):
    (tmp_path / "in.csv").write_text(
        "ticker,time,price\n"
        "A,2024-05-01 09:30:00,54\nA,2024-05-01 09:00:00,27\nA,2024-05-01 11:00:00,29\n"
    )
    run_example(tmp_path, ROOT / "examples/indicators.py", "in.csv", "out")
    rows = csv_rows(tmp_path / "out")
    got = [[float(row[name]) for row in rows] for name in ("hourly", "peak", "ema")]
    assert got == [[27, 40.5, 29], [27, 54, 54], [27, 29, 29]]


def test_attribution(tmp_path):
    (tmp_path / "purchases.csv").write_text(
        "user,time,amount\n1,2024-05-03,10\n1,2024-05-20,5\n2,2024-05-03,20\n"
    )
    (tmp_path / "clicks.csv").write_text(
        "user,time,campaign\n1,2024-05-01,old\n1,2024-05-02,mail\n2,2024-05-03,mail\n"
    )
    printed = run_example(tmp_path, ROOT / "examples/attribution.py", "purchases.csv", "clicks.csv")
    assert printed.splitlines() == ["'mail' 30 2", "None 5 1"]


def test_nightly_logs(tmp_path):
    def write(day, name, clients, end=b""):
        stamp = f"[{day:02}/May/2024:10:00:00 +0000]"
        lines = "".join(f'{client} - - {stamp} "GET / HTTP/1.1" 500 1\n' for client in clients)
        (folder := tmp_path / f"logs/2024-05-{day:02}").mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(lines.encode() + end))
        return folder / name

    def week_after(day):
        script = ROOT / "examples/nightly_logs.py"
        printed = run_example(tmp_path, script, "logs", "visits/", f"2024-05-{day:02}")
        rejects = lines_of(tmp_path / f"visits-rejects/2024-05-{day:02}")
        return [line.split() for line in printed.splitlines()[2:]], len(rejects)

    write(3, "a.gz", "")
    assert week_after(3) == ([], 0)
    write(1, "a.gz", "ab" * 10)
    write(2, "a.gz", "abc" * 10, end=b"\x16\x03 noise\n")
    cut = write(2, "b.gz", "de")
    cut.write_bytes(cut.read_bytes()[:-6])
    assert week_after(1) == ([first := ["2024-05-01", "2", "20"]], 0)
    assert week_after(2) == ([first, ["2024-05-02", "3", "30"]], 2)
    write(2, "b.gz", "de")
    assert week_after(2) == ([first, ["2024-05-02", "5", "32"]], 1)


def test_corpus(tmp_path):
    texts = [[f"w{topic}.{word}" for word in range(200)] for topic in range(30)]
    # The ends of this chain share too little to be linked, but for the pages in between.
    chain = [[f"c{word}" for word in range(start, start + 200)] for start in range(0, 200, 10)]
    copies = [[word.upper() for word in texts[0]], [*texts[1], "edited"], ["too", "short"]]
    pages = [
        {"text": " ".join(words), f"id{n}": 2**70} for n, words in enumerate(texts + chain + copies)
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, pages)))
    run_example(tmp_path, ROOT / "examples/corpus.py", "out", 4, "in.jsonl")
    parts = sorted((tmp_path / "out/shards").glob("part-*.zst"))
    shards = [list(map(json.loads, pa.input_stream(part).read().splitlines())) for part in parts]
    kept = [page for shard in shards for page in shard]
    assert sorted(map(len, shards)) == [7, 8, 8, 8] and all(page in pages for page in kept)
    assert sum(page["text"][0] == "c" for page in kept) == 1
    assert list(map(json.loads, lines_of(tmp_path / "out/dropped"))) == pages[-1:]
