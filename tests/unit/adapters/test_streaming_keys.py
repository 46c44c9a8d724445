"""The kernel's placement and order of keys, against a plain reading of Hadoop's rules."""

import random
import re
from fractions import Fraction

import pytest

from unskew.adapters.hadoop.key_rules import KeyEnd, KeyFieldSpec, KeyRules, LineLayout, parse_specs
from unskew.adapters.hadoop.lines import LineCodec, reformat_lines
from unskew.errors import ConfigError
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.stream import Groups

LETTERS = [*(bytes([byte]) for byte in b"\0\1\2..,,::-0019a\xff"), "é😀".encode()]


def divided(line, key_end):
    fields = line.split(key_end.separator)
    return key_end.separator.join(fields[: key_end.key_fields]), key_end.separator.join(
        fields[key_end.key_fields :]
    )


def chosen(key, spec, separator):
    fields = key.split(separator)
    starts = [sum(len(field + separator) for field in fields[:n]) for n in range(len(fields))]
    if spec.first_field > len(fields):
        return None
    start, stop = starts[spec.first_field - 1] + spec.first_byte - 1, len(key)
    if 0 < spec.last_field <= len(fields):
        stop = starts[spec.last_field - 1] + (spec.last_byte or len(fields[spec.last_field - 1]))
    return key[start:stop] if start < len(key) else None


def reducer_of(key, rules, reducers):
    state, units = 0, []
    if rules.partition_specs == ():
        units = memoryview(key.decode(errors="replace").encode("utf-16")[2:]).cast("H")
    elif rules.partition_specs is None:
        state, units = 1, memoryview(key).cast("b")
    for spec in rules.partition_specs or ():
        units += memoryview(chosen(key, spec, rules.field_separator) or b"").cast("b")
    for unit in units:
        state = (31 * state + unit) % 2**32
    return state % 2**31 % reducers


def rank_of(key, spec, separator):
    if (field := chosen(key, spec, separator)) is None:
        return (0,)
    if not spec.is_numeric:
        return 1, field
    minus, whole, fraction = re.match(rb"(-?)(\d*)(?:\.(\d*))?", field).groups(b"")
    return 1, Fraction(int(minus + b"0" + whole + fraction), 10 ** len(fraction))


def random_specs(chance):
    def spec():
        ends = (
            chance.randint(1, 3),
            chance.randint(1, 3),
            chance.randint(0, 4),
            chance.randint(0, 3),
        )
        return KeyFieldSpec(*ends, chance.random() < 0.5, chance.random() < 0.5)

    return tuple(spec() for _ in range(chance.randrange(3)))


@pytest.mark.parametrize("seed", range(150))
def test_lines_are_placed_and_ordered_by_the_rules(seed):
    chance = random.Random(seed)
    key_end = KeyEnd(chance.choice([b",", b"::", b",:", b"\t"]), chance.randint(1, 3))
    partition_specs = chance.choice([None, random_specs(chance)])
    separator, sorts_values = chance.choice([b".", b":", b",,"]), chance.random() < 0.3
    rules = KeyRules(key_end, separator, partition_specs, random_specs(chance), sorts_values)
    lines = [b"".join(chance.choices(LETTERS, k=chance.randrange(14))) for _ in range(150)] * 2
    block, records = b"\n".join(lines) + b"\n", [divided(line, key_end) for line in lines]
    assert reformat_lines(block, key_end, LineLayout(b"=")) == b"".join(
        b"%s=%s\n" % record for record in records
    )

    records.sort(key=lambda record: record if sorts_values else record[0])
    for spec in reversed(rules.order_specs):
        records.sort(
            key=lambda record: rank_of(record[0], spec, separator), reverse=spec.is_reversed
        )
    records.sort(key=lambda record: reducer_of(record[0], rules, 7))
    line_codec, table = LineCodec(rules, True, 7), SortBuffer(1 << 24)
    assert line_codec.add(table, memoryview(block)) is None
    found = line_codec.blocks(
        Groups(SortedBuffer(table, None, decode=line_codec.key_of)), LineLayout(b"=")
    )
    assert b"".join(found) == b"".join(b"%s=%s\n" % record for record in records)


@pytest.mark.parametrize(
    ("options", "specs"),
    [
        ("", []),
        ("-nr", [KeyFieldSpec(1, 1, 0, 0, True, True)]),
        ("-rn", []),
        ("-k2", [KeyFieldSpec(2)]),
        (" -k 2.3,4.0 ", [KeyFieldSpec(2, 3, 4)]),
        (
            "-k1n,1 -k2,2 -r",
            [KeyFieldSpec(1, 1, 1, 0, True), KeyFieldSpec(2, 1, 2, 0, False, True)],
        ),
    ],
)
def test_key_specs_are_read_as_hadoop_reads_them(options, specs):
    assert list(parse_specs(options, "p")) == specs


@pytest.mark.parametrize("options", ["-k0", "-k1.0", "-k1,0", "-k", "-k1,", "-k1g", "-k1 " * 65])
def test_a_bad_key_spec_is_refused(options):
    with pytest.raises(ConfigError, match="p"):
        parse_specs(options, "p")


def test_any_options_are_refused_or_can_be_applied():
    chance, outcomes = random.Random(0), set()
    pieces = ["-k", "-k", "1", "2", "0", ".", ",", "n", "r", " ", "-", "9" * 9, "٣", "\0"]
    for _ in range(5000):
        try:
            specs = parse_specs("".join(chance.choices(pieces, k=chance.randrange(8))), "p")
        except ConfigError:
            outcomes.add("refused")
            continue
        table = SortBuffer(1 << 16)
        LineCodec(KeyRules(KeyEnd(), b".", specs, specs), True, 3).add(
            table, memoryview(b"1.2\n\n")
        )
        table.finish()
        outcomes.add((bool(specs), table.records))
    assert outcomes == {"refused", (True, 2), (False, 2)}
