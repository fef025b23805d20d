"""A scaling study's speed-up, as a picture."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hpcflow.results.table import Row
from hpcflow.worker.format import records


def save(measured: list[Row], path: Path) -> None:
    workers = [row["workers"] for row in measured]
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.add_subplot(title="speed-up", xlabel="workers")
    axes.plot(workers, [count / workers[0] for count in workers], "--", color="#a9b1bd", label="ideal")
    axes.plot(workers, [row["speedup"] for row in measured], "o-", color="#2563c9", label="measured")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="#e2e6ec")
    axes.spines[:].set_visible(False)
    axes.legend(frameon=False)
    with records.replacing(path) as file:
        figure.savefig(file, format="png", dpi=200)
