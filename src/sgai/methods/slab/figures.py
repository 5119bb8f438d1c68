"""The pictures of a job's class geometry, for TensorBoard."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from torch import Tensor

from sgai._utils.class_figures import (
    MAX_NAMED_CLASSES,
    Grid,
    class_axes,
    names,
    shortened,
    show_cells,
    slant,
)
from sgai.geometry.fit import Geometry
from sgai.methods.slab import Slab

# Beyond these, a picture stops being readable.
MAX_NAMED_FEATURES = 60
SHOWN_DIRECTIONS = 8


def spectra_figure(geometry: Geometry, method: Slab) -> Figure:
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
        (255 * mosaic.reshape(len(spectra) * (height + 1), -1, 3).clip(0, 1)).astype(np.uint8),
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


def gates_grid(geometry: Geometry, activations: Tensor, grouped: bool) -> Grid:
    """`activations` is (classes, H): each unit's mean over the rows of each class."""
    classes, (n_shown, width) = geometry.classes, activations.shape
    ranks = geometry.ranks if grouped and len(classes) <= MAX_NAMED_CLASSES else []
    shades = ScalarMappable(Normalize(-1, 1), "RdBu_r")

    def frame() -> Axes:
        axes = class_axes(classes, activations.shape, (9, 2.8), right=1.1)
        bar = axes.figure.colorbar(shades, axes.inset_axes((1.015, 0, 0.015, 1)), ticks=[0])
        bar.set_label("mean − the unit's average", labelpad=28)
        axes.set_title("Gate activations on test rows", y=1, size=10)
        selection = f" (the first {n_shown})" * (n_shown < len(classes))
        axes.set(xlabel="hidden unit", ylabel=f"true class{selection}")
        if len(classes) <= MAX_NAMED_CLASSES:
            axes.set_yticks(range(len(classes)), names(classes))
        if ranks:
            edges = np.cumsum([0, *ranks]) * 2 - 0.5
            axes.vlines(edges[1:], -0.5, n_shown - 0.5, color="black", lw=0.6)
            axes.set_xticks((edges[:-1] + edges[1:]) / 2, names(classes), **slant(classes))
            rest = ", then the rest" if width > 2 * sum(ranks) else ""
            axes.set_xlabel(f"hidden units, by the class that they came from{rest}")
        return axes

    def fill(axes: Axes) -> list[Artist]:
        # Relative to each unit's average, since raw gates all lie near sigmoid(βρ).
        contrast = (activations - activations.nanmean(0)).numpy()
        limit = max(float(np.nanquantile(np.abs(contrast), 0.99)), 1e-9)
        ends = [
            axes.text(1.04, y, f"{end:.1g}", transform=axes.transAxes, va="center")
            for y, end in enumerate((-limit, limit))
        ]
        return [show_cells(axes, shades.to_rgba(contrast / limit, bytes=True)), *ends]

    return Grid(("gates", tuple(classes), tuple(ranks), n_shown, width), frame, fill)
