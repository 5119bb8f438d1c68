"""Draws the cover, and each network's decision map."""

import numpy as np
import shapely
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from sgai.regions.comparison import Comparison, Outcome
from sgai.regions.polytopes import Polytope


def comparison_figure(comparison: Comparison, outcomes: list[Outcome]) -> Figure:
    def to_shape_units(points: np.ndarray) -> np.ndarray:
        return points * comparison.scale + comparison.centre

    (left, bottom), (right, top) = to_shape_units(np.array([-comparison.half, comparison.half]))
    rings = shapely.get_rings(shapely.get_parts(comparison.shape))
    outline = [to_shape_units(shapely.get_coordinates(ring)) for ring in rings]
    n_panels = len(outcomes) + 1
    height = 2.3 * min((top - bottom) / (right - left), 1.3) + 0.8
    figure = Figure((2.3 * n_panels + 1, height), layout="constrained")
    panels = figure.subplots(1, n_panels, sharex=True, sharey=True)

    pieces = [to_shape_units(corners_of(piece)) for piece in comparison.cover.pieces]
    colours = [f"C{i % 10}" for i in range(len(pieces))]
    panels[0].add_collection(PolyCollection(pieces, facecolors=colours, alpha=0.6))
    panels[0].set(title=f"The cover\n{len(pieces):,} convex piece{'s' * (len(pieces) > 1)}")
    for panel, outcome in zip(panels[1:], outcomes, strict=True):
        image = panel.imshow(
            outcome.probabilities,
            "RdBu",
            vmin=0,
            vmax=1,
            origin="lower",
            extent=(left, right, bottom, top),
        )
        stage = "untrained" if outcome.learning_rate is None else "trained"
        title = f"{outcome.init}, {stage}\nIoU {outcome.iou:.3f}, AUC {outcome.auc:.3f}"
        panel.set_title(title[0].upper() + title[1:])
    for panel in panels:
        panel.add_collection(LineCollection(outline, colors="black", linewidths=0.5))
        panel.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        panel.locator_params(nbins=4)
    figure.colorbar(image, ax=panels, label="probability of inside", shrink=0.8, pad=0.01)
    return figure


def corners_of(piece: Polytope) -> np.ndarray:
    """The (n_faces, 2) corners of a bounded polygon with no redundant face."""
    order = np.arctan2(*piece.A.T[::-1]).argsort()
    neighbours = np.c_[order, np.roll(order, -1)]
    return np.linalg.solve(piece.A[neighbours], piece.c[neighbours][..., None])[..., 0]
