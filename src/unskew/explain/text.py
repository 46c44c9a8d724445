"""Lays out the findings as text for a terminal."""

import textwrap
from collections.abc import Iterator

from unskew.explain.inputs import FORMAT_NAMES
from unskew.explain.verdicts import FindingsJson, percent, shown_key, size_text
from unskew.reporting.terminal import printable
from unskew.reporting.wording import counted

_WIDTH = 88


def findings_text(found: FindingsJson) -> str:
    parts = [_heading(found), _wrapped(found["summary"])]
    if found["records"]:
        parts += [_keys(found), _balance(found), _listed("What would help", found["advice"])]
    if found["notes"]:
        parts.append(_listed("Notes", found["notes"]))
    return "\n\n".join("\n".join(map(printable, part)) for part in parts)


def _heading(found: FindingsJson) -> Iterator[str]:
    match found["key"]:
        case {"columns": columns}:
            key = ", ".join(map(repr, columns)) or "no column"
        case {"field": field}:
            key = f"field {field}"
        case _:
            key = "word"
    files = f"{counted(found['files'], 'file')} of {FORMAT_NAMES[found['format']]}"
    yield f"{files}, {size_text(found['bytes'])}, by {key}"
    keys = counted(found["keys_seen"], "key")
    if found["exact"]:
        yield f"Read whole: {counted(found['records'], 'record')} with {keys}. Counts are exact."
    else:
        yield (
            f"Sampled {found['sampled_records']:,} of about {_rough(found['records']):,} records, "
            f"in {counted(found['sampled_blocks'], 'block')}, and saw {keys}."
        )


def _keys(found: FindingsJson) -> Iterator[str]:
    rows = [(shown_key(hot), hot) for hot in found["hot_keys"]]
    if "columns" in found["key"]:
        rows.append(("(all with a null)", found["nulls"]))
    # The key comes last, so that double-width letters cannot misalign the columns.
    yield f"{'share':>9}{'error':>11}{'records':>17}  hottest keys"
    if not found["hot_keys"]:
        yield f"{'':37}  (none was in more than one block)"
    for name, figures in rows:
        error = "0" if found["exact"] else f"+-{percent(figures['error'])}"
        records = figures["records"] if found["exact"] else _rough(figures["records"])
        yield f"{percent(figures['share']):>9}{error:>11}{records:>17,}  {name}"


def _balance(found: FindingsJson) -> Iterator[str]:
    yield f"The busiest of {counted(found['workers'], 'worker')}, as a multiple of the average"
    yield f"  {'partitioner':<12}{'keys whole':>12}{'keys divided':>17}"
    for name, busiest in found["balance"].items():
        remark = "" if busiest["splits_keys"] else "  (never divides)"
        yield f"  {name:<12}{busiest['whole']:>12.2f}{busiest['split']:>17.2f}{remark}"
    yield f"  {'bound':<12}{found['bound']:>12.2f}{'':17}  (set by the hottest key)"


def _listed(title: str, items: list[str]) -> Iterator[str]:
    yield title
    for item in items:
        yield from _wrapped(item, "  - ")


def _wrapped(text: str, mark: str = "") -> Iterator[str]:
    indent = " " * len(mark)
    yield from textwrap.wrap(
        text, _WIDTH, initial_indent=mark, subsequent_indent=indent, break_on_hyphens=False
    )


def _rough(number: int) -> int:
    """Rounds to three significant figures, since a sample supports no more."""
    return round(number, min(0, 3 - len(str(number))))
