"""Turns scores into logits, by the factor that minimises the loss on labelled rows."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize, minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

MAX_LOG_GAIN = 7
# The standard deviations of normal priors on a class's own log gain and offset.
LOG_GAIN_PRIOR, OFFSET_PRIOR = 1.0, 3.0


class Calibration(NamedTuple):
    gain: float  # the inverse of a temperature
    loss: float


class ClassCalibration(NamedTuple):
    gain: Tensor  # (classes,) the logits are gain * scores + offset
    offset: Tensor
    loss: float


def calibrate(scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> Calibration:
    scores, labels = scores.cpu().double(), labels.cpu()
    spread = float(scores.std(1).mean()) or 1.0

    def loss(log_gain: float) -> float:
        return float(smoothed_loss(scores * (math.exp(log_gain) / spread), labels, weights))

    bounds = -MAX_LOG_GAIN, MAX_LOG_GAIN
    best = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 1e-3})
    return Calibration(math.exp(best.x) / spread, float(best.fun))


def calibrate_classes(
    scores: Tensor, labels: Tensor, weights: Tensor | None = None
) -> ClassCalibration:
    """A gain and an offset for each class.

    Least squares shrinks a rare class's scores so far that, under one gain, it never wins.
    """
    scores, labels = scores.cpu().double(), labels.cpu()
    n_rows, n_classes = scores.shape
    common = calibrate(scores, labels, weights).gain
    targets = (one_hot(labels, n_classes).double() + 1 / n_classes / (n_rows + 1)) * (n_rows + 1)
    targets /= n_rows + 2
    shares = torch.ones(n_rows).double() if weights is None else weights / weights.mean()
    priors = torch.tensor([[LOG_GAIN_PRIOR], [OFFSET_PRIOR]]).double()

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values).view(2, n_classes)
        scaled = scores * (common * parameters[0].exp())
        log_chances = (scaled + parameters[1]).log_softmax(1)
        loss = (parameters / priors).square().sum() / 2 - shares @ (targets * log_chances).sum(1)
        errors = log_chances.exp() - targets
        gradient = torch.stack([shares @ (errors * scaled), shares @ errors])
        return float(loss), (gradient + parameters / priors**2).flatten().numpy()

    bounds = [(-MAX_LOG_GAIN, MAX_LOG_GAIN)] * n_classes + [(None, None)] * n_classes
    best = minimize(loss_and_gradient, np.zeros(2 * n_classes), jac=True, bounds=bounds)
    log_gain, offset = torch.tensor(best.x).view(2, n_classes)
    return ClassCalibration(common * log_gain.exp(), offset, best.fun / n_rows)


def smoothed_loss(logits: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
    # As in Platt scaling: without smoothing, the gain is infinite if every row is right.
    losses = cross_entropy(logits, labels, reduction="none", label_smoothing=1 / (len(labels) + 2))
    return losses.mean() if weights is None else weights @ losses / weights.sum()
