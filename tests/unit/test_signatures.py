"""From Python 3.14 on, a hint needs no quotes to name what only a type checker imports."""

import sys

from unskew.api.functions import takes_iterator
from unskew.operators.tables.key_argument import takes_key


def function_with(parameters):
    header = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    exec(f"{header}def fn({parameters}): ...", namespace := {})
    return namespace["fn"]


def test_hints_that_name_what_was_never_imported_are_read_but_not_evaluated():
    assert takes_key(function_with("key: Key, group: pd.DataFrame"))
    assert takes_iterator(function_with("frames: Iterator[pd.DataFrame]"))
    assert not takes_iterator(function_with("frame: pd.DataFrame"))
