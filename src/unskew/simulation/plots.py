"""The policies side by side, for each size group."""

from matplotlib.figure import Figure

from unskew.simulation.comparison import PolicyTrial

_PANELS = {
    "completion_s": "Mean completion, s",
    "reduce_wait_s": "Mean reduce wait, s",
    "most_slowdown": "Maximum slowdown",
}


def draw(trials: dict[str, PolicyTrial], path: str) -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for axes, (field, title) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        for policy, trial in trials.items():
            values = [getattr(trial.of_group(group), field) for group in trial.groups]
            axes.plot([group + 1 for group in trial.groups], values, marker="o", label=policy)
            axes.set_xticks([group + 1 for group in trial.groups])
        axes.set(title=title, xlabel="Size group")
        if field == "reduce_wait_s":  # which may be zero
            axes.set_yscale("symlog", linthresh=0.1)
            axes.set_ylim(bottom=0)
        else:
            axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, dpi=90)
