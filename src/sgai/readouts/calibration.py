"""Turns scores into logits, by the factor that minimises the loss on labelled rows."""

import math
from typing import NamedTuple

from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy


class Calibration(NamedTuple):
    gain: float  # the inverse of a temperature
    loss: float


def calibrate(scores: Tensor, labels: Tensor) -> Calibration:
    scores, labels = scores.cpu().double(), labels.cpu()
    spread = float(scores.std(1).mean()) or 1.0
    # As in Platt scaling: without smoothing, the gain is infinite if every row is right.
    smoothing = 1 / (len(labels) + 2)

    def loss(log_gain: float) -> float:
        logits = scores * (math.exp(log_gain) / spread)
        return float(cross_entropy(logits, labels, label_smoothing=smoothing))

    best = minimize_scalar(loss, bounds=(-7, 7), method="bounded", options={"xatol": 1e-3})
    return Calibration(math.exp(best.x) / spread, float(best.fun))
