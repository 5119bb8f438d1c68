"""The accuracy benchmark's runs as a table and a plot."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from measuring import TITLES
from tabulate import tabulate

Run = dict[str, Any]


def over_seeds(runs: list[Run]) -> pd.DataFrame:
    frame = pd.DataFrame(runs)
    for key in ("width", "epochs"):
        frame[key] = [size.get(key, 0) for size in frame["size"]]
    # Sizes such as `refits=0` make a variant, which gets a name of its own.
    frame["method"] += [
        "".join(f", {k}={v}" for k, v in size.items() if k not in ("width", "epochs"))
        for size in frame["size"]
    ]
    groups = frame.groupby(["data", "method", "width", "epochs"], sort=False)
    return groups.agg(
        mean=("test", "mean"),
        spread=("test", "std"),
        seconds=("seconds", "median"),
        gigabytes=("gigabytes", "max"),
    ).reset_index()


def table(runs: list[Run]) -> str:
    summary = over_seeds(runs)
    names = list(summary["data"].unique())
    rows = []
    ordered = summary.sort_values(["width", "epochs"], kind="stable")
    for (width, method, epochs), group in ordered.groupby(
        ["width", "method", "epochs"], sort=False
    ):
        cells = {
            row.data: [
                f"{row.mean:.2f} ± {row.spread:.2f}",
                f"{row.seconds:.1f}",
                f"{row.gigabytes:.1f}",
            ]
            for row in group.itertuples()
        }
        label = f"{method}, {epochs} epochs" if epochs else method
        rows.append([f"{width:,}" if width else "", label])
        rows[-1] += [cell for name in names for cell in cells.get(name, [""] * 3)]
    headers = ["Width", "Slab", *(h for name in names for h in (TITLES[name], "s", "GB"))]
    return tabulate(rows, headers, "github", disable_numparse=True)


def plot(runs: list[Run]) -> Figure:
    summary = over_seeds(runs)
    methods = list(summary["method"].unique())
    figure = Figure(figsize=(4 * summary["data"].nunique(), 4.2), layout="constrained")
    panels = figure.subplots(1, summary["data"].nunique(), squeeze=False)[0]
    handles = {}
    for axes, (data, on_data) in zip(panels, summary.groupby("data", sort=False), strict=True):
        # A line joins the widths of a closed-form method, or the epochs of a trained one.
        trained_width = on_data["width"].where(on_data["epochs"] > 0, 0)
        for (method, width), line in on_data.groupby(["method", trained_width], sort=False):
            line = line.sort_values("seconds")
            handles[f"{method}, width {width:,}" if width else method] = axes.errorbar(
                line["seconds"],
                line["mean"],
                line["spread"],
                color=f"C{methods.index(method)}",
                fmt=("X--" if width > 1000 else "s-") if width else "o-",
                lw=2.2 if method == "sgai" else 1,
                ms=5,
            )
        axes.set(title=TITLES[data], xscale="log", xlabel="seconds to fit")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("test accuracy, %")
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=5, frameon=False)
    return figure
