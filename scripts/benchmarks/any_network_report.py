"""The tables and the figure of any_network.py, from the records in its folder."""

import json
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from starts import OURS, OWN, STARTS
from tabulate import tabulate

from sgai._utils.drawing import STYLE, save_figure

TITLES = {"mlp": "MLP, Fashion-MNIST", "cnn": "CNN, CIFAR-10", "cnn_bn": "CNN with BatchNorm"}
COLOURS = {OURS: "C3", OWN: "black", "Sampled patches + ridge": "C0", "PCA + ridge": "C2"}
Results = dict[tuple[str, int], dict[str, Any]]  # by start and epochs


def write_report(folder: Path) -> None:
    records = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    with rc_context(STYLE):
        figure = Figure(figsize=(11, 3.9), layout="constrained")
        for axes, (task, title) in zip(figure.subplots(1, 3), TITLES.items(), strict=True):
            own = [record for record in records if record["task"] == task]
            results = {(r["tuned"], r["epochs"]): r for r in own if "tuned" in r}
            timing = next((record for record in own if "timing" in record), None)
            print(f"\n{title}\n\n{table(results, timing)}")
            if timing:
                print(f"An epoch: {timing['epoch']:.1f} s, and {timing['float32']:.1f} in float32")
                print(timing["machine"])
                draw(axes, results, timing)
            axes.set(title=title, xlabel="seconds, with the start", ylabel="test accuracy, %")
        handles, labels = figure.axes[0].get_legend_handles_labels()
        legend = dict(zip(labels, handles, strict=True))
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False)
        save_figure(figure, folder / "any_network.png")


def table(results: Results, timing: dict[str, Any] | None) -> str:
    def cell(result: dict[str, Any] | None) -> str:
        if result is None:
            return ""
        rate = f" at {result['rate']:g}" if result["epochs"] else ""
        return f"{fmean(result['test']):.1f} ± {stdev(result['test']):.1f}{rate}"

    lengths = sorted({epochs for _, epochs in results})
    rows = [
        [
            start,
            f"{timing['starts'][start]:.1f}" if timing else "",
            *(cell(results.get((start, epochs))) for epochs in lengths),
        ]
        for start in STARTS
        if any(start == name for name, _ in results)
    ]
    headers = ["Start", "Seconds", *(f"{epochs} epochs" for epochs in lengths)]
    return tabulate(rows, headers, "github", disable_numparse=True)


def draw(axes: Any, results: Results, timing: dict[str, Any]) -> None:
    """Each point is a whole run. A length that only we ran would flatter our line."""
    shared = {epochs for start, epochs in results if start != OURS}
    for start in STARTS:
        points = sorted(
            (timing["starts"][start] + epochs * timing["epoch"], fmean(result["test"]))
            for (name, epochs), result in results.items()
            if name == start and epochs in shared
        )
        if points:
            label, colour = (start, COLOURS[start]) if start in COLOURS else ("Others", "0.7")
            layer = 3 if start == OURS else 2 if start in COLOURS else 1
            x, y = zip(*points, strict=True)
            axes.plot(x, y, "o-", ms=4, lw=1.2, color=colour, label=label, zorder=layer)
    axes.grid(alpha=0.25)
