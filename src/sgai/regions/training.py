"""Trains a network on points in and around a shape, and scores it."""

import copy
from typing import NamedTuple

import numpy as np
import shapely
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

LEARNING_RATES = (0.01, 0.3, 1.0, 3.0)
BATCH_SIZE = 256
# Away from the boundary, the score F is about ±½. Multiplied by this gain, it serves as a logit.
OUTPUT_GAIN = 16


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
