"""The last step of a network that predicts a quantity: its value, and an interval around it."""

import math

import torch
from torch import Tensor, nn

from sgai._utils.devices import geometry_device
from sgai._utils.errors import warn


class QuantityHead(nn.Module):
    """From (n, 3) scores s to (n, 1) predictions: shift + scale · (s₀ + gain · sinh s₁).

    s₁ lies on a scale that is logarithmic in the tails, and exp s₂ is the size of the row's error.
    Its numbers are no buffers, so that they keep their float64 on any device and in any precision.
    """

    def __init__(self, numbers: Tensor) -> None:
        """See `get_extra_state`."""
        super().__init__()
        self.set_extra_state(numbers)

    def get_extra_state(self) -> Tensor:
        numbers = [self.shift, self.scale, self.gain, *self.bounds, *self.tamed_range]
        return torch.tensor([*numbers, *self.log_size_range, *self.errors], dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.shift, self.scale, self.gain, *rest = map(float, state.tolist())
        # The least and the greatest prediction, s₁ and s₂.
        self.bounds, self.tamed_range, self.log_size_range = zip(
            rest[:6:2], rest[1:6:2], strict=True
        )
        self.errors = rest[6:]  # sorted: held-out rows' signed errors, each divided by its size

    def standard(self, scores: Tensor) -> Tensor:
        """(n,) the prediction, in units of `scale` from `shift`. It has no bounds yet."""
        return scores[:, 0] + self.gain * scores[:, 1].clamp(*self.tamed_range).sinh()

    def to_standard(self, values: Tensor) -> Tensor:
        return (values - self.shift) / self.scale

    def forward(self, scores: Tensor) -> Tensor:
        """In float64, as float32 could not tell 1,700,000,001 from 1,700,000,002."""
        standard = self.standard(scores).to(geometry_device(scores.device)).double()
        return (self.shift + self.scale * standard).clamp(*self.bounds)[:, None]

    def sizes(self, scores: Tensor) -> Tensor:
        """(n,) of the errors, in units of `scale`."""
        return scores[:, 2].clamp(*self.log_size_range).exp()

    def error_range(self, coverage: float, warns: bool = True) -> tuple[float, float]:
        """Split conformal prediction, with half of the misses on either side.

        A new error lies below the k-th of n sorted ones with probability k / (n + 1).
        """
        n = len(self.errors)
        if (k := math.floor((1 - coverage) / 2 * (n + 1) + 1e-9)) < 1 and warns:
            warn(
                f"this model's held-out rows set a coverage of at most {(n - 1) / (n + 1):.4g}, "
                f"so its intervals for {coverage} may be too narrow"
            )
        return min(self.errors[max(k, 1) - 1], 0), max(self.errors[-max(k, 1)], 0)

    def interval(self, scores: Tensor, coverage: float, warns: bool = True) -> Tensor:
        """(n, 2) its ends, in float64. It always holds the prediction."""
        centres = self(scores)
        errors = centres.new_tensor(self.error_range(coverage, warns)) * self.scale
        return (centres + self.sizes(scores)[:, None].to(centres) * errors).clamp(*self.bounds)


def quantity_head(network: nn.Module) -> QuantityHead | None:
    """None for a classifier."""
    head = getattr(network, "quantity", None)
    return head if isinstance(head, QuantityHead) else None
