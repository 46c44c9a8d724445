"""Finds what a cast lost, where Arrow's safe cast does not look."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from unskew.columns.lazy_imports import pc

# How far a float may be from the decimal that it stands for, by the float's bits.
_FLOAT_ERRORS = {16: 1e-3, 32: 1e-6, 64: 1e-12}


def cast_loss(before: Any, after: Any) -> str | None:
    """Of an array or a chunked array and its cast. A narrower float may round, and nothing else."""
    old, new = before.type, after.type
    if old == new or isinstance(new, pa.BaseExtensionType):
        return None
    if types.is_nested(old):
        return _inner_loss(before, after)
    if (is_changed := _changed(before, after)) is None:
        return None
    if len(changed := before.filter(is_changed)):
        return f"{changed[0].as_py()} would become {after.filter(is_changed)[0].as_py()}"
    return None


def _inner_loss(before: Any, after: Any) -> str | None:
    old, new = before.type, after.type
    if types.is_struct(old) and types.is_struct(new):
        kept = {field.name: field.type for field in new}
        for name, kind in ((field.name, field.type) for field in old):
            if name not in kept and kind != pa.null():
                return f"its field {name!r} would be lost"
            if kept.get(name, kind) == kind:
                continue
            if found := cast_loss(pc.struct_field(before, [name]), pc.struct_field(after, [name])):
                return found
    elif types.is_map(old) and types.is_map(new):
        return cast_loss(_as_entries(before), _as_entries(after))
    elif old.num_fields == new.num_fields == 1 and not (types.is_map(old) or types.is_map(new)):
        return cast_loss(pc.list_flatten(before), pc.list_flatten(after))
    return None


def _as_entries(maps: Any) -> Any:
    fields = maps.type.key_field.with_name("key"), maps.type.item_field.with_name("value")
    return maps.cast(pa.list_(pa.struct(fields)))


def _changed(before: Any, after: Any) -> Any:
    """A mask, or None if Arrow has checked this kind of cast."""
    old, new = before.type, after.type
    if types.is_signed_integer(new) or not (types.is_primitive(old) or types.is_decimal(old)):
        return None
    if types.is_timestamp(old) and types.is_date(new):
        return pc.not_equal(before, pc.floor_temporal(before, unit="day"))
    if types.is_boolean(new):
        return pc.not_equal(before.cast(pa.float64(), safe=False), after.cast(pa.float64()))
    if not types.is_floating(old):
        return None
    if types.is_floating(new) and new.bit_width < old.bit_width:
        return pc.not_equal(pc.is_inf(before), pc.is_inf(after.cast(old)))
    if types.is_decimal(new):
        given, kept = before.cast(pa.float64()), after.cast(pa.float64())
        allowed = pc.multiply(pc.abs(given), _FLOAT_ERRORS[old.bit_width])
        return pc.greater(pc.abs(pc.subtract(given, kept)), allowed)
    return None
