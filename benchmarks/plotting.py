"""The picture of a benchmark's results."""

from pathlib import Path


def plot_accuracy_against_time(points: dict[str, dict[str, tuple[float, float]]], path: Path) -> None:
    """`points` has the seconds and the accuracy, by data set and system."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), dpi=90, layout="constrained")
    for axes, (title, systems) in zip(figure.subplots(1, len(points)), points.items(), strict=True):
        for (name, (seconds, accuracy)), marker in zip(systems.items(), "*osD^", strict=False):
            axes.scatter(seconds, 100 * accuracy, 160 if marker == "*" else 45, marker=marker, label=name)
        axes.set(title=title, xscale="log", xlim=(0.7, 200), xlabel="Seconds, the whole command")
        axes.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
        axes.margins(y=0.12)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Test accuracy, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)
