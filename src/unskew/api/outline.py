"""A data set's steps as text. It opens no file and calls no user code, not even `repr`."""

import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

from unskew.errors import depth_errors
from unskew.operators.joins import JoinSpec
from unskew.operators.rows import RowOperation
from unskew.operators.shuffles import Distinct, Fold, ReduceGroups, Sort
from unskew.plan import logical
from unskew.plan.logical import Branch, Origin
from unskew.plan.options import JobOptions
from unskew.reporting.terminal import printable
from unskew.storage.locations import locate

_WIDTH = 88
_SHOWN_PATHS = 3
_NAMED = FunctionType, BuiltinFunctionType, MethodDescriptorType, type


class Outline(str):
    """Text that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def outline(branches: Sequence[Branch], options: JobOptions) -> Outline:
    steps = _Steps(options)
    with depth_errors():
        steps.of_branches(branches, reads_all=True)
    return Outline("\n".join(map(printable, steps.lines())))


class _Steps:
    """Each method adds steps, and returns the number of the one that gives its records."""

    def __init__(self, options: JobOptions) -> None:
        self._options = options
        self._steps: list[tuple[str, str]] = []
        self._numbers: dict[tuple[int, bool], int] = {}

    def lines(self) -> Iterable[str]:
        width = len(str(len(self._steps)))
        indent = " " * (width + 4)
        for number, (call, remark) in enumerate(self._steps, 1):
            yield f"{number:>{width}}. {call}"
            yield from textwrap.wrap(
                remark, _WIDTH, initial_indent=indent, subsequent_indent=indent
            )
        if not any(remark for _, remark in self._steps):
            yield "No step groups by key, so no key can hold this job up."

    def of_branches(self, branches: Sequence[Branch], reads_all: bool) -> int:
        ends = []
        for origin, rows in branches:
            if (id(origin), reads_all) not in self._numbers:
                self._numbers[id(origin), reads_all] = self._of_origin(origin, reads_all)
            last = self._numbers[id(origin), reads_all]
            for row in rows:
                last = self._add(_row_call(row), [last])
            ends.append(last)
        return ends[0] if len(ends) == 1 else self._add("union", ends)

    def _of_origin(self, origin: Origin, reads_all: bool) -> int:
        """`reads_all` is handed down as in `Walk`."""
        match origin:
            case logical.United(branches):
                return self.of_branches(branches, reads_all)
            case logical.Limited(branches, most, _):
                return self._add(f"limit({most})", [self.of_branches(branches, False)])
            case logical.Cached(branches, _):
                return self._add("cache()", [self.of_branches(branches, True)])
            case logical.Shuffled(sides, operation):
                inputs = [self.of_branches(side, reads_all or len(sides) == 1) for side in sides]
                remark = _hot_keys(operation, self._options, reads_all)
                return self._add(_shuffle_call(operation), inputs, remark)
        return self._add(_read_call(origin), [])

    def _add(self, call: str, inputs: Sequence[int], remark: str = "") -> int:
        if inputs and inputs != [len(self._steps)]:
            *others, last = map(str, inputs)
            call += f" of steps {', '.join(others)} and {last}" if others else f" of step {last}"
        self._steps.append((call, remark))
        return len(self._steps)


def _hot_keys(operation: Any, options: JobOptions, reads_all: bool) -> str:
    """The conditions are those of `partitioning.auto`."""
    is_join, partitioner = isinstance(operation, JoinSpec), options.partitioner
    shown = "a partition function" if callable(partitioner) else f"partitioner={partitioner!r}"
    if operation.is_sort and partitioner not in ("auto", "range"):
        return f"A sort cannot run under {shown}; use 'auto' or 'range'."
    if isinstance(operation, Fold) or operation.name in ("aggregate", "distinct"):
        return "A hot key is split: each map task reduces its own share of it first."
    remedies = []
    if not operation.is_divisible:
        function = "reduce" if isinstance(operation, ReduceGroups) else "fn"
        remedies.append(f"give a `merge` that joins the results of `{function}` on slices of a key")
    if partitioner != "auto":
        remedies.append(f"use partitioner='auto' in place of {shown}")
    if not (reads_all or operation.is_sort or is_join):
        remedies.append("put cache() before the limit that follows")
    if remedies:
        combines = isinstance(operation, ReduceGroups) and operation.combines
        relief = ", though `combine` shrinks it first" if combines else ""
        return f"A hot key cannot be split{relief}. To allow it, {', and '.join(remedies)}."
    how = "`merge` joins the results of its slices"
    if operation.is_sort:
        how = "equal keys keep their order across workers"
    elif is_join:
        how = "each slice meets all of its partners"
    return f"A hot key can be split{', by steals only' if options.resume else ''}: {how}."


def _read_call(origin: Origin) -> str:
    match origin:
        case logical.Text(patterns, _, _):
            return f"read_text({_paths(patterns)})"
        case logical.TableRead(patterns, opener):
            return f"{_name(opener).replace('open_', 'read_')}({_paths(patterns)})"
        case logical.OwnTable(table):
            return f"from_arrow({len(table):,} rows)"
        case logical.Items(items):
            return f"from_items({len(items):,} items)"
    raise AssertionError("only the adapters make other origins")


def _paths(patterns: Sequence[str]) -> str:
    # A URI may hold a password.
    shown = ", ".join(repr(locate(pattern)[1]) for pattern in patterns[:_SHOWN_PATHS])
    more = len(patterns) - _SHOWN_PATHS
    return f"{shown} and {more:,} more" if more > 0 else shown


def _row_call(row: Any) -> str:
    if isinstance(row, RowOperation):
        return _call(row.kind, _name(row.function))
    if row.name == "select":
        columns = (repr(old) if new is None else f"{new}={old!r}" for old, new in row.columns)
        return _call(row.name, *columns)
    return _call(row.name, *map(_name, row.functions))


def _shuffle_call(step: Any) -> str:
    match step:
        case Distinct():
            return _call(step.name)
        case Fold():
            return _call(step.name, _name(step.op))
        case ReduceGroups():
            named = {"combine": step.combiner, "merge": step.merger, "order_by": step.order_by}
            given = {name: _name(own) for name, own in named.items() if own is not None}
            return _call(step.name, _name(step.reducer), **given)
        case Sort():
            key = "" if step.key is None else _name(step.key)
            return _call(step.name, key, descending="True" if step.descending else "")
        case JoinSpec() if not step.gives_tables:
            return _call(step.name, how=repr(step.how))
    return _table_call(step)


def _table_call(step: Any) -> str:
    """Goes by name, since the classes would import Arrow for a plan of text."""
    match step.name:
        case "join":
            left, right = step.on
            on = _columns(left) if left == right else repr(dict(zip(left, right, strict=True)))
            return _call(step.name, on=on, how=repr(step.how))
        case "map_groups":
            fn, merge, *_ = *map(_name, step.functions), ""
            order = _orderings(step.order_by)
            return _call(step.name, _columns(step.by), fn, order_by=order, merge=merge)
        case "aggregate":
            named = (
                f"{name}={function if column is None else (column, function)!r}"
                for name, column, function in step.aggregations
            )
            return _call(step.name, _columns(step.by), *named)
        case "sort":
            reverses = "True" if step.reverses and not step.by else ""
            return _call(step.name, _orderings(step.by), descending=reverses)
    return _call(step.name, *map(repr, step.by))


def _call(name: str, /, *arguments: str, **named: str) -> str:
    given = [*filter(None, arguments), *(f"{key}={own}" for key, own in named.items() if own)]
    return f"{name}({', '.join(given)})"


def _columns(columns: Sequence[object]) -> str:
    return repr(columns[0] if len(columns) == 1 else list(columns))


def _orderings(orderings: Sequence[tuple[str, bool]]) -> str:
    spelled = [(name, "descending") if descends else name for name, descends in orderings]
    return _columns(spelled) if spelled else ""


def _name(function: Any) -> str:
    kind = type(function)
    if issubclass(kind, partial | MethodType):
        return _name(function.func if issubclass(kind, partial) else function.__func__)
    return str(function.__name__ if issubclass(kind, _NAMED) else kind.__name__)
