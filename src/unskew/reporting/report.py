"""A finished job's report, for programs and for people."""

from __future__ import annotations

import copy
import json
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from unskew.lazy import LazyModule
from unskew.reporting.redaction import redact

if TYPE_CHECKING:
    from unskew.reporting import page, text
    from unskew.reporting.fields import JobFields, StepFields
else:
    # Most reports are only stored, and the page needs Jinja.
    page = LazyModule("unskew.reporting.page")
    text = LazyModule("unskew.reporting.text")

VERSION = 1


class Report:
    """What a job did, and what held it up. It prints as text, and is a page in a notebook.

    >>> report = unskew.from_items(range(3)).write_text("out", name="three").report
    >>> print(report)
    three...
    """

    def __init__(
        self,
        name: str | None,
        seconds: float,
        records: int,
        incidents: Mapping[str, int],
        counters: Mapping[str, float],
        steps: list[StepFields],
        history: Mapping[str, object],
        reads: Sequence[Mapping[str, object]] = (),
    ) -> None:
        fields = {
            "version": VERSION,
            "name": name,
            "seconds": seconds,
            "records": records,
            **incidents,
            "counters": dict(sorted(counters.items())),
            **({"reads": reads} if reads else {}),
            "steps": steps,
            **history,
        }
        self._fields = cast("JobFields", fields)

    def to_dict(self) -> dict[str, Any]:
        """The fields of `_report.json`, with every hot key named.

        >>> report = unskew.from_items(range(3)).write_text("out", name="three").report
        >>> report.to_dict()["records"]
        3
        """
        return dict(copy.deepcopy(self._fields))

    def to_json(self) -> str:
        """`to_dict` as JSON text.

        >>> import json
        >>> report = unskew.from_items(range(3)).write_text("out", name="three").report
        >>> json.loads(report.to_json())["name"]
        'three'
        """
        return json.dumps(self._fields, indent=2) + "\n"

    def to_html(self) -> str:
        """The page that `unskew report -o` writes, but with every hot key named.

        >>> import pathlib
        >>> report = unskew.from_items(range(3)).write_text("out", name="three").report
        >>> size = pathlib.Path("page.html").write_text(report.to_html(), encoding="utf-8")
        """
        return page.page_of(self._fields)

    def to_stored_json(self, named_steps: Container[int]) -> str:
        """Without what came from the records, but for the keys of these steps, counted from 1."""
        fields = copy.deepcopy(self._fields)
        redact(fields, named_steps)
        return json.dumps(fields, indent=2) + "\n"

    def __str__(self) -> str:
        return text.text_of(self._fields)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return page.framed_page_of(self._fields)
