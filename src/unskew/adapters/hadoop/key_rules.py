"""Says which part of a line is its key, and which fields of the key partition and sort it."""

import re
from typing import NamedTuple

from unskew.adapters.hadoop.properties import Properties, java_class, warn
from unskew.errors import ConfigError

_MOST_SPECS = 64
_END = r"([0-9]{1,9})(?:\.([0-9]{1,9}))?([nr]*)"
_SPEC = re.compile(rf"-k{_END}(?:,{_END})?")
_PARTITION_OPTIONS = "mapreduce.partition.keypartitioner.options"
_ORDER_OPTIONS = "mapreduce.partition.keycomparator.options"
COMPARATOR = "mapreduce.job.output.key.comparator.class"


class KeyEnd(NamedTuple):
    """The key ends at the separator that follows the first `key_fields` fields."""

    separator: bytes = b"\t"
    key_fields: int = 1


# No line holds a line feed, so this makes the whole line the key.
WHOLE_LINE = KeyEnd(b"\n")


class LineLayout(NamedTuple):
    """How a key and its value are written as one line."""

    separator: bytes | None = b"\t"  # None leaves the value out
    adds_separator: bool = True  # even to a line that had none


class KeyFieldSpec(NamedTuple):
    """One `-k` option of KeyFieldBasedPartitioner or KeyFieldBasedComparator.

    Fields and bytes count from 1. A `last_field` of 0 means the end of the key, and a `last_byte`
    of 0 means the end of the field.
    """

    first_field: int = 1
    first_byte: int = 1
    last_field: int = 0
    last_byte: int = 0
    is_numeric: bool = False
    is_reversed: bool = False


class KeyRules(NamedTuple):
    key_end: KeyEnd = KeyEnd()
    field_separator: bytes = b"\t"
    partition_specs: tuple[KeyFieldSpec, ...] | None = None  # None is the default partitioner
    order_specs: tuple[KeyFieldSpec, ...] = ()
    sorts_values: bool = False


def key_rules(properties: Properties, key_end: KeyEnd, partitioner: str | None) -> KeyRules:
    partition_specs, order_specs = None, tuple[KeyFieldSpec, ...]()
    kinds = ("HashPartitioner", "KeyFieldBasedPartitioner")
    if partitioner and java_class(partitioner, "partitioner", kinds) != "HashPartitioner":
        partition_specs = parse_specs(properties.get(_PARTITION_OPTIONS, ""), _PARTITION_OPTIONS)
        if fields := properties.number("num.key.fields.for.partition", 0):
            partition_specs = (KeyFieldSpec(last_field=fields),)
    elif _PARTITION_OPTIONS in properties or "num.key.fields.for.partition" in properties:
        warn("the partitioner's options have no effect without KeyFieldBasedPartitioner")
    if comparator := properties.get(COMPARATOR):
        java_class(comparator, "comparator", ("KeyFieldBasedComparator",))
        order_specs = parse_specs(properties.get(_ORDER_OPTIONS, ""), _ORDER_OPTIONS)
    elif _ORDER_OPTIONS in properties:
        warn("the comparator's options have no effect without KeyFieldBasedComparator")
    separator = properties.separator("mapreduce.map.output.key.field.separator")
    return KeyRules(key_end, separator, partition_specs, order_specs)


def parse_specs(options: str, name: str) -> tuple[KeyFieldSpec, ...]:
    """Parses options in the form that sort(1) takes, such as `-k1,1 -k2.3,2nr`."""
    specs, letters = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if word in ("-n", "-r", "-nr"):
            letters += word
        elif word.startswith("-k"):
            specs.append(_spec(word, name))
        else:
            warn(f"{word!r} in {name} is ignored, as in Hadoop, which knows -k, -n, -r and -nr")
    if len(specs) > _MOST_SPECS:
        raise ConfigError(f"{name} has {len(specs):,} -k options, past the limit of {_MOST_SPECS}")
    shared = {"is_numeric": "n" in letters, "is_reversed": "r" in letters}
    return tuple(
        spec if spec.is_numeric or spec.is_reversed else spec._replace(**shared)
        for spec in specs or ([KeyFieldSpec()] if letters else [])
    )


def _spec(word: str, name: str) -> KeyFieldSpec:
    match = _SPEC.fullmatch(word)
    if not match or any(number and not int(number) for number in match.group(1, 2, 4)):
        raise ConfigError(
            f"{word[:80]!r} in {name} is not a key spec; write -kFIELD[.BYTE][nr][,FIELD[.BYTE]"
            "[nr]], counting from 1"
        )
    letters = match[3] + (match[6] or "")
    first_field, first_byte = (int(number or 1) for number in match.group(1, 2))
    last_field, last_byte = (int(number or 0) for number in match.group(4, 5))
    return KeyFieldSpec(
        first_field, first_byte, last_field, last_byte, "n" in letters, "r" in letters
    )
