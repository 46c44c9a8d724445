"""Finds the shuffles whose keys all reach the output unchanged, so that naming one leaks nothing.

It follows the plan from its end, and knows at each point the columns that survive from there. None
survives a function, a filter, a limit or an inner join, which may change or drop any key.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

from unskew.operators.joins import KEPT_SIDES, LEFT, JoinSpec
from unskew.operators.recipes import ShuffleSpec
from unskew.plan.program import Kept, Program, Step, Strand, Union

if TYPE_CHECKING:
    from unskew.operators.tables.aggregating import Aggregate
    from unskew.operators.tables.grouping import MapGroups
    from unskew.operators.tables.joins import JoinTables
    from unskew.operators.tables.rows import Select
    from unskew.operators.tables.steps import TableOperator

# By their names, or None for whole records.
Surviving = frozenset[str] | None
_NOTHING = frozenset[str]()


def steps_with_written_keys(program: Program) -> set[int]:
    """Their places among the program's origins."""
    found: set[int] = set()
    seen: set[tuple[int, Surviving]] = set()
    waiting: list[tuple[Sequence[Strand], Surviving]] = [(program.strands, None)]
    while waiting:
        strands, after = waiting.pop()
        for place, rows in strands:
            surviving = after
            for row in reversed(rows):
                surviving = _before_row(row, surviving)
            if surviving == _NOTHING or (place, surviving) in seen:
                continue
            seen.add((place, surviving))
            match program.origins[place]:
                case Union(inputs) | Kept(inputs):
                    waiting.append((inputs, surviving))
                case Step(sides, spec):
                    if _writes_keys(spec, surviving):
                        found.add(place)
                    for side, inputs in enumerate(sides):
                        waiting.append((inputs, _before_shuffle(spec, side, surviving)))
    return found


def _before_row(row: object, after: Surviving) -> Surviving:
    # By name, since the class would bring Arrow into a text job.
    if getattr(row, "name", None) != "select":
        return _NOTHING
    columns = cast("Select", row).columns
    return frozenset(old for old, new in columns if after is None or (new or old) in after)


def _writes_keys(spec: ShuffleSpec, after: Surviving) -> bool:
    if isinstance(spec, JoinSpec):  # whose hot keys are those of either side
        keys: Iterable[str] = cast("JoinTables", spec).on[LEFT] if spec.gives_tables else ()
        return spec.how == "outer" and _all_survive(keys, after)
    if not spec.gives_tables:
        return after is None and spec.name in ("reduce_by_key", "distinct")
    if spec.name == "map_groups":  # which adds the keys that its `schema` leaves out
        from unskew.formats.arrow.schemas import folded

        step = cast("MapGroups", spec)
        adds_keys = step.schema is not None and not folded(step.by) & folded(step.schema.names)
        return adds_keys and _all_survive(step.by, after)
    return spec.name in ("aggregate", "distinct", "sort") and _all_survive(_keys(spec), after)


def _before_shuffle(spec: ShuffleSpec, side: int, after: Surviving) -> Surviving:
    if isinstance(spec, JoinSpec):
        # A right column may come out under another name.
        is_kept = side in KEPT_SIDES[spec.how] and not spec.only_filters
        return after if is_kept and (side == LEFT or after is None) else _NOTHING
    if spec.name == "sort" or (spec.name == "distinct" and not _keys(spec)):
        return after
    if spec.name in ("aggregate", "distinct"):
        return _keys(spec) if after is None else _keys(spec) & after
    return _NOTHING


def _keys(spec: ShuffleSpec) -> frozenset[str]:
    """With none, a sort or a `distinct` takes whole records."""
    if spec.name == "aggregate":
        return frozenset(cast("Aggregate", spec).by)
    return frozenset(cast("TableOperator", spec).named_columns(0) if spec.gives_tables else ())


def _all_survive(keys: Iterable[str], after: Surviving) -> bool:
    return after is None or (bool(keys) and after.issuperset(keys))
