"""Pictures of a regression's test rows, for TensorBoard and the report. They need no torch."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Values = Sequence[float] | np.ndarray


def scatter(axes: Axes, x: Values, y: Values, label: str = "") -> None:
    alpha = float(np.clip(200 / max(len(x), 1), 0.25, 0.8))
    axes.scatter(x, y, s=9, alpha=alpha, linewidths=0, rasterized=True, label=label)
    axes.grid(True, alpha=0.25)
    axes.ticklabel_format(scilimits=(-3, 5))


def predicted_plot(true: Values, predicted: Values) -> Figure:
    figure = Figure(figsize=(5, 4.6), layout="constrained")
    axes = figure.subplots()
    scatter(axes, true, predicted)
    low, high = (
        min(axes.get_xlim()[0], axes.get_ylim()[0]),
        max(axes.get_xlim()[1], axes.get_ylim()[1]),
    )
    axes.plot([low, high], [low, high], color="grey", ls="--", lw=1)
    axes.set(xlabel="true", ylabel="predicted", xlim=(low, high), ylim=(low, high))
    return figure


def residual_plot(true: Values, predicted: Values, lower: Values, upper: Values) -> Figure:
    true, predicted = np.asarray(true), np.asarray(predicted)
    residuals, is_inside = true - predicted, (lower <= true) & (true <= upper)
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[4, 1])
    scatter(left, predicted[is_inside], residuals[is_inside], label="inside its interval")
    scatter(left, predicted[~is_inside], residuals[~is_inside], label="outside")
    left.set(xlabel="predicted", ylabel="true − predicted")
    figure.legend(loc="outside upper left", ncols=2, frameon=False, markerscale=2)
    right.hist(residuals, 40, range=left.get_ylim(), orientation="horizontal")
    right.set(xlabel="rows")
    for axes in (left, right):
        axes.axhline(0, color="grey", ls="--", lw=1)
    return figure
