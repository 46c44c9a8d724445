"""What many small runs cost a sort, whether small splits or little memory gave them."""

import sys
from collections import defaultdict
from statistics import median
from typing import Any

import unskew
from benchmarks.cluster.bed import NODES, Bed
from benchmarks.inputs import MB, Input
from benchmarks.outputs import same_lines
from benchmarks.processes import CORES
from benchmarks.tables import Target, print_table
from benchmarks.testbed.jobs import SORT

_RUNS = _FEW, _MANY = 200, 4000
# A worker's memory for each byte of input that fills its sort buffer.
_MEMORY_PER_BYTE = 4.1


def run(bed: Bed) -> list[Target]:
    records = Input("records", 256 * MB, keys=1_000_000, skew=0.1).times(bed.scale)
    source = records.prepare(bed.data)
    size, answer = source.stat().st_size, same_lines(source)
    reports: dict[tuple[str, str, int], list[dict[str, Any]]] = defaultdict(list)
    for _ in range(bed.repeats):
        for where, workers in ("Ray", NODES), ("embedded", CORES):
            for cause, runs in ((c, runs) for c in ("splits", "memory") for runs in _RUNS):
                memory = int(workers * _MEMORY_PER_BYTE * size / runs)
                settings = {"memory": memory} if cause == "memory" else {}
                options = {"split_size": size // runs} if cause == "splits" else {}
                with bed.engine(**settings) if where == "Ray" else unskew.Engine(**settings):
                    unskew.from_items(range(100)).sort().collect()  # so that the workers are up
                    job = SORT.build(unskew.read_text(source), "auto")
                    report = job.write_text(bed.new_output(), **options).report.to_dict()
                bed.check(f"the sort of {runs} runs", same_lines, answer)
                reports[where, cause, runs].append(report | report["steps"][0])
                print(f"{where}, {cause}, {runs}: {report['seconds']:.2f} s", file=sys.stderr)

    def middle(case: tuple[str, str, int], field: str) -> float:
        return median(report[field] for report in reports[case])

    rows = [
        [
            *case[:2],
            f"{middle(case, 'runs'):,.0f}",
            *(f"{middle(case, field):.2f}" for field in ("map_s", "reduce_s", "seconds")),
        ]
        for case in reports
    ]
    header = ["", "because of", "runs", "map and merge", "reduce", "job"]
    print_table(f"many runs: seconds to sort {records}", header, rows, text_columns=2)
    return [
        Target(
            f"{_MANY:,} runs, from {cause}",
            f"reduce phase over that of {_FEW}",
            middle(("Ray", cause, _MANY), "reduce_s") / middle(("Ray", cause, _FEW), "reduce_s"),
            at_most=1.5,
        )
        for cause in ("splits", "memory")
    ]
