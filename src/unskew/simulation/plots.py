"""The policies side by side, for each size group."""

from matplotlib.figure import Figure

from unskew.simulation.comparison import PolicyTrial


def draw(trials: dict[str, PolicyTrial], path: str) -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    completion, wait, slowdown = figure.subplots(1, 3)
    for policy, trial in trials.items():
        summaries = list(map(trial.of_group, trial.groups))
        groups = [group + 1 for group in trial.groups]
        for axes, values in (
            (completion, [summary.completion_s for summary in summaries]),
            (wait, [summary.reduce_wait_s for summary in summaries]),
            (slowdown, [summary.most_slowdown for summary in summaries]),
        ):
            axes.plot(groups, values, marker="o", label=policy)
            axes.set_xticks(groups)
    completion.set(title="Mean completion, s", yscale="log")
    slowdown.set(title="Maximum slowdown", yscale="log")
    wait.set(title="Mean reduce wait, s")
    wait.set_yscale("symlog", linthresh=0.1)  # a wait may be zero
    wait.set_ylim(bottom=0)
    for axes in figure.axes:
        axes.set_xlabel("Size group")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    completion.legend()
    figure.savefig(path, dpi=90)
