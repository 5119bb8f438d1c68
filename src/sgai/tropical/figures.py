"""Regions, the decision boundary, the tropical curve and its dual subdivision."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sgai._utils.drawing import legible
from sgai.tropical.analysis import Analysis
from sgai.tropical.curves import Curve
from sgai.tropical.examples import N_NETWORKS, Count, Example
from sgai.tropical.plane_regions import ActivationRegions, LinearRegions
from sgai.tropical.polynomials import Polynomial

BOUNDARY = "crimson"
MAX_POINTS = 2_000  # more would hide the boundary


def analysis_figure(
    analysis: Analysis, example: Example | None, sample_names: Sequence[str] | None = None
) -> Figure:
    polynomial = analysis.polynomial
    figure = Figure((9, 4.6 if polynomial is None else 9), layout="constrained")
    panels = figure.subplots(1 if polynomial is None else 2, 2).ravel()
    draw_regions(panels[0], analysis.regions, analysis.linear)
    draw_decisions(panels[1], analysis, example, sample_names or [f"sample {i}" for i in range(3)])
    if polynomial is not None:
        draw_curve(panels[2], analysis.curve, analysis)
        draw_subdivision(panels[3], polynomial)
    for panel in panels[:3]:
        panel.set(xlim=analysis.regions.bounds[0], ylim=analysis.regions.bounds[1])
        width, height = np.ptp(analysis.regions.bounds, axis=1)
        # Sides that differ by more are features in different units, with no scale to keep.
        panel.set_box_aspect(height / width if 1 / 3 <= height / width <= 3 else 1)
    return figure


def draw_regions(panel: Axes, regions: ActivationRegions, linear: LinearRegions) -> None:
    shades = np.random.default_rng(0).random(len(linear))[linear.labels]
    colours = colormaps["Spectral"](0.15 + 0.75 * shades)
    panel.add_collection(PolyCollection(list(regions), color=colours, linewidths=0.3))
    width = min(0.6, 10 / len(linear) ** 0.5)
    panel.add_collection(LineCollection(list(linear.edges), colors="0.2", linewidths=width))
    panel.set_title(f"Linear regions: {len(linear):,}")


def draw_decisions(
    panel: Axes, analysis: Analysis, example: Example | None, sample_names: Sequence[str]
) -> None:
    handles, has_one_output = [], analysis.widths[-1] == 1
    for i, (output, polygons) in enumerate(analysis.positive_sets.items()):
        colour = colormaps["tab20"]((2 * i + 1) % 20)
        panel.add_collection(PolyCollection(polygons, color=colour, linewidths=0.5))
        label = f"above {analysis.level:g}" if has_one_output else analysis.output_names[output]
        handles.append(Patch(color=colour, label=legible(label)))
    panel.add_collection(LineCollection(list(analysis.boundary), colors=BOUNDARY))
    if (samples := analysis.regions.samples) is not None:
        panel.scatter(samples[:, 0], samples[:, 1], c="black", s=16, zorder=3)
        for name, point in zip(sample_names, samples, strict=True):
            panel.annotate(legible(name), point, (0, 5), textcoords="offset points", ha="center")
    elif example:
        draw_points(panel, analysis, example)
    if 0 < len(handles) <= 10:
        panel.legend(handles=handles, fontsize="small", loc="upper right")
    panel.set_title("Decision boundary")


def draw_points(panel: Axes, analysis: Analysis, example: Example) -> None:
    """Each in a darker shade of the colour of the set where its class wins."""
    rows = np.sort(np.random.default_rng(0).permutation(len(example.labels))[:MAX_POINTS])
    points, labels = example.features.numpy()[rows], example.labels.numpy()[rows]
    if analysis.widths[-1] == 1:
        colours = np.where(labels, "navy", "darkorange")
    else:
        order = list(dict.fromkeys([*analysis.positive_sets, *np.unique(labels)]))
        colours = colormaps["tab20"]([2 * order.index(label) % 20 for label in labels])
    panel.scatter(points[:, 0], points[:, 1], c=colours, s=4, zorder=3)


def draw_curve(panel: Axes, curve: Curve, analysis: Analysis) -> None:
    def far_point(point: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return point + 2 * (np.abs(point).max() + np.abs(analysis.regions.bounds).max()) * direction

    at = curve.vertices
    segments = [[at[start], at[end]] for start, end, _ in curve.edges]
    segments += [[at[start], far_point(at[start], direction)] for start, direction, _ in curve.rays]
    segments += [
        [far_point(point, direction), far_point(point, -direction)]
        for point, direction, _ in curve.lines
    ]
    ties = analysis.score_boundary()
    panel.add_collection(LineCollection(list(ties), colors=BOUNDARY, linewidths=3, alpha=0.5))
    panel.add_collection(LineCollection(segments, colors="black", linewidths=0.5))
    score = legible(analysis.score_name)
    panel.set_title(f"The curve of f ⊕ c⊗g, where {score} is f − g\nRed: f − g = c")


def draw_subdivision(panel: Axes, polynomial: Polynomial) -> None:
    cells = [polynomial.exponents[cell] for cell in polynomial.dual_subdivision()]
    panel.add_collection(
        PolyCollection(cells, facecolors="0.93", edgecolors="black", linewidths=0.4)
    )
    panel.scatter(polynomial.exponents[:, 0], polynomial.exponents[:, 1], c="black", s=3)
    panel.set(xlabel="exponent of x", ylabel="exponent of y", box_aspect=1)
    panel.set_title(f"Its dual subdivision\nA point for each of {len(polynomial):,} monomials")


def growth_figure(growth: dict[str, list[Count]]) -> Figure:
    figure = Figure((8, 3.2), layout="constrained")
    for panel, (name, counts) in zip(figure.subplots(1, 2), growth.items(), strict=True):
        size, mean, least, most, bound = np.array(counts, float).T
        panel.plot(size, bound, "--", color="0.4", label="bound, for the whole plane")
        panel.plot(size, mean, "o-", label=f"in [−1, 1]², {N_NETWORKS} random networks")
        panel.fill_between(size, least, most, alpha=0.3)
        panel.set(xlabel=name, ylabel="linear regions", yscale="log")
        panel.yaxis.set_major_formatter("{x:g}")  # the default labels need mathtext, which is off
        panel.legend()
    return figure
