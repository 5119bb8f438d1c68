"""The gains with which the candidates add up, chosen on held-out rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from sgai.core.target import Target
from sgai.linear.calibration import Calibration, blend, blend_quantity
from sgai.methods.tabular.scales import Scales


class Blend(NamedTuple):
    """Output k is Σ gains[c, k] · candidate c's output k, plus offsets[k]."""

    gains: Tensor  # (candidates, K)
    offsets: Tensor  # (K,)
    loss: float
    shares: Tensor  # (candidates,) about how much of the prediction each one gives
    tamed_gain: float = 0.0  # for a quantity: that of sinh s₁ in `QuantityHead`

    @classmethod
    def fit(cls, scores: Tensor, target: Target, weights: Tensor) -> "Blend":
        """From (candidates, K, n) scores."""
        if not isinstance(target, Scales):
            gains, offsets, loss = blend(scores, target, weights)
        elif target.taming is None:
            gains, offsets, loss = blend_scale(0, scores[:, 0], target, weights)
        else:
            return blend_both_scales(scores, target, target.taming, weights)
        return cls(gains[:, None].expand(-1, len(offsets)), offsets, loss, gains)

    def scores(self, candidates: Tensor) -> Tensor:
        """(candidates, K, n) to (K, n)."""
        return (self.gains[:, :, None] * candidates).sum(0) + self.offsets[:, None]


def blend_scale(k: int, scores: Tensor, target: Scales, weights: Tensor) -> Calibration:
    return blend_quantity(scores, target.values[:, k], weights, target.limits[:, k])


def blend_both_scales(scores: Tensor, target: Scales, taming: float, weights: Tensor) -> Blend:
    """The tamed scale's blend, once undone, is one more candidate on the plain scale.

    Its gain there makes up for the mean of a skewed error, as Duan's (1983) smearing does.
    """
    tamed = blend_scale(1, scores[:, 1], target, weights)
    (_, plain_scale), (shift, scale) = target.units.tolist()
    gains = tamed.gains * scale
    offsets = tamed.offsets * scale + shift
    factor = taming / plain_scale
    blended = (gains @ scores[:, 1] + offsets).clamp(*target.tamed_range)
    undone = factor * blended.sinh()
    # Rows far out count for less, or their few large errors would decide the gains.
    candidates = torch.cat([scores[:, 0], undone[None]])
    plain = blend_scale(0, candidates, target, weights / blended.cosh())
    own, through = plain.gains[:-1], float(plain.gains[-1])
    return Blend(
        torch.stack([own, gains * (through > 0)], 1),
        torch.cat([plain.offsets, offsets]),
        (plain.loss * tamed.loss) ** 0.5,
        own + through * tamed.gains,
        factor * through,
    )
