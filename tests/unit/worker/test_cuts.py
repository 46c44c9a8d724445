"""The law of a cut: head and tail together give exactly the records of the whole, in order."""

import codecs
import gzip
import random
from itertools import combinations_with_replacement, groupby
from operator import itemgetter
from pathlib import Path

import pytest

from tests.support.sequential import Sequential, bag
from tests.support.source_cuts import SHARES, Trial

WORDS = ["one", "", "two words", "é€", "", "", "x", "form\ffeed", "a longer line than most", "z"]


def written(name, content):
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def text_of(lines, ending="\n"):
    return "".join(line + ending for line in lines).encode()


TEXTS = {
    "LF": text_of(WORDS),
    "CRLF": text_of(WORDS, "\r\n"),
    "lone CR": text_of(WORDS, "\r"),
    "mixed endings": text_of(WORDS[:3], "\r") + text_of(WORDS[3:7], "\r\n") + text_of(WORDS[7:]),
    "BOM": codecs.BOM_UTF8 + text_of(WORDS),
    "no final newline": text_of(WORDS)[:-1],
}


@pytest.mark.parametrize("content", TEXTS.values(), ids=TEXTS)
def test_a_text_split_can_be_cut_after_any_line(bench, content):
    split = bench.text([written("in", content)])
    Trial(bench, split, WORDS).everywhere().require_cuts_of_every_kind()


def test_a_text_split_can_be_cut_twice_after_any_two_lines(bench):
    trial = Trial(bench, bench.text([written("in", TEXTS["CRLF"])]), WORDS)
    for first, second in combinations_with_replacement(range(len(WORDS) + 1), 2):
        for share in SHARES:
            trial.cut([(first, 0.3), (second, share)])
    assert trial.seen["second cuts"]


@pytest.mark.parametrize("taken", range(1, len(WORDS)))
def test_giving_up_everything_leaves_only_the_lines_already_taken(bench, taken):
    read = bench.read(bench.text([written("in", b"line\n" * len(WORDS))]), [(taken, 1.0)])
    assert len(read.records) == taken


def test_a_split_that_starts_and_stops_inside_lines_keeps_its_own(bench):
    content = b"a\r\nbb\r\n\r\nccc\r\nd\r\ne"
    starts = {0: "a", 3: "bb", 7: "", 9: "ccc", 14: "d", 17: "e"}
    split, cuts = bench.text([written("in", content)]), 0
    for start, stop in combinations_with_replacement(range(len(content) + 1), 2):
        expected_lines = [line for offset, line in starts.items() if start <= offset < stop]
        trial = Trial(bench, bench.bytes_of(split, start, stop), expected_lines)
        for taken in range(len(expected_lines) + 1):
            trial.cut([(taken, 0.4), (taken, 1.0)])
        cuts += trial.seen["cuts"]
    assert cuts


def test_a_mark_inside_a_file_survives_becoming_the_start_of_a_tail(bench):
    lines = [f"\ufeff{number}" for number in range(8)]
    split = bench.text([written("in", codecs.BOM_UTF8 + text_of(lines))])
    Trial(bench, split, lines).everywhere().require_cuts_of_every_kind()


@pytest.mark.parametrize("packed", ["", "a", "b", "c", "abc"])
def test_a_split_of_several_files_can_be_cut_anywhere(bench, packed):
    contents = {"a": TEXTS["no final newline"], "b": TEXTS["BOM"], "c": TEXTS["CRLF"]}
    names = [written(name + ".gz" * (name in packed), text) for name, text in contents.items()]
    expected = [(name, line) for name in names for line in WORDS]
    trial = Trial(bench, bench.text(names, "named lines"), expected).everywhere()
    assert trial.seen["moved records"] and trial.seen["second cuts"]


@pytest.mark.parametrize(("name", "encoding"), [("in.gz", "utf-8"), ("in", "utf-16")])
def test_a_file_that_cannot_be_entered_midway_is_never_cut(bench, name, encoding):
    content = "\n".join(WORDS).encode(encoding)
    split = bench.text([written(name, content)], encoding=encoding)
    assert not Trial(bench, split, WORDS).everywhere().seen


@pytest.mark.parametrize(
    ("name", "encoding", "ending"),
    [("in.gz", "utf-8", "\n"), ("in.gz", "utf-8-sig", "\r\n"), ("in", "utf-16", "\n")],
)
def test_an_unpacked_piece_can_be_cut_after_any_line(bench, name, encoding, ending):
    lines = [f"{number}é" * (100 + 17 * (number % 5)) for number in range(24)]
    packed = bench.text([written(name, ending.join(lines).encode(encoding))], encoding=encoding)
    pieces = bench.unpacked(packed)
    read_lines = [bench.read(piece).records for piece in pieces]
    assert len(pieces) > 1
    assert [line for piece in read_lines for line in piece] == lines
    for piece, expected in zip(pieces, read_lines, strict=True):
        trial = Trial(bench, piece, expected).everywhere()
        assert trial.seen["moved records"] or len(expected) == 1


# A block is about 128 KB. The first CRLF straddles that mark, and one line is longer than a block.
LONG_LINES = [
    letter * size
    for letter, size in zip(
        "abcdefghij", [131_071, 9, 50_000, 0, 60_000, 140_000, 3, 40_000, 70_000, 5], strict=True
    )
]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "lone CR"])
def test_a_cut_may_fall_in_a_block_that_is_not_yet_read(bench, ending):
    split = bench.text([written("in", text_of(LONG_LINES, ending))])
    Trial(bench, split, LONG_LINES).everywhere().require_cuts_of_every_kind()


@pytest.mark.parametrize("shape", ["blocks", "ended lines"])
def test_the_built_in_jobs_get_every_byte_once(bench, shape):
    content = text_of(LONG_LINES * 2 if shape == "blocks" else WORDS)
    split = bench.text([written("in", content)], shape, encoding=None)

    def joined(blocks):
        assert all(block.endswith(b"\n") for block in blocks)
        return b"".join(blocks)

    Trial(bench, split, content, joined).everywhere().require_cuts_of_every_kind()


@pytest.mark.parametrize(
    ("encoding", "errors"),
    [("utf-8", "replace"), ("utf-8", "ignore"), ("latin-1", "strict"), (None, "strict")],
)
def test_bytes_that_are_not_utf_8_do_not_move_a_cut(bench, encoding, errors):
    lines = [b"caf\xe9", b"\xff\xfe", b"ok", b"\xe2\x82", b"\x85", b"", b"\xf0\x9f", b"end\xc3"]
    split = bench.text([written("in", b"\n".join(lines))], encoding=encoding, errors=errors)
    expected = [line.decode(encoding, errors) if encoding else line for line in lines]
    Trial(bench, split, expected).everywhere().require_cuts_of_every_kind()


def test_an_ignored_byte_inside_a_crlf_does_not_move_a_cut(bench):
    content = b"a\nb\r\xff\nc\nd\r\xff\ne\nf\n"
    names = [written("first", content), written("second", TEXTS["LF"])]
    trial = Trial(bench, bench.text(names, errors="ignore"), [*"abcdef", *WORDS]).everywhere()
    assert trial.seen["moved records"]


@pytest.mark.parametrize(
    ("block_size", "divisible"),
    [(1 << 16, True), (40, False), (1 << 16, False)],
    ids=["a block a record", "a few blocks", "one block"],
)
def test_a_spool_can_be_cut_after_any_record(bench, block_size, divisible):
    items = [(number, "x" * (number % 7)) for number in range(20)]
    spool = bench.spool(items, block_size, divisible)
    Trial(bench, spool, items).everywhere().require_cuts_of_every_kind()
    for taken in range(1, len(items)):
        assert bench.read(spool, [(taken, 1.0)]).records == items[:taken]


def pairs_with(keys):
    """Three splits. The first two keys are hot, and no two values are the same."""
    chance = random.Random(1)
    drawn = [keys[0]] * 12 + [keys[1]] * 7 + [*keys[2:], *keys[2:4]]
    chance.shuffle(drawn)
    return [(key, f"{chance.randrange(3)}.{number} ") for number, key in enumerate(drawn)]


PAIRS = pairs_with(["m", "mm", "a", "z", "", "n"])


def jobs(step):
    """Each shows the order of its values. They call `step` for each value that they take."""

    def join(key, values):
        yield key, "".join(map(step, values))

    def each(key, values):
        for value in values:
            yield key, step(value)

    def merge(key, results):
        yield key, "".join(results)

    def first(key, values):
        yield key, step(next(values))

    def first_result(key, results):
        yield key, next(results)

    def ones(key, values):
        yield key, "".join(step(value) for value in values if value.startswith("1"))

    def some(key, values):
        yield from (pair for pair in each(key, values) if pair[1].startswith("1"))

    def numbered(key, results):
        yield from ((key, place, result) for place, result in enumerate(results))

    def rank(value):
        return value[0]

    return {
        "sort": lambda data: data.sort(itemgetter(0)),
        "descending sort": lambda data: data.sort(itemgetter(0), descending=True),
        "fold": lambda data: data.reduce_by_key(lambda left, right: left + step(right)),
        "distinct": lambda data: data.distinct(),
        "merge": lambda data: data.reduce_groups(join, merge=merge),
        "order_by": lambda data: data.reduce_groups(join, merge=merge, order_by=rank),
        "combiner": lambda data: data.reduce_groups(join, merge=merge, combine=each),
        "early stop": lambda data: data.reduce_groups(first, merge=first_result),
        "any number of results": lambda data: data.reduce_groups(some, merge=numbered),
        "whole": lambda data: data.reduce_groups(each),
        "whole with order_by": lambda data: data.reduce_groups(ones, order_by=rank),
        "whole with a combiner": lambda data: data.reduce_groups(join, combine=join),
        "whole with an early stop": lambda data: data.reduce_groups(first),
    }


WHOLE = [name for name in jobs(None) if name.startswith("whole")]
DIVISIBLE = [name for name in jobs(None) if name not in WHOLE]
FINE, COARSE = 1000, 6  # blocks to a run: one for each value, or a few with several keys each


def span_trial(bench, name, pairs, resolution=FINE, runs=3):
    records = [key for key, _ in pairs] if name == "distinct" else pairs
    size = -(-len(records) // runs)
    splits = [records[start : start + size] for start in range(0, len(records), size)]
    span = bench.span(jobs(bench.step)[name], splits, resolution)
    expected = jobs(lambda value: value)[name](Sequential(records)).collect()
    if "sort" not in name:
        # The order of the keys is the engine's own, and must be what it is without a cut.
        key_of = (lambda record: record) if name == "distinct" else itemgetter(0)
        keys = [key for key, _ in groupby(bench.read(span).records, key_of)]
        assert bag(keys) == bag(set(map(key_of, expected)))
        expected.sort(key=lambda record: keys.index(key_of(record)))
    return Trial(bench, span, expected)


@pytest.mark.parametrize("resolution", [FINE, COARSE], ids=["fine", "coarse"])
@pytest.mark.parametrize("name", DIVISIBLE)
def test_a_span_can_be_cut_anywhere_even_inside_a_key(bench, name, resolution):
    trial = span_trial(bench, name, PAIRS, resolution).everywhere()
    trial.require_cuts_of_every_kind()
    assert trial.seen["divided keys"]


@pytest.mark.parametrize("name", DIVISIBLE)
def test_runs_that_a_node_merged_interleave_and_keep_their_cuts(bench, name):
    bench.merges = True
    trial = span_trial(bench, name, PAIRS, runs=5).everywhere()
    assert bench.runs_in(trial.source) == 2
    assert trial.seen["divided keys"]


@pytest.mark.parametrize("resolution", [FINE, COARSE], ids=["fine", "coarse"])
@pytest.mark.parametrize("name", WHOLE)
def test_a_span_without_a_merge_is_cut_only_between_keys(bench, name, resolution):
    trial = span_trial(bench, name, PAIRS, resolution).everywhere()
    assert trial.seen["moved records"] and trial.seen["second cuts"]
    assert not trial.seen["divided keys"]


@pytest.mark.parametrize("name", ["sort", "descending sort", "fold", "merge", "order_by"])
def test_a_lone_key_is_cut_while_it_is_being_reduced(bench, name):
    pairs = [("hot", value) for _, value in PAIRS[:16]]
    trial = span_trial(bench, name, pairs, runs=8 if name == "fold" else 2).everywhere()
    trial.require_cuts_of_every_kind()
    assert trial.seen["divided keys"] == trial.seen["cuts"] + trial.seen["second cuts"]


@pytest.mark.parametrize("name", WHOLE)
def test_a_lone_key_without_a_merge_is_never_cut(bench, name):
    pairs = [("hot", value) for _, value in PAIRS]
    assert not span_trial(bench, name, pairs).everywhere().seen


@pytest.mark.parametrize("name", ["sort", "descending sort", "merge"])
def test_equal_keys_of_different_types_and_nulls_are_cut_like_any_others(bench, name):
    pairs = pairs_with([1, None, 1.0, True, 0, 2.5])
    assert span_trial(bench, name, pairs).everywhere(SHARES[1:]).seen["divided keys"]


@pytest.mark.parametrize("name", ["sort", "descending sort", "fold", "merge", "order_by", "whole"])
@pytest.mark.parametrize("length", [1015, 1022, 3000])
def test_keys_longer_than_the_index_holds_are_not_mixed_up(bench, name, length):
    long = "k" * length
    pairs = pairs_with([long + "b", long + "a", "a", long, "z", long + "ab"])
    assert span_trial(bench, name, pairs).everywhere((0.5, 1.0)).seen["moved records"]


def test_order_values_longer_than_the_index_holds_keep_their_order(bench):
    def join(key, values):
        yield key, [bench.step(value)[-6:] for value in values]

    def merge(key, results):
        yield key, [value for result in results for value in result]

    def job(data):
        return data.reduce_groups(join, merge=merge, order_by=lambda value: value.split(".")[0])

    long = "1" * 2000
    pairs = [("hot", long * (place % 3 > 0) + value) for place, (_, value) in enumerate(PAIRS)]
    span = bench.span(job, [pairs[:9], pairs[9:17], pairs[17:]], FINE)
    assert Trial(bench, span, job(Sequential(pairs)).collect()).everywhere().seen["divided keys"]


@pytest.mark.parametrize("name", ["sort", "descending sort", "fold", "merge", "order_by", "whole"])
def test_runs_that_were_merged_for_want_of_memory_can_be_cut(bench, name):
    bench.starve()
    trial = span_trial(bench, name, PAIRS, runs=5).everywhere((0.3, 0.6, 1.0))
    assert bench.runs_in(trial.cut([(1, 0.5)]).tails[0]) < bench.runs_in(trial.source)
    assert trial.seen["moved records"]
    assert bool(trial.seen["divided keys"]) == (name != "whole")


def test_a_slice_may_yield_more_than_a_block_holds(bench):
    def widen(key, values):
        for value in values:
            yield key, bench.step(value) * 8000

    def job(data):
        return data.reduce_groups(widen, merge=lambda key, results: results)

    pairs = [("hot", f"{number:03}") for number in range(8)]
    span = bench.span(job, [pairs[:4], pairs[4:]], FINE)
    assert Trial(bench, span, job(Sequential(pairs)).collect()).everywhere().seen["divided keys"]


@pytest.mark.parametrize("name", [*DIVISIBLE, *WHOLE])
def test_a_span_whose_runs_are_one_block_each_can_be_cut(bench, name):
    trial = span_trial(bench, name, PAIRS, resolution=1).everywhere()
    assert trial.seen["moved records"] and trial.seen["second cuts"]
    assert bool(trial.seen["divided keys"]) == (name in DIVISIBLE)


@pytest.mark.parametrize("resolution", [COARSE, 1])
def test_giving_up_everything_leaves_only_the_keys_already_begun(bench, resolution):
    trial = span_trial(bench, "sort", [(key, "") for key in range(30)], resolution)
    for taken in range(1, 30):
        assert len(bench.read(trial.source, [(taken, 1.0)]).records) == taken


def test_a_span_that_ends_inside_a_block_is_never_cut_past_its_end(bench):
    trial = span_trial(bench, "sort", [(key, "") for key in range(30)], resolution=1)
    for count in range(1, 30):
        span = bench.read(trial.source, [(count, 1.0)]).head
        read = bench.read(span, [(count, 1e-9)])
        assert not read.tails
        assert bench.read(read.head).records == trial.expected[:count]
