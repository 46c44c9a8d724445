"""The paper's three kinds of figure: by skew, by size, and by phase."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.testbed.cases import (
    PAPERS_JOBS,
    PAPERS_MACHINES,
    PARTITIONERS,
    SIZES,
    SKEWS,
    Case,
    zipf,
)
from benchmarks.testbed.results import Results

_COLOURS = dict(zip(PARTITIONERS, ("#999999", "#e69f00", "#0072b2", "#d55e00"), strict=True))
_TIMES = {"reduce_s": "reduce phase", "job_s": "whole job"}
_PHASES = {"sample_s": "#cc79a7", "map_s": "#56b4e9", "reduce_s": "#009e73"}


def draw(results: Results, folder: Path) -> None:
    for name, plot in {"skew": _by_skew, "size": _by_size, "phases": _by_phase}.items():
        figure = plot(results)
        handles, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(folder / f"{name}.png", dpi=90)


def _grid(rows: int) -> tuple[Figure, Sequence[Sequence[Axes]]]:
    figure = Figure((10, 2.2 * rows + 0.5), layout="constrained")
    grid = figure.subplots(rows, len(PAPERS_JOBS), squeeze=False)
    for axes, job in zip(grid[0], PAPERS_JOBS, strict=True):
        axes.set_title(job.name)
    return figure, grid


def _line(axes: Axes, xs: Sequence[float], ys: Sequence[float], partitioner: str) -> None:
    axes.plot(xs, ys, "o-", color=_COLOURS[partitioner], label=partitioner, markersize=4)
    axes.set_xticks(xs)
    axes.set_ylim(0, 1.08 * axes.dataLim.ymax)


def _by_skew(results: Results) -> Figure:
    figure, grid = _grid(4)
    for row, (time, machines) in zip(grid, product(_TIMES, PAPERS_MACHINES), strict=True):
        row[0].set_ylabel(f"{_TIMES[time]}, s\n{machines} workers")
        for (axes, job), each in product(zip(row, PAPERS_JOBS, strict=True), PARTITIONERS):
            ys = [results.typical(Case(job, zipf(job, s), machines, each), time) for s in SKEWS]
            _line(axes, SKEWS, ys, each)
    figure.supxlabel("skew")
    return figure


def _by_size(results: Results) -> Figure:
    figure, grid = _grid(2)
    for row, skew in zip(grid, (SKEWS[0], SKEWS[-1]), strict=True):
        row[0].set_ylabel(f"reduce phase, s\nskew {skew}")
        for (axes, job), each in product(zip(row, PAPERS_JOBS, strict=True), PARTITIONERS):
            inputs = [zipf(job, skew, size) for size in SIZES]
            ys = [results.typical(Case(job, one, "equal", each), "reduce_s") for one in inputs]
            _line(axes, [one.size_bytes >> 20 for one in inputs], ys, each)
    figure.supxlabel("input, MB")
    return figure


def _by_phase(results: Results) -> Figure:
    figure, (row,) = _grid(1)
    for axes, job in zip(row, PAPERS_JOBS, strict=True):
        compared = [Case(job, zipf(job, SKEWS[-1]), "equal", each) for each in PARTITIONERS]
        starts = [0.0] * len(compared)
        for phase, colour in _PHASES.items():
            times = [results.typical(case, phase) for case in compared]
            axes.barh(PARTITIONERS, times, left=starts, color=colour, label=phase[:-2])
            starts = [start + time for start, time in zip(starts, times, strict=True)]
        axes.invert_yaxis()
    figure.supxlabel(f"seconds, at skew {SKEWS[-1]} on equal workers")
    return figure
