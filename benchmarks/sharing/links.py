"""What counting bandwidth gains when one link is slow, in the simulator.

Each worker gets one span, which it fetches whole and then reduces. The columns differ only in who
is told the links' rates, which are exact from the start. No one can steal from a fetch, as real
workers do, so the gain is larger here than on the real engine.
"""

from statistics import mean

from benchmarks.tables import Target, print_table
from unskew.simulation.cluster import SimulatedCluster
from unskew.simulation.model import MB, JobProfile, Model

_SEEDS = range(5)
_INPUT_PER_NODE = 3072 * MB
_CASES = [(20, 1.0), (20, 0.1), (3, 1.0), (100, 1.0)]  # nodes, and shuffle over input


def _completion_s(model: Model, shuffled: float) -> float:
    size = _INPUT_PER_NODE * model.nodes
    job = JobProfile(0, size, int(size * shuffled), int(size * shuffled))
    return mean(
        SimulatedCluster([job], model, "fcs", seed).run().jobs[0].ended_s or 0 for seed in _SEEDS
    )


def run() -> list[Target]:
    rows, ratios = [], []
    for nodes, shuffled in _CASES:
        even = Model(nodes, as_hadoop=False, assigns_homes=True)
        blind = even._replace(link_slowness=(10,))
        told = blind._replace(schedules_by_links=True)
        models = even, blind, told, told._replace(assigns_by_links=True)
        times_s = [_completion_s(model, shuffled) for model in models]
        ratios.append(times_s[1] / times_s[-1])
        cells = (f"{time_s:.1f}" for time_s in times_s)
        rows.append([str(nodes), f"{shuffled:.0%}", *cells, f"{ratios[-1]:.2f}"])
    header = ["nodes", "shuffled", "no slow link", "ignored", "scheduler", "and planner", "ratio"]
    print_table("one link ten times slower, seconds", header, rows, text_columns=0)
    return [Target("slow link", "times faster than ignoring it", ratios[0], at_least=1.2)]
