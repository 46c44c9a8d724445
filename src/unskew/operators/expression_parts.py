"""Takes an expression of `pyarrow.compute` apart, for which Arrow has no call.

Arrow pickles an expression as a batch of one row. Its columns hold the constants and the options,
and its schema's metadata lists the tokens in order. So `a > 1` is

    call: greater    field_ref: a    literal: 0    end: greater
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from unskew.errors import ConfigError

_TOKEN = re.compile(r"^(\w+): '(.*?)'(?=\n\w+: '|\Z)", re.MULTILINE | re.DOTALL)
# Whether each is true only if both its arguments are, and not if either is.
_CONNECTIVES = {"and_kleene": True, "or_kleene": False}
# The functions that have an answer for every value.
_TOTAL = {
    *_CONNECTIVES,
    *("invert", "xor", "and_not", "and_not_kleene", "if_else", "coalesce"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "is_in"),
    *("is_null", "is_valid", "is_nan", "is_finite", "is_inf", "true_unless_null"),
    *("starts_with", "ends_with", "match_substring", "match_substring_regex", "match_like"),
    *("utf8_length", "binary_length", "utf8_lower", "utf8_upper", "utf8_slice_codeunits"),
    *("list_value_length", "year", "quarter", "month", "day", "day_of_week", "hour", "minute"),
    *("add", "subtract", "multiply", "negate", "abs", "floor", "ceil"),  # `+` is `add_checked`
}

_Token = tuple[str, str]


class Term(NamedTuple):
    """A part of a condition that is not itself made with `&`, `|` or `~`, but for one `~`."""

    expression: pc.Expression
    columns: list[str]
    may_fail: bool
    has_nan: bool
    set_types: list[pa.DataType]  # of the values that `isin` looks for


class Connective(NamedTuple):
    """It joins the two results before it."""

    needs_both: bool


def columns_in(expression: pc.Expression) -> list[str]:
    return _columns(_tokens(expression)[0])


def require_row_wise(expression: pc.Expression) -> None:
    """Arrow accepts any function in an expression, and fails only once it has rows."""
    for kind, name in _tokens(expression)[0]:
        if kind == "call" and name != "cast" and pc.get_function(name).kind != "scalar":
            raise ConfigError(
                f"an expression works on each row alone, so it cannot use pc.{name}; use "
                "`aggregate` or `window` for a result over several rows, or else `map_batches`"
            )


def may_fail(expression: pc.Expression) -> bool:
    """Whether some row may make it raise, as a division or a cast may."""
    return _may_fail(_tokens(expression)[0])


def postfix(condition: pc.Expression) -> Iterator[Term | Connective]:
    """With each `~` moved down to the terms. It is true for exactly the same rows."""
    tokens, stored = _tokens(condition)
    constants, is_negated, start, depth = stored.get_batch(0), False, 0, 0
    for at, (kind, name) in enumerate(tokens):
        if not depth and kind in ("call", "end") and (name == "invert" or name in _CONNECTIVES):
            if name == "invert":
                is_negated = not is_negated
            elif kind == "end":
                yield Connective(_CONNECTIVES[name] != is_negated)
            start = at + 1
            continue
        depth += (kind == "call") - (kind == "end")
        is_whole = tokens[start][0] != "nested_field_ref" or at == start + int(tokens[start][1])
        if not depth and is_whole:
            yield _term(tokens[start : at + 1], constants, is_negated)
            start = at + 1


def _tokens(expression: pc.Expression) -> tuple[list[_Token], pa.RecordBatchFileReader]:
    try:
        _, [pickled] = expression.__reduce__()
    except pa.ArrowNotImplementedError:
        raise ConfigError(f"{expression} has a column's number; give its name") from None
    stored = pa.ipc.open_file(pickled)
    # `schema.metadata` is a dict, which would keep only one token of each kind.
    text = stored.schema.to_string(truncate_metadata=False, element_size_limit=2**31 - 1)
    return _TOKEN.findall(text.partition("-- schema metadata --")[2]), stored


def _columns(tokens: Sequence[_Token]) -> list[str]:
    names, inner = [], 0
    for at, (kind, value) in enumerate(tokens):
        if kind == "nested_field_ref":
            names.append(tokens[at + 1][1])
            inner = int(value)
        elif kind == "field_ref" and inner:
            inner -= 1
        elif kind == "field_ref":
            names.append(value)
    return list(dict.fromkeys(names))


def _may_fail(tokens: Sequence[_Token]) -> bool:
    return any(kind == "call" and name not in _TOTAL for kind, name in tokens)


def _term(tokens: Sequence[_Token], constants: pa.RecordBatch, is_negated: bool) -> Term:
    used = [pa.nulls(1)]  # a batch with no column would have no row
    renumbered = []
    for kind, value in tokens:
        if kind in ("literal", "options"):
            used.append(constants.column(int(value)))
            value = str(len(used) - 1)
        renumbered.append((kind, value))
    schema = pa.schema([("", array.type) for array in used], pa.KeyValueMetadata(renumbered))
    with pa.ipc.new_file(pickled := pa.BufferOutputStream(), schema) as writer:
        writer.write_batch(pa.RecordBatch.from_arrays(used, schema=schema))
    unpickle, _ = pc.field("").__reduce__()
    expression = unpickle(pickled.getvalue())
    has_nan = any(pa.types.is_floating(a.type) and pc.is_nan(a).true_count for a in used)
    options = (used[int(value)].type for kind, value in renumbered if kind == "options")
    set_types = [f.type.value_type for fields in options for f in fields if f.name == "value_set"]
    expression = ~expression if is_negated else expression
    return Term(expression, _columns(tokens), _may_fail(tokens), has_nan, set_types)
