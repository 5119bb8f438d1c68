"""The figures of one job's diagnostics."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sgai.experiments.class_figures import confusion_figure, shortened
from sgai.experiments.diagnostics_file import Diagnostics, confusion_of

MAX_DRAWN_COLUMNS = 20
Z_95 = 1.959964  # the normal distribution's 97.5% point


def confusion_plot(diagnostics: Diagnostics) -> Figure:
    return confusion_figure(diagnostics["class_names"], confusion_of(diagnostics))


def reliability_plot(diagnostics: Diagnostics) -> Figure:
    classes, bins = diagnostics["class_names"], diagnostics["reliability"]
    rows, events, stated = (
        np.array([part[field] for part in bins]) for field in ("rows", "events", "probability")
    )
    figure = Figure(figsize=(5.2, 4.8), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3.2, 1])
    top.plot(100 * stated, 100 * events / rows, "o-", ms=4, lw=1.3, label="test rows")
    top.vlines(100 * stated, *(100 * wilson_interval(events, rows)), lw=1, alpha=0.6)
    top.plot([0, 100], [0, 100], color="grey", ls="--", lw=1, zorder=1, label="calibrated")
    top.legend(frameon=False, loc="upper left")
    top.grid(True, alpha=0.25)
    top.set(xlim=(-3, 103), ylim=(-3, 103))
    # At the bins' centres: the means of two neighbours may lie too close for their labels.
    centres = 10 * np.ceil(10 * stated).clip(1) - 5
    bottom.bar_label(bottom.bar(centres, rows, width=9), [f"{n:,}" for n in rows], size=7)
    bottom.set(ylabel="rows", yticks=[], ylim=(0, 1.25 * rows.max()))
    if len(classes) == 2:
        name = shortened(classes[1])
        top.set_ylabel(f"rows that are “{name}”, %")
        bottom.set_xlabel(f"probability of “{name}”, %")
    else:
        top.set_ylabel("accuracy, %")
        bottom.set_xlabel("probability of the predicted class, %")
    return figure


def wilson_interval(events: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(2, bins): the ends of the 95% interval for each share."""
    margin = Z_95 * np.sqrt(events * (rows - events) / rows + Z_95**2 / 4)
    return (events + Z_95**2 / 2 + np.stack([-margin, margin])) / (rows + Z_95**2)


def importance_plot(diagnostics: Diagnostics) -> Figure | None:
    if diagnostics["importance"] is None:
        return None
    columns = diagnostics["importance"]["columns"][:MAX_DRAWN_COLUMNS]
    figure = Figure(figsize=(8.5, 0.9 + 0.22 * len(columns)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, field, unit, label in (
        (left, "loss_rises", 1, "rise in log loss"),
        (right, "accuracy_falls", 100, "fall in accuracy, points"),
    ):
        values = [unit * np.array(column[field]) for column in columns]
        means, deviations = zip(*((v.mean(), v.std(ddof=1)) for v in values), strict=True)
        axes.barh(range(len(columns)), means, xerr=deviations, height=0.7, error_kw={"lw": 1})
        axes.axvline(0, color="grey", lw=0.8)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.grid(True, axis="x", alpha=0.25)
        axes.set(xlabel=label, axisbelow=True, ylim=(len(columns) - 0.4, -0.6))
    left.set_yticks(range(len(columns)), [shortened(column["name"], 30) for column in columns])
    return figure
