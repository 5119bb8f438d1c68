"""Compares a compiled network with a Xavier one of the same size, before and after training."""

from dataclasses import dataclass

import numpy as np
import shapely
import torch
from torch import nn

from sgai._utils.errors import InputError
from sgai.regions import training
from sgai.regions.covers import Cover, cover
from sgai.regions.gates import compile_union
from sgai.regions.training import Sample

N_TRAINING, N_VALIDATION, GRID_SIDE = 50_000, 10_000, 500
MIN_MARGIN = 2e-5  # the smallest that float32 resolves in [−1, 1]
DEFAULT_MARGIN_FRACTION = 0.005  # of the shape's diameter


@dataclass(frozen=True)
class Outcome:
    """One network's scores on the grid."""

    init: str  # "compiled" or "Xavier"
    learning_rate: float | None  # None before training
    iou: float
    auc: float
    n_wrong_beyond_margin: int
    probabilities: np.ndarray  # (GRID_SIDE, GRID_SIDE), bottom row first


class Comparison:
    """A shape's compiled network and test grid, in coordinates centred and scaled to [−1, 1]."""

    def __init__(self, shape: shapely.Geometry, margin: float) -> None:
        low, high = np.reshape(shape.bounds, (2, 2))
        half = (high - low) / 2 + (high - low).max() / 10
        self.centre, self.scale = (low + high) / 2, half.max()
        self.half, self.margin = half / self.scale, margin / self.scale
        self.shape = shapely.transform(shape, lambda points: (points - self.centre) / self.scale)
        if shape.buffer(-margin / 2).is_empty:
            raise InputError(
                f"the shape is nowhere thicker than margin={margin:g}: give a smaller one"
            )
        if self.margin < MIN_MARGIN:
            raise InputError(f"margin must be {MIN_MARGIN * self.scale:.2g} or more for this shape")
        self.cover: Cover = cover(self.shape, self.margin)
        self.network = training.with_gain(compile_union(*self.cover))

        axis = (np.arange(GRID_SIDE) + 0.5) / GRID_SIDE * 2 - 1
        points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2) * self.half
        self.grid = Sample.of(self.shape, points)
        if not self.grid.is_inside.any():
            raise InputError("the shape is too thin to be scored: no grid point lies inside it")
        shapely.prepare(boundary := self.shape.boundary)
        self.is_beyond_margin = ~torch.tensor(
            shapely.dwithin(boundary, shapely.points(points), self.margin)
        )

    def outcomes(self, steps: int, seed: int) -> list[Outcome]:
        random = np.random.default_rng(seed)
        rows, validation = (
            Sample.of(self.shape, random.uniform(-self.half, self.half, (n, 2)))
            for n in (N_TRAINING, N_VALIDATION)
        )
        networks = {"compiled": self.network, "Xavier": training.xavier_copy(self.network, seed)}
        found = []
        for name, network in networks.items():
            found.append(self.outcome(name, network, None))
            if steps:
                best = training.best_trained(network, rows, validation, steps, seed)
                found.append(self.outcome(name, *best))
        return found

    def outcome(self, init: str, network: nn.Module, learning_rate: float | None) -> Outcome:
        scores, truth = training.scores_at(network, self.grid.points), self.grid.is_inside
        return Outcome(
            init,
            learning_rate,
            training.iou(scores, truth),
            training.auc(scores, truth),
            int((((scores > 0) != truth) & self.is_beyond_margin).sum()),
            scores.sigmoid().reshape(GRID_SIDE, GRID_SIDE).numpy(),
        )


def diameter(shape: shapely.Geometry) -> float:
    """The diameter of the smallest enclosing circle."""
    return 2 * float(shapely.minimum_bounding_radius(shape))
