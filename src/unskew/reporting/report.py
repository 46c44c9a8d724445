"""A finished job's report, for programs and for people."""

import copy
from collections.abc import Container, Mapping
from typing import Any

from unskew.reporting.redaction import redact

VERSION = 1


class Report:
    def __init__(
        self,
        name: str | None,
        seconds: float,
        records: int,
        incidents: Mapping[str, int],
        counters: Mapping[str, float],
        steps: list[dict[str, Any]],
        history: Mapping[str, Any],
    ) -> None:
        self._fields: dict[str, Any] = {
            "version": VERSION,
            "name": name,
            "seconds": seconds,
            "records": records,
            **incidents,
            "counters": dict(sorted(counters.items())),
            "steps": steps,
            **history,
        }

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._fields)

    def to_json(self) -> str:
        import json

        return json.dumps(self._fields, indent=2) + "\n"

    def to_stored_json(self, named_steps: Container[int]) -> str:
        """Without what came from the records, but for the keys of these steps, counted from 1."""
        import json

        fields = self.to_dict()
        redact(fields, named_steps)
        return json.dumps(fields, indent=2) + "\n"

    def __str__(self) -> str:
        from unskew.reporting.text import text_of

        return text_of(self._fields)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from unskew.reporting.page import framed_page_of

        return framed_page_of(self._fields)
