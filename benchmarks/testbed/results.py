"""Results, kept in a file of JSON lines so that a long experiment can stop and go on."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.testbed.cases import Case
from benchmarks.testbed.measuring import Result, Timing

_VERSION = 1


class Results:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._by_case: dict[str, dict[int, Result]] = defaultdict(dict)
        for row in map(json.loads, path.read_text().splitlines() if path.exists() else []):
            if row["version"] == _VERSION:
                timing, *bounds = row["result"]
                self._by_case[row["case"]][row["seed"]] = Result(Timing(*timing), *bounds)

    def has(self, case: Case, seed: int) -> bool:
        return seed in self._by_case[str(case)]

    def add(self, case: Case, seed: int, result: Result) -> None:
        self._by_case[str(case)][seed] = result
        row = {"version": _VERSION, "case": str(case), "seed": seed, "result": result}
        with self._path.open("a") as file:
            print(json.dumps(row), file=file)

    def median(self, case: Case, quantity: Callable[[Result], float]) -> float:
        return median(map(quantity, self._by_case[str(case)].values()))

    def typical(self, case: Case, field: str) -> float:
        return self.median(case, lambda result: getattr(result.timing, field))

    def ratio(self, case: Case, other: Case, phase: str) -> float:
        """The median over seeds, each of whose two runs had the same input."""
        others = self._by_case[str(other)]
        return median(
            getattr(result.timing, phase) / getattr(others[seed].timing, phase)
            for seed, result in self._by_case[str(case)].items()
            if seed in others
        )
