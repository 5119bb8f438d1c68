"""Trains a compiled network and a Xavier one of the same size on a shape, and compares them."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from sgai._utils.errors import InputError
from sgai.regions.covers import Cover, cover
from sgai.regions.gates import compile_union

LEARNING_RATES = (0.01, 0.3, 1.0, 3.0)
BATCH_SIZE = 256
# Away from the boundary, the score F is about ±½. Multiplied by this gain, it serves as a logit.
OUTPUT_GAIN = 16

N_TRAINING, N_VALIDATION, GRID_SIDE = 50_000, 10_000, 500
MIN_MARGIN = 2e-5  # the smallest that float32 resolves in [−1, 1]
DEFAULT_MARGIN_FRACTION = 0.005  # of the shape's diameter


class Sample(NamedTuple):
    points: Tensor  # (n, 2)
    is_inside: Tensor

    @staticmethod
    def of(shape: shapely.Geometry, points: np.ndarray) -> "Sample":
        is_inside = shapely.contains_xy(shape, *points.T)
        return Sample(torch.tensor(points, dtype=torch.float32), torch.tensor(is_inside))


@torch.no_grad()
def scores_at(network: nn.Module, points: Tensor) -> Tensor:
    return torch.cat([network(chunk)[:, 0] for chunk in points.split(1024)])


def iou(scores: Tensor, is_inside: Tensor) -> float:
    return float(((scores > 0) & is_inside).sum() / ((scores > 0) | is_inside).sum().clamp(min=1))


def auc(scores: Tensor, is_inside: Tensor) -> float:
    return float(roc_auc_score(is_inside, scores))


@torch.no_grad()
def with_gain(network: nn.Sequential) -> nn.Sequential:
    network = copy.deepcopy(network)
    for parameter in network[-1].parameters():
        parameter.mul_(OUTPUT_GAIN)
    return network


def xavier_copy(network: nn.Sequential, seed: int) -> nn.Sequential:
    xavier, generator = copy.deepcopy(network), torch.Generator().manual_seed(seed)
    for layer in xavier:
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight, generator=generator)
            nn.init.zeros_(layer.bias)
    return xavier


def trained(initial: nn.Module, rows: Sample, rate: float, steps: int, seed: int) -> nn.Module:
    """A copy trained by Adam with cosine decay. A layer's learning rate is `rate` / its fan-in."""
    network, generator = copy.deepcopy(initial), torch.Generator().manual_seed(seed)
    # With the same rate for all layers, the Xavier network fails to learn even the ring.
    layers = [layer for layer in network.children() if isinstance(layer, nn.Linear)]
    groups = [{"params": layer.parameters(), "lr": rate / layer.in_features} for layer in layers]
    optimizer = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        batch = torch.randint(len(rows.points), (BATCH_SIZE,), generator=generator)
        optimizer.zero_grad()
        logits = network(rows.points[batch])[:, 0]
        binary_cross_entropy_with_logits(logits, rows.is_inside[batch].float()).backward()
        optimizer.step()
        schedule.step()
    return network


def best_trained(
    initial: nn.Module, rows: Sample, validation: Sample, steps: int, seed: int
) -> tuple[nn.Module, float]:
    """Trains at each learning rate; returns the network and rate of the best validation IoU."""
    tried = [(trained(initial, rows, rate, steps, seed), rate) for rate in LEARNING_RATES]
    return max(tried, key=lambda t: iou(scores_at(t[0], validation.points), validation.is_inside))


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
        self.network = with_gain(compile_union(*self.cover))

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
        networks = {"compiled": self.network, "Xavier": xavier_copy(self.network, seed)}
        found = []
        for name, network in networks.items():
            found.append(self.outcome(name, network, None))
            if steps:
                best = best_trained(network, rows, validation, steps, seed)
                found.append(self.outcome(name, *best))
        return found

    def outcome(self, init: str, network: nn.Module, learning_rate: float | None) -> Outcome:
        scores, truth = scores_at(network, self.grid.points), self.grid.is_inside
        return Outcome(
            init,
            learning_rate,
            iou(scores, truth),
            auc(scores, truth),
            int((((scores > 0) != truth) & self.is_beyond_margin).sum()),
            scores.sigmoid().reshape(GRID_SIDE, GRID_SIDE).numpy(),
        )


def diameter(shape: shapely.Geometry) -> float:
    """The diameter of the smallest enclosing circle."""
    return 2 * float(shapely.minimum_bounding_radius(shape))
