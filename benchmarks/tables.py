"""Results as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from statistics import median

from benchmarks.processes import Measurement


@dataclass(frozen=True)
class Target:
    job: str
    quantity: str
    measured: float | None
    at_least: float = -inf
    at_most: float = inf

    def row(self) -> list[str]:
        goal = f">= {self.at_least:g}" if self.at_most == inf else f"<= {self.at_most:g}"
        if self.measured is None:
            return [self.job, self.quantity, goal, "-", "not measured"]
        met = self.at_least <= self.measured <= self.at_most
        return [self.job, self.quantity, goal, f"{self.measured:.2f}", "met" if met else "MISSED"]


def median_s(measurements: Sequence[Measurement]) -> float:
    return median(measurement.seconds for measurement in measurements)


def time_cells(measurements: Sequence[Measurement]) -> list[str]:
    """The median and the range, which shows how far to trust it."""
    seconds = sorted(measurement.seconds for measurement in measurements)
    digits = 3 if seconds[0] < 1 else 2
    return [f"{median(seconds):.{digits}f}", f"{seconds[0]:.{digits}f} to {seconds[-1]:.{digits}f}"]


def print_table(
    title: str, header: list[str], rows: Sequence[list[str]], *, text_columns: int = 1
) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}")
    for row in [header, *rows]:
        cells = [
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print("  " + "  ".join(cells).rstrip(), flush=True)
