"""A CSV file gives the same rows however it is split and cut."""

import csv
import gzip
import io
import math
from random import Random

import pytest

from tests.support.delimited_splits import (
    MEMORY,
    drained,
    rows_of,
    rows_under_cuts,
    saved,
    splits_of,
)
from unskew import InputError
from unskew.formats.csv.inputs import open_csv
from unskew.formats.csv.parser import CsvParser
from unskew.formats.delimited import blocks, inputs
from unskew.formats.text import lines

FIELDS = [
    *("a", "", " ", "é", '5" disk', 'x""', '""', '""""', '"a,b"', '"a"b"c', "\ufeffz", "n\0l"),
    *('"c\nd\n"', '"\r\n"', '"\r"', '"\n""\n,""\n"', '"1,2\n3,4"', "long enough to be skipped"),
]
FORMS = {
    "plain": (str.encode, "utf-8"),
    "marked": (lambda text: text.encode("utf-8-sig"), "utf-8"),
    "gzip": (lambda text: gzip.compress(text.encode()), "utf-8"),
    "utf-16": (lambda text: text.encode("utf-16"), "utf-16"),
}


def awkward(random, count, header="k,v\n"):
    endings = ["\n", "\n", "\r\n", "\r", "\n\n", "\r\n\r\n"]
    rows = (",".join(random.choices(FIELDS, k=2)) + random.choice(endings) for _ in range(count))
    text = header + "".join(rows)
    return text.rstrip("\r\n") if random.random() < 0.5 else text


def opened(folder, texts, form="plain", **options):
    pack, encoding = FORMS[form]
    files = saved(folder, *map(pack, texts))
    return open_csv(files, types=str, nulls=(), encoding=encoding, **options)


def expected(*texts):
    return [row for text in texts for row in csv.DictReader(io.StringIO(text, newline=""))]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(2))
def test_every_split_size_gives_the_rows_of_the_csv_module(tmp_path, monkeypatch, form, seed):
    monkeypatch.setattr(lines, "_CHUNK_SIZE", 16)
    monkeypatch.setattr(inputs, "_SCAN_SIZE", 8)
    text = awkward(Random(seed), 8)
    source = opened(tmp_path, [text], form)
    for size in range(1, len(text) + 2):
        assert rows_of(source, size) == expected(text)
        assert rows_of(source, size, tmp_path) == expected(text)


@pytest.mark.parametrize("form", ["plain", "marked"])
def test_a_file_without_a_header_keeps_its_first_row(tmp_path, form):
    text = '"a\n",1\nb,2\n'
    source = opened(tmp_path, [text], form, names=["k", "v"])
    for size in range(1, 16):
        assert rows_of(source, size) == rows_of(source, size, tmp_path) == expected("k,v\n" + text)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(4))
def test_head_and_tail_give_the_rows_of_the_whole(tmp_path, monkeypatch, form, seed):
    monkeypatch.setattr(lines, "_CHUNK_SIZE", 256)
    random, cuts = Random(seed), []
    texts = [awkward(random, count) for count in (600, 0, 3, 40)]
    source = opened(tmp_path, texts, form)
    for size, scratch in (1 << 30, None), (5000, None), (5000, tmp_path):
        splits = splits_of(source, size, scratch)
        rows = [row for split in splits for row in rows_under_cuts(split, random, cuts)]
        assert rows == expected(*texts)
    assert len(cuts) > 10


def test_a_null_byte_does_not_hide_what_follows_it(tmp_path):
    """Arrow turns to its vectorised lexer only after some 30,000 long values."""
    text = "k,v\n" + "".join(f'{"x" * n}\0,"{"y" * n}\0"\n' for n in range(16, 32)) * 1500
    assert rows_of(opened(tmp_path, [text])) == expected(text)


@pytest.mark.parametrize("share", [1, 0.99, 0.5])
def test_a_cut_may_arrive_while_a_block_is_being_parsed(tmp_path, monkeypatch, share):
    monkeypatch.setattr(lines, "_CHUNK_SIZE", 256)
    texts = [awkward(Random(seed), 900) for seed in range(2)]
    (split,) = splits_of(opened(tmp_path, texts))
    reader, parse, tails = split.reader(0), CsvParser.parse, []

    def interrupted(*arguments):
        if halves := reader.cut(share):
            tails.insert(0, halves[1])
        return parse(*arguments)

    monkeypatch.setattr(CsvParser, "parse", interrupted)
    rows = drained(reader)
    assert tails
    assert rows + [row for tail in tails for row in drained(tail.reader(0))] == expected(*texts)


def test_small_sizes_give_small_splits_and_small_files_share_one(tmp_path):
    source = opened(tmp_path, ["k\n1\n2\n3\n"] * 3)
    assert len(splits_of(source, 1)) == 18
    assert len(splits_of(source, 1, tmp_path)) == 9
    assert len(splits_of(source, 100, tmp_path)) == 1


def test_only_a_packed_file_is_copied_to_scratch(tmp_path):
    for form, count in ("plain", 0), ("gzip", 1):
        splits = splits_of(opened(tmp_path, ["k\n" + "12345\n" * 20], form), 30, tmp_path)
        assert [len(split.scratch_paths) for split in splits] == [count] * 4


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_shares_rows_that_are_already_parsed(tmp_path, form):
    (split,) = splits_of(opened(tmp_path, ["k\n" + "".join(f"{n:03}\n" for n in range(201))], form))
    reader = split.reader(MEMORY)
    reader.take(1)
    assert reader.done() == 4
    _, tail = reader.cut(0.5)
    assert (len(drained(reader)), len(drained(tail.reader(MEMORY)))) == (100, 100)
    assert reader.cut(0.5) is None


def test_a_cut_far_ahead_is_even_and_pieces_follow_memory(tmp_path):
    (split,) = splits_of(opened(tmp_path, ["k,v\n" + '"a\nb",123\n' * 100_000]))
    assert len(split.reader(MEMORY).take(10**6)) == 100_000
    reader = split.reader(1 << 20)
    assert len(reader.take(10**6)) < 20_000
    _, tail = reader.cut(0.5)
    assert 40_000 < len(drained(tail.reader(MEMORY))) < 50_000


def test_a_place_counts_lines_and_not_records(tmp_path):
    for form in FORMS:
        source = opened(tmp_path, ['Title\n\nk,v\n"a\nb",1\n\nc,2\r\nd,3\n'], form)
        places = []
        for split in splits_of(source, 12, tmp_path):
            reader = split.reader(MEMORY)
            while (table := reader.take(2)) is not None:
                places += [
                    str(reader.location(row)).split("0.txt', ")[1] for row in range(len(table))
                ]
        assert places == ["line 4", "line 7", "line 8"]


@pytest.mark.parametrize("rest", ["c,3\nd,4\n", 'c,"3"\nd,4\n', 'c,3\n"d",4'])
def test_an_unclosed_quote_names_its_line_at_every_split_size(tmp_path, rest):
    source = opened(tmp_path, ['k,v\na,1\n"x\ny","2\n' + rest])
    for size in range(1, 30):
        for scratch in None, tmp_path:
            with pytest.raises(InputError, match=r"0.txt', line 4: a quote opens.*`quote`"):
                rows_of(source, size, scratch)


@pytest.mark.parametrize("record", ['b,"' + "x\n" * 9000, "b," + "x" * 9000 + "\nc,3\n"])
def test_a_record_beyond_the_limit_is_refused(tmp_path, monkeypatch, record):
    source = opened(tmp_path, ["k,v\na,1\n" + record])
    monkeypatch.setattr(lines, "_CHUNK_SIZE", 256)
    monkeypatch.setattr(blocks, "MAX_RECORD_SIZE", 5000)
    with pytest.raises(InputError, match="line 3: the record is longer than the limit"):
        rows_of(source, memory=0)


@pytest.mark.parametrize("bad", [b"x,3", b"3,4,5", b"3,\xe9", b'3,"4'])
def test_the_rows_before_a_bad_one_come_first_and_a_head_is_spared(tmp_path, bad):
    source = open_csv(saved(tmp_path, b"k,v\n1,1\n2,2\n" + bad + b"\n4,4\n"), types=int)
    (split,) = source.splits(100, math.inf)
    reader = split.reader(MEMORY)
    assert len(reader.take(10)) == 2
    with pytest.raises(InputError, match="line 4"):
        reader.take(10)
    reader = split.reader(MEMORY)
    reader.take(1)
    _, tail = reader.cut(1)
    assert drained(reader) == []
    with pytest.raises(InputError, match="line 4"):
        drained(tail.reader(MEMORY))


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path):
    (split,) = splits_of(opened(tmp_path, ["k\n" + "1\n" * 200_000]))
    reader = split.reader(0)
    reader.take(1)
    (tmp_path / "0.txt").write_text("k\n" + "2\n" * 200_001)
    with pytest.raises(InputError, match="changed"):
        drained(reader)
