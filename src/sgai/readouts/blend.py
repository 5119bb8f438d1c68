"""Adds up candidates' scores, with the gains that give the least log loss on unseen rows."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

# Penalties on the squares of the gains and of the classes' offsets, against the summed loss.
GAIN_PENALTY, OFFSET_PENALTY = 1.0, 5.0
TEMPERATURES = (1.4, 1, 0.7, 0.5, 0.35)


class Blend(NamedTuple):
    gains: Tensor  # (candidates,) none is negative
    offsets: Tensor  # (K,)
    loss: float


def blend(scores: Tensor, labels: Tensor, weights: Tensor) -> Blend:
    """From (candidates, K, n) scores, which it centres in place, and (n,) labels and weights."""
    n_candidates, n_classes, n_rows = scores.shape
    flat = scores.sub_(scores.mean(1, keepdim=True)).flatten(1)
    shares = weights / weights.sum()
    # As in Platt scaling: without smoothing, the gains are infinite if every row is right.
    smoothing = 1 / (n_rows + 2)
    targets = torch.full((n_classes, n_rows), smoothing / n_classes)
    targets[labels, torch.arange(n_rows)] += 1 - smoothing
    penalties = torch.tensor([GAIN_PENALTY] * n_candidates + [OFFSET_PENALTY] * n_classes) / n_rows

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.from_numpy(values).float()
        gains, offsets = parameters.split([n_candidates, n_classes])
        log_chances = ((gains @ flat).view(targets.shape) + offsets[:, None]).log_softmax(0)
        loss = penalties @ parameters.square() - (log_chances * targets).sum(0) @ shares
        errors = (log_chances.exp() - targets) * shares
        gradient = torch.cat([flat @ errors.flatten(), errors.sum(1)]) + 2 * penalties * parameters
        return float(loss), gradient.double().numpy()

    best = minimize(
        loss_and_gradient,
        [1 / n_candidates] * n_candidates + [0] * n_classes,
        jac=True,
        bounds=[(0, None)] * n_candidates + [(None, None)] * n_classes,
        options={"maxiter": 50, "ftol": 1e-6},
    )
    gains, offsets = torch.from_numpy(best.x).float().split([n_candidates, n_classes])
    return Blend(gains, offsets, best.fun)


def log_losses(scores: Tensor, labels: Tensor, weights: Tensor, *, is_logit: bool) -> Tensor:
    """Each candidate's own loss. Scores that are not logits get their best temperature."""
    rows = torch.arange(len(labels))
    losses = [
        -(scores / temperature).log_softmax(1)[:, labels, rows] @ weights
        for temperature in ((1,) if is_logit else TEMPERATURES)
    ]
    return torch.stack(losses).amin(0) / weights.sum()
