"""The tables benchmark's runs as two tables and a plot."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from table_models import OURS
from tabulate import tabulate

Runs = list[dict[str, Any]]

COLUMNS = {
    "accuracy": ("Accuracy", ".2f"),
    "balanced": ("Balanced accuracy", ".2f"),
    "log_loss": ("Log loss", ".3f"),
    "rank": ("Mean rank", ".1f"),
    "fit": ("Fit, s", ".2f"),
    "predict": ("Predict, s", ".3f"),
}


def over_seeds(runs: Runs) -> pd.DataFrame:
    return pd.DataFrame(runs).groupby(["table", "method"], as_index=False).mean()


def means(runs: Runs) -> pd.DataFrame:
    """Over the real tables. Ranks are by accuracy."""
    frame = over_seeds([run for run in runs if "+" not in run["table"]])
    frame["rank"] = frame.groupby("table")["accuracy"].rank(ascending=False)
    return frame.groupby("method")[list(COLUMNS)].mean().sort_values("accuracy", ascending=False)


def summary(runs: Runs) -> str:
    headers, formats = zip(*COLUMNS.values(), strict=True)
    return tabulate(means(runs), ["Slab", *headers], "github", floatfmt=["", *formats])


def by_table(runs: Runs) -> str:
    accuracy = over_seeds(runs).pivot(index="table", columns="method", values="accuracy")
    accuracy = accuracy[means(runs).index].round(1)
    rows = [
        [name, *(f"**{v}**" if v == row.max() else "" if pd.isna(v) else str(v) for v in row)]
        for name, row in accuracy.iterrows()
    ]
    return tabulate(rows, ["Table", *accuracy.columns], "github", disable_numparse=True)


def plot(runs: Runs) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    measures = {"accuracy": "Mean test accuracy, %", "log_loss": "Mean test log loss"}
    for panel, (measure, title) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        for i, (method, row) in enumerate(means(runs).iterrows()):
            style = {"marker": "*", "s": 220} if method == OURS else {"marker": "osD^vPX<"[i % 8]}
            panel.scatter(row["fit"], row[measure], label=method, **style)
        panel.set(xscale="log", xlabel="Mean seconds to fit", ylabel=title)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.3)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
