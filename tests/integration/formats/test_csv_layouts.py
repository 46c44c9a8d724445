"""Headers, comments and escapes in CSV, and the count of what is skipped."""

import gzip
import os
import re
import signal
from collections import Counter
from random import Random

import pytest

import unskew
from tests.support.delimited_splits import MEMORY, rows_of, saved, splits_of
from unskew import InputError
from unskew.formats.csv.inputs import open_csv
from unskew.formats.text import lines

RUNS_ON_RAY = True


@pytest.fixture
def read(tmp_path):
    """The names, and then the rows."""

    def table(*contents, **options):
        source = open_csv(saved(tmp_path, *contents), **options)
        return [source.schema.names, *(list(row.values()) for row in rows_of(source))]

    return table


@pytest.mark.parametrize(
    ("content", "table"),
    [
        ("a,b,a\n1,2,3\n", [["a", "b", "a_2"], [1, 2, 3]]),
        ("a,a,a_2,a\n1,2,3,4\n", [["a", "a_3", "a_2", "a_4"], [1, 2, 3, 4]]),
        ("k,2023,2024\na,1.5,2\n", [["k", "2023", "2024"], ["a", 1.5, 2]]),
        ("k,1/22/20\na,1\n", [["k", "1/22/20"], ["a", 1]]),
        ("k,1/22/20,1/23/20\na,,1\n", [["k", "1/22/20", "1/23/20"], ["a", None, 1]]),
        ("# units: ppm, dry air\nyear,ppm\n1959,3.5\n", [["year", "ppm"], [1959, 3.5]]),
        ("#units,ppm\nyear,ppm\n1959,3.5\n", [["year", "ppm"], [1959, 3.5]]),
        ("# people, by city\nk,v\na,b\n", [["k", "v"], ["a", "b"]]),
        ("# people\nk\na\n", [["k"], ["a"]]),
        ('# a,"b\n\n' * 50 + "k;2024\na;1\n", [["k", "2024"], ["a", 1]]),
        ("#,Name\n1,Ann\n", [["#", "Name"], [1, "Ann"]]),
        ("# people\n#,Name\nA,Ann\n", [["#", "Name"], ["A", "Ann"]]),
        ("##v=4\n#k\tv\na\t5\n", [["#k", "v"], ["a", 5]]),
        ("# x, y\n1,2\n", [["# x", "y"], [1, 2]]),
        ("# k, v\nAnn, Rome\n", [["# k", "v"], ["Ann", "Rome"]]),
        ("# k, v\nAnn,Rome\n", [["# k", "v"], ["Ann", "Rome"]]),
        ("# k, v\nk,v\nAnn,Rome\n", [["k", "v"], ["Ann", "Rome"]]),
        ("#k,v\nk,v\nAnn,Rome\n", [["k", "v"], ["Ann", "Rome"]]),
        (
            "# k, born in\na,1990\nb,\nc,1985\n",
            [["# k", "born in"], ["a", 1990], ["b", None], ["c", 1985]],
        ),
        ("# sales, by year\nk,2024\na,5\n", [["k", "2024"], ["a", 5]]),
        ("# of birds\nNA\n2\n", [["# of birds"], [None], [2]]),
        ("#tag\n#a\nb\n", [["#tag"], ["#a"], ["b"]]),
        ("#hue,n\n#f00,1\nred,2\n", [["#hue", "n"], ["#f00", 1], ["red", 2]]),
        ("k,v\n#1,a\n", [["k", "v"], ["#1", "a"]]),
        ('k, v, w\nx, 9,  "a, b"\ny, , c\n', [["k", "v", "w"], ["x", 9, "a, b"], ["y", None, "c"]]),
        ('k, v, w\nx, a,"b"\n', [["k", "v", "w"], ["x", "a", "b"]]),
        ("k,v,w\nx, 9, a\n", [["k", "v", "w"], ["x", 9, " a"]]),
        ('k,v\n"C:\\dir\\","C:\\"\n', [["k", "v"], ["C:\\dir\\", "C:\\"]]),
        ('k,v\n1,"a\\""b"\n', [["k", "v"], [1, 'a\\"b']]),
        ("k,v\na,1\nk,v\r\n\ufeffk,v\nk,2\nk,v", [["k", "v"], ["a", 1], ["k", 2]]),
        ("0,1\n1,0\n0,1\n", [["0", "1"], [1, 0], [0, 1]]),
        ("0,1\n1.5,0\n0,1\n", [["0", "1"], [1.5, 0]]),
        ("2023,2024\n1,0\n2023,2024\n", [["2023", "2024"], [1, 0]]),
        ("k,v\nk,vv\n", [["k", "v"], ["k", "vv"]]),
        ("k\na\nk\n", [["k"], ["a"], ["k"]]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_layouts_that_need_no_option(read, content, table):
    assert read(content) == table
    assert read(content, content) == table + table[1:]


@pytest.mark.parametrize(
    ("content", "advice", "options"),
    [
        ("a,1.5\nb,2\n", "give the columns' names in `names`", {"names": ["k", "v"]}),
        ("2024-01-31,a\n2024-02-01,b\n", "`names`", {"names": ["k", "v"]}),
        ("31/01/2024;a\n1/2/2024;b\n", "`names`", {"names": ["k", "v"]}),
        ("a,2024-01-31\nb,\n", "`names`", {"names": ["k", "v"]}),
        ("0,0\n1,2\n", "`names`", {"names": ["k", "v"]}),
        ("k,0.5\na,1.5\nb,2\n", "naming one of its columns in `types`", {"types": {"k": str}}),
        ("Sales\nk,2023\na,1\nb,2\n", "set `skip_rows` to 1", {"skip_rows": 1}),
        ("Sales, Q1, all\nk,v\na,1\nb,2\n", "set `skip_rows` to 1", {"skip_rows": 1}),
        ("\n" + "Sales\n" * 12 + "k,v\na,1\nb,2\n", "set `skip_rows` to 13", {"skip_rows": 13}),
        ("Site,7\n" * 12 + "\nk,v,w\na,1,2\nb,2,3\n", "`skip_rows` to 13", {"skip_rows": 13}),
        (
            "Sales\n\na,1.5,x\nb,2.5,y\n",
            "`names`, with skip_rows=2",
            {"names": ["k", "v", "w"], "skip_rows": 2},
        ),
        ("k,v\na,1\n# late\nb,2\n", "comment='#'", {"comment": "#"}),
        ("k,v\na\nb,2\n", "`ragged` to 'pad'", {"ragged": "pad"}),
        (
            "k,v\na,1\nb,2,x\n",
            "`names`, with skip_rows=1 .*'pad'",
            {"names": ["k", "v", "w"], "skip_rows": 1, "ragged": "pad"},
        ),
        *(
            (f"k,v\n1,{value}\n2,{value}\n", r"set escape='\\\\'$", {"escape": "\\"})
            for value in ('"say \\"hi\\" now"', '"5\\""', '"5\\", ok"', '"5\\"\nok"')
        ),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_following_the_advice_loses_no_row(read, content, advice, options):
    with pytest.raises(InputError, match=advice) as caught:
        read(content)
    assert "'skip'" not in str(caught.value)
    assert ("skip_rows" in str(caught.value)) == ("skip_rows" in options)
    assert len(read(content, **options)[1:]) == 2


@pytest.mark.parametrize(
    "content",
    [
        "1,2\n3,4,5\n6,7,8\n",
        "1\n2,3\n4,5\n",
        "1,2,3\n4,5\n6,7\n",
        "ann,1\nbob,2,x\ncy,3,y\n",
        "ann\nbob,3\ncy,5\n",
        "ann\nbob\ncy,y\n",
        "ann,oslo\nbob,rome,x\ncy,bern,y\n",
        "ann,oslo,1\nbob,rome\ncy,bern\n",
        "milk,eggs\nbread,milk,jam\ntea\neggs,tea,jam,ham\n",
    ],
)
def test_the_first_remedy_for_ragged_rows_with_no_header_keeps_them_all(read, content):
    with pytest.raises(InputError) as caught:
        read(content)
    first = re.sub(r"\(.* only if line 1 is a header\)", "", str(caught.value).split("; ")[1])
    assert "`names`" in first and "'pad'" in first and "skip_rows" not in first
    if re.match(r"[^\n]*\d\n[^\n]*\d", content):
        assert "skip_rows" not in str(caught.value)
    assert len(read(content, names=list("abcd"), ragged="pad")[1:]) == content.count("\n")


@pytest.mark.parametrize("last", ["x,y", "x,y,z,z"])
def test_rows_of_words_above_ragged_ones_are_not_called_a_title(read, last):
    with pytest.raises(InputError, match="line 4: the row") as caught:
        read(f"k,v,w\na,b,c\nd,e,f\n{last}\n{last}\n")
    assert "title" not in str(caught.value)


@pytest.mark.parametrize("ragged", ["skip", "pad"])
def test_ragged_does_not_hide_an_escape(read, ragged):
    with pytest.raises(InputError, match="escape="):
        read('k,v\n1,a\n2,"5\\", ok"\n', ragged=ragged)


@pytest.mark.parametrize("options", [{}, {"types": str}])
def test_skipping_every_row_is_an_error(read, options):
    files = "k,v\n1,2,3\n", "k,v\n1\n"
    with pytest.raises(InputError, match=r"0.txt', line 2: no row of the input fits"):
        read(*files, ragged="skip", **options)
    assert read(*files, "k,v\na,b\n", ragged="skip", **options)[1:] == [["a", "b"]]


def test_a_comment_longer_than_the_head(read):
    content = "; a,b\n" * 60_000 + "k,v\n;x\na,1\n"
    assert read(content, comment=";") == [["k", "v"], ["a", 1]]


# As Spark writes them, and what they stand for.
FIELDS = {
    "a": "a",
    "C:\\dir\\": "C:\\dir\\",
    "x#y": "x#y",
    '"#"': "#",
    '"say \\"hi\\""': 'say "hi"',
    '"\\",\\\\"': '",\\',
    '"a\n#b\nk,v\n"': "a\n#b\nk,v\n",
    '"\\"\r\n\\\\\\""': '"\r\n\\"',
    '"a""b"': 'a"b',
    '\\"a\\"': '"a"',
}


def messy(random, count, delimiter):
    """A file, its rows, and the count of each kind of line that is not one."""
    others = {
        "comments": f'#a{delimiter}"b',
        "repeated headers": f"k{delimiter}v",
        "empty rows": ",",
        "ragged rows": "alone",
    }
    text, rows = f"# note\nk{delimiter}v\na{delimiter}a\n", [{"k": "a", "v": "a"}]
    skipped = Counter({"lines above the header": 1})
    for _ in range(count):
        if random.random() < 0.4:
            skipped[kind := random.choice(list(others))] += 1
            text += others[kind]
        else:
            fields = random.choices(list(FIELDS), k=2)
            rows.append(dict(zip("kv", map(FIELDS.get, fields), strict=True)))
            text += delimiter.join(fields)
        text += random.choice(["\n", "\r\n", "\n\n"])
    return text.encode(), rows, skipped


def read_and_count(split, skipped, random=None):
    """With `random`, it cuts as it goes."""
    reader, rows, tails = split.reader(random.choice([0, MEMORY]) if random else MEMORY), [], []
    while (table := reader.take(random.choice([1, 3, 50]) if random else 100)) is not None:
        rows += table.to_pylist()
        skipped.update(reader.take_skipped())
        if random and random.random() < 0.3 and (cut := reader.cut(random.random() ** 0.3)):
            tails.insert(0, cut[1])
    skipped.update(reader.take_skipped())
    return rows + [row for tail in tails for row in read_and_count(tail, skipped, random)]


OPTIONS = {"comment": "#", "escape": "\\", "ragged": "skip", "types": str}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_rows_and_counts_are_the_same_at_every_split_size(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(lines, "_CHUNK_SIZE", 16)
    text, rows, skipped = messy(Random(1), 14, ",")
    assert len(skipped) == 5
    source = open_csv(saved(tmp_path, pack(text)), **OPTIONS)
    for size in 1, 2, 3, 7, 20, 100:
        for scratch in None, tmp_path:
            counts = Counter()
            splits = splits_of(source, size, scratch)
            assert [row for split in splits for row in read_and_count(split, counts)] == rows
            assert counts == skipped


@pytest.mark.parametrize("seed", range(4))
def test_rows_and_counts_survive_cuts(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(lines, "_CHUNK_SIZE", 256)
    random = Random(seed)
    texts, rows, skipped = zip(*(messy(random, n, ",") for n in (500, 0, 40)), strict=True)
    source = open_csv(saved(tmp_path, *texts), **OPTIONS)
    for size in 1 << 30, 3000:
        counts, splits = Counter(), splits_of(source, size)
        read = [row for split in splits for row in read_and_count(split, counts, random)]
        assert read == [row for batch_rows in rows for row in batch_rows]
        assert counts == sum(skipped, Counter())


def test_a_space_after_each_comma_with_escapes_and_splits(tmp_path):
    text, rows, _ = messy(Random(1), 60, ", ")
    text = re.sub(rb'(?m)^\\"a\\"|(?<=, )\\"a\\"', rb'"\\"a\\""', text)
    source = open_csv(saved(tmp_path, text), **OPTIONS)
    for size in 1, 7, 100, 10_000:
        assert rows_of(source, size) == rows


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("partitioner", ["auto", "bdcp"])
def test_the_report_counts_what_committed_work_skipped(tmp_path, partitioner):
    text, rows, skipped = messy(Random(0), 300, ",")
    (tmp_path / "in.csv").write_bytes(text)

    def pair(row):
        if row == rows[-1] and partitioner == "auto" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return len(row["k"]), 1

    counts = unskew.read_csv(tmp_path / "in.csv", **OPTIONS).map(pair).reduce_by_key(int.__add__)
    run = counts.write_text(tmp_path / "out", split_size=900, partitioner=partitioner)
    assert (tmp_path / "died").exists() == (partitioner == "auto")
    expected = {f"read_csv skipped {kind}": count for kind, count in skipped.items()}
    assert run.report.to_dict()["counters"] == expected
