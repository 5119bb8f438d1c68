"""The pictures that a job shows in TensorBoard."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from sgai._utils.fonts import legible
from sgai.geometry.fit import Geometry
from sgai.options import Method

# Beyond these, a picture stops being readable.
MAX_NAMED_CLASSES = 20
MAX_NAME_LENGTH = 20
MAX_NAMED_FEATURES = 60
SHOWN_DIRECTIONS = 8


def spectra_figure(geometry: Geometry, method: Method) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    scale_axes, energy_axes = figure.subplots(1, 2, sharex=True)
    shown = 2 * max(spectrum.rank for spectrum in geometry.spectra)
    colours = colormaps["tab10" if len(geometry.classes) <= 10 else "tab20"]
    lines = {}
    for k, spectrum in zip(geometry.owners, geometry.spectra, strict=True):
        # Scales that are only rounding error would stretch the logarithmic axis.
        visible = int((spectrum.known_scales[:shown] > 1e-4 * spectrum.scales[0]).sum())
        for axes, values in (
            (scale_axes, spectrum.known_scales),
            (energy_axes, spectrum.cumulative_energy),
        ):
            colour = colours(k % colours.N)
            (line,) = axes.plot(range(1, visible + 1), values[:visible], color=colour, lw=1)
            axes.plot(spectrum.rank, values[spectrum.rank - 1], "o", color=colour, zorder=3)
        lines[k] = line
    if method.width or method.rank:
        rule = f"width {method.width}" if method.width else f"rank {method.rank}"
    else:
        rule = f"τ = {method.tau:g}"
        energy_axes.axhline(method.tau, color="black", ls="--", lw=1)
    scale_axes.set(yscale="log", xlabel="direction", ylabel="σ", title="Scales; dots mark the cut")
    energy_axes.set(xlabel="directions", ylabel="share of variance", title=f"Cut at {rule}")
    if len(lines) <= MAX_NAMED_CLASSES:
        labels = [
            f"{n} ({r})" for n, r in zip(names(geometry.classes), geometry.ranks, strict=True)
        ]
        figure.legend(lines.values(), labels, loc="outside right center", title="class (rank)")
    return figure


def directions_figure(
    geometry: Geometry, image_shape: Sequence[int], to_pixels: Callable[[Tensor], Tensor]
) -> Figure:
    """One row per class: the mean, then the leading directions, of its largest component."""
    classes = range(min(len(geometry.classes), MAX_NAMED_CLASSES))
    spectra = [max(geometry.components_of(k), key=lambda s: s.n_rows) for k in classes]
    _, height, width = image_shape
    # One mosaic with white seams: an Axes for each tile would take seconds to draw.
    mosaic = np.ones((len(spectra), height + 1, 1 + SHOWN_DIRECTIONS, width + 1, 3))
    for row, spectrum in enumerate(spectra):
        leading = spectrum.directions[:SHOWN_DIRECTIONS]
        shaded = 0.5 + 0.5 * leading / leading.abs().amax(1, keepdim=True)
        tiles = [to_pixels(spectrum.mean), *shaded]
        for column, tile in enumerate(tiles):
            mosaic[row, :height, column, :width] = (
                tile.reshape(*image_shape).permute(1, 2, 0).numpy()
            )
    figure = Figure(figsize=(7, 1 + 0.65 * len(spectra)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(
        mosaic.reshape(len(spectra) * (height + 1), -1, 3).clip(0, 1),
        extent=(-0.5, SHOWN_DIRECTIONS + 0.5, len(spectra) - 0.5, -0.5),
        interpolation="nearest",
    )
    axes.set_xticks(
        range(1 + SHOWN_DIRECTIONS), ["mean", *map(str, range(1, 1 + SHOWN_DIRECTIONS))]
    )
    axes.set_yticks(range(len(spectra)), names(geometry.classes)[: len(spectra)])
    axes.set(title="Class means and leading directions (mid-grey is 0)", frame_on=False)
    axes.tick_params(length=0)
    return figure


def loadings_figure(geometry: Geometry, feature_names: Sequence[str] | None) -> Figure:
    """For features that are not pixels: each class's mean and its leading direction."""
    classes = range(min(len(geometry.classes), MAX_NAMED_CLASSES))
    spectra = [max(geometry.components_of(k), key=lambda s: s.n_rows) for k in classes]
    means = np.stack([spectrum.mean.numpy() for spectrum in spectra])
    panels = {
        "Class means, minus their average": means - means.mean(0),
        "Leading directions": np.stack([spectrum.directions[0].numpy() for spectrum in spectra]),
    }
    figure = Figure(figsize=(10, 3.5 + 0.4 * len(spectra)), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(2, sharex=True), panels.items(), strict=True):
        limit = max(float(np.abs(values).max()), 1e-9)
        figure.colorbar(axes.imshow(values, aspect="auto", cmap="RdBu_r", vmin=-limit, vmax=limit))
        axes.set_yticks(classes, names(geometry.classes)[: len(spectra)])
        axes.set_title(title)
    if feature_names and len(feature_names) <= MAX_NAMED_FEATURES:
        axes.set_xticks(range(len(feature_names)), map(shortened, feature_names), rotation=90)
    else:
        axes.set_xlabel("feature")
    return figure


def gates_figure(geometry: Geometry, activations: Tensor, grouped: bool) -> Figure:
    """`activations` is (classes, H): each unit's mean over the rows of each class."""
    figure, axes = class_grid(geometry.classes, width=9, height=2.8, right=1.1)
    # Relative to each unit's average, since raw gates all lie near sigmoid(βρ).
    contrast = (activations - activations.nanmean(0)).numpy()
    limit = max(float(np.nanquantile(np.abs(contrast), 0.99)), 1e-9)
    image = axes.imshow(contrast, aspect="auto", cmap="RdBu_r", vmin=-limit, vmax=limit)
    bar = figure.colorbar(
        image, axes.inset_axes((1.015, 0, 0.015, 1)), ticks=[-limit, 0, limit], format="%.1g"
    )
    bar.set_label("mean − the unit's average")
    axes.set_title("Gate activations on test rows", y=1, size=10)
    axes.set(xlabel="hidden unit", ylabel=true_class_label(geometry.classes, activations))
    label_classes(axes, geometry.classes, "y")
    if grouped and len(geometry.classes) <= MAX_NAMED_CLASSES:
        edges = np.cumsum([0, *geometry.ranks]) * 2 - 0.5
        axes.vlines(edges[1:], -0.5, len(activations) - 0.5, color="black", lw=0.6)
        axes.set_xticks(
            (edges[:-1] + edges[1:]) / 2, names(geometry.classes), **slant(geometry.classes)
        )
        rest = ", then the rest" if activations.shape[1] > 2 * sum(geometry.ranks) else ""
        axes.set_xlabel(f"hidden units, by the class that they came from{rest}")
    return figure


def confusion_figure(classes: Sequence[Any], confusion: Tensor, accuracy: float) -> Figure:
    """`confusion` may have rows for only the first classes."""
    figure, axes = class_grid(classes, width=4.5, height=4.5, right=0.2)
    shares = (confusion / confusion.sum(1, keepdim=True).clamp_min(1))[:, : len(confusion)].numpy()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_title(f"Test accuracy {accuracy:.1%}; shade is the share of the row", y=1, size=10)
    axes.set(xlabel="predicted", ylabel=true_class_label(classes, confusion))
    label_classes(axes, classes, "x")
    label_classes(axes, classes, "y")
    if len(confusion) <= MAX_NAMED_CLASSES:
        size = min(8, math.ceil(90 / len(confusion)))
        for true, predicted in confusion.nonzero().tolist():
            colour = "white" if shares[true, predicted] > 0.5 else "black"
            count = str(int(confusion[true, predicted]))
            axes.text(predicted, true, count, ha="center", va="center", color=colour, size=size)
    return figure


def true_class_label(classes: Sequence[Any], table: Tensor) -> str:
    return "true class" + (f" (the first {len(table)})" if len(table) < len(classes) else "")


def class_grid(
    classes: Sequence[Any], width: float, height: float, right: float
) -> tuple[Figure, Axes]:
    """Axes of this size in inches, with room for class names to the left and below.

    Every job draws these, and a layout engine would take longer than the drawing.
    """
    room = 0.1 * max(
        sum(1.5 if east_asian_width(c) in "WF" else 1 for c in n) for n in names(classes)
    )
    left, bottom, top = 0.7 + room, 0.6 + 0.7 * room, 0.35
    whole = (left + width + right, bottom + height + top)
    figure = Figure(figsize=whole)
    box = (left / whole[0], bottom / whole[1], width / whole[0], height / whole[1])
    return figure, figure.add_axes(box)


def label_classes(axes: Axes, classes: Sequence[Any], axis: str) -> None:
    if len(classes) > MAX_NAMED_CLASSES:
        return
    positions = range(len(classes))
    if axis == "x":
        axes.set_xticks(positions, names(classes), **slant(classes))
    else:
        axes.set_yticks(positions, names(classes))


def slant(classes: Sequence[Any]) -> dict[str, Any]:
    are_long = max(map(len, names(classes))) > 3
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if are_long else {}


def names(classes: Sequence[Any]) -> list[str]:
    return [shortened(name) for name in classes]


def shortened(name: object) -> str:
    # Matplotlib would read text between dollar signs as TeX.
    return legible(str(name)[:MAX_NAME_LENGTH]).replace("$", r"\$")
