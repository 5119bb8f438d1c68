"""Turns scores into calibrated outputs, by the gains with the least loss on held-out rows."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize, nnls
from torch import Tensor

from sgai.core.target import Target

MAX_LOG_GAIN = 7
# The standard deviations of normal priors on a class's own log gain and offset.
LOG_GAIN_PRIOR, OFFSET_PRIOR = 1.0, 3.0
# In a blend: penalties on the squares of the gains and of the offsets, against the summed loss.
GAIN_PENALTY, OFFSET_PENALTY = 1.0, 5.0
QUANTITY_PENALTY = 10.0  # on the squares of the gains, in squared errors of the best candidate


class Calibration(NamedTuple):
    """The outputs are gains · scores + offsets."""

    gains: Tensor  # one for each output; in a blend, for each candidate. None is negative
    offsets: Tensor  # (outputs,)
    loss: float


def fit_gains(
    scores: Tensor,
    target: Target,
    weights: Tensor,
    offsets: Tensor | float = 0.0,
    *,
    log_bounds: tuple[float, float] = (-MAX_LOG_GAIN, MAX_LOG_GAIN),
    steps: int = 16,
    penalty: Tensor | float = 0.0,
    information: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Temperature scaling for C candidates at once: each one's best gain g, and its objective.

    It minimises Σ weights · loss(g · scores + offsets) + penalty · g + ½ information · (log g)²,
    for (C, n, outputs) scores, by bisection on log g.
    """
    low, high = (scores.new_full((len(scores),), bound) for bound in log_bounds)
    constant, offsets = penalty - target.times(scores) @ weights, torch.as_tensor(offsets)
    for _ in range(steps):
        middle = (low + high) / 2
        gains = middle.exp()
        outputs = torch.addcmul(offsets, gains[:, None, None], scores)
        slopes = (target.predictions(outputs) * scores).sum(2) @ weights + constant
        is_too_high = gains * slopes + information * middle > 0
        low, high = low.where(is_too_high, middle), middle.where(is_too_high, high)
    priors = penalty * gains + information * middle.square() / 2
    return gains, target.row_losses(outputs) @ weights + priors


def calibrate(scores: Tensor, target: Target, weights: Tensor | None = None) -> Calibration:
    """One gain for all of the (n, outputs) scores."""
    scores = scores.cpu().double()
    spread = float(scores.std(1).mean()) or 1.0
    gain, loss = fit_gains(scores[None] / spread, target.smoothed(), shares_of(weights, target))
    gains = (gain / spread).repeat(target.n_outputs)
    return Calibration(gains, torch.zeros_like(gains), float(loss))


def calibrate_classes(scores: Tensor, target: Target, weights: Tensor | None = None) -> Calibration:
    """Vector scaling: a gain and an offset for each class.

    Least squares shrinks a rare class's scores so far that, under one gain, it never wins.
    """
    common, columns = calibrate(scores, target, weights).gains, scores.cpu().double().T
    loss = target.smoothed().loss(len(target) * shares_of(weights, target))
    priors = torch.tensor([[LOG_GAIN_PRIOR], [OFFSET_PRIOR]]).double()

    def value_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values).view(2, -1)  # the log gains, and the offsets
        scaled = columns * (common * parameters[0].exp())[:, None]
        value, (errors,), _ = loss(scaled[None] + parameters[1, :, None])
        gradient = torch.stack([(errors * scaled).sum(1), errors.sum(1)]) + parameters / priors**2
        return float(value + (parameters / priors).square().sum() / 2), gradient.flatten().numpy()

    count = target.n_outputs
    bounds = [(-MAX_LOG_GAIN, MAX_LOG_GAIN)] * count + [(None, None)] * count
    best = minimize(value_and_gradient, np.zeros(2 * count), jac=True, bounds=bounds)
    log_gains, offsets = torch.tensor(best.x).view(2, count)
    return Calibration(common * log_gains.exp(), offsets, best.fun / len(target))


def calibrate_vector(scores: Tensor, target: Target, weights: Tensor) -> Calibration:
    """Each label gets its own gain and offset. Quantities have the right scale already."""
    if target.task == "multilabel":
        gains, offsets, loss = calibrate_classes(scores - 0.5, target, weights)
        return Calibration(gains, offsets - gains / 2, loss)
    error = target.row_losses(scores.cpu().double()) @ shares_of(weights, target)
    ones = torch.ones(target.n_outputs, dtype=torch.float64)
    return Calibration(ones, torch.zeros_like(ones), float(error))


def blend(scores: Tensor, target: Target, weights: Tensor) -> Calibration:
    """Stacking: a gain for each candidate's (outputs, n) scores, which it centres in place."""
    n_candidates, n_outputs, n_rows = scores.shape
    flat = scores.sub_(scores.mean(1, keepdim=True)).flatten(1)
    loss = target.smoothed().loss(weights / weights.sum())
    penalties = torch.tensor([GAIN_PENALTY] * n_candidates + [OFFSET_PENALTY] * n_outputs)
    penalties /= target.effective_rows

    def value_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.from_numpy(values).float()
        gains, offsets = parameters.split([n_candidates, n_outputs])
        value, (errors,), _ = loss((gains @ flat).view(1, n_outputs, n_rows) + offsets[:, None])
        gradient = torch.cat([flat @ errors.flatten(), errors.sum(1)]) + 2 * penalties * parameters
        return float(value + penalties @ parameters.square()), gradient.double().numpy()

    best = minimize(
        value_and_gradient,
        [1 / n_candidates] * n_candidates + [0] * n_outputs,
        jac=True,
        bounds=[(0, None)] * n_candidates + [(None, None)] * n_outputs,
        options={"maxiter": 50, "ftol": 1e-6},
    )
    gains, offsets = torch.from_numpy(best.x).float().split([n_candidates, n_outputs])
    return Calibration(gains, offsets, best.fun)


def blend_quantity(scores: Tensor, values: Tensor, weights: Tensor, bounds: Tensor) -> Calibration:
    """Stacking of (candidates, n) scores for (n,) values, by non-negative least squares.

    A row on one of the two `bounds` stops counting once the blend passes that bound.
    """
    scores, values, shares = scores.double(), values.double(), weights.double() / weights.sum()
    errors = (scores.clamp(*bounds) - values).square() @ shares
    prior = torch.eye(len(scores)) * (QUANTITY_PENALTY * errors.min() / len(values) + 1e-12)
    blended = scores[errors.argmin()]
    for _ in range(3 if torch.isin(values, bounds.double()).any() else 1):
        counted = shares * ((blended.clamp(*bounds) != values) + 1e-6)
        means, mean = scores @ counted / counted.sum(), values @ counted / counted.sum()
        weighted = (scores - means[:, None]) * counted
        root = torch.linalg.cholesky(weighted @ (scores - means[:, None]).T + prior)
        moments = torch.linalg.solve_triangular(
            root, weighted @ (values - mean)[:, None], upper=False
        )
        gains = torch.from_numpy(nnls(root.T.numpy(), moments[:, 0].numpy(), maxiter=10_000)[0])
        blended = gains @ scores + (offset := mean - gains @ means)
    loss = float((blended.clamp(*bounds) - values).square() @ shares) / 2
    return Calibration(gains.float(), offset.float()[None], loss)


def shares_of(weights: Tensor | None, target: Target) -> Tensor:
    """(n,) in float64, with a sum of 1."""
    weights = torch.ones(len(target), dtype=torch.float64) if weights is None else weights.double()
    return weights / weights.sum()
