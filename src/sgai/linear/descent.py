"""Minimises loss(V A + offset) + ½ λ ‖V / scales‖² by preconditioned conjugate gradients.

A is the (H, n) design, and V holds the (K, H) weights. The L penalties λ are solved side by side,
so that they share each pass over A.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from sgai.core.products import dot
from sgai.core.source import RowSource
from sgai.core.target import Loss

BLOCK_ROWS = 256  # few enough that their activations stay in a CPU's cache

TOLERANCE = 2e-3  # the relative fall of the objective that ends the descent
MAX_MOMENTUM = 10  # near the minimum, its formula divides rounding errors
LINE_SEARCH_STEPS, SLOPE_TOLERANCE = 4, 0.3

Preconditioner = Callable[[Tensor], Tensor]  # (L, K, H) to the same, in units of `scales`


class Design(Protocol):
    def scores(self, weights: Tensor) -> Tensor:
        """(m, H) weights to (m, n)."""

    def sums(self, residuals: Tensor) -> Tensor:
        """(m, n) residuals to (m, H)."""

    def at(self, rows: Tensor) -> Tensor:
        """(H, len(rows)) activations."""


@dataclass(frozen=True)
class Dense:
    values: Tensor  # (H, n)

    def scores(self, weights: Tensor) -> Tensor:
        return weights @ self.values

    def sums(self, residuals: Tensor) -> Tensor:
        return residuals @ self.values.T

    def at(self, rows: Tensor) -> Tensor:
        return self.values[:, rows]


@dataclass(frozen=True)
class Sparse:
    """`matrix` less its `means`, which are taken off in each product so that it stays sparse."""

    matrix: Any  # (n, H) in SciPy's CSR format
    means: Tensor  # (H,)

    def scores(self, weights: Tensor) -> Tensor:
        products = torch.from_numpy(self.matrix @ weights.T.numpy())
        return (products - weights @ self.means).T.contiguous()

    def sums(self, residuals: Tensor) -> Tensor:
        products = torch.from_numpy(self.matrix.T @ residuals.T.numpy())
        return products.T - residuals.sum(1, keepdim=True) * self.means

    def at(self, rows: Tensor) -> Tensor:
        return (torch.from_numpy(self.matrix[rows.numpy()].toarray()) - self.means).T


@dataclass(frozen=True)
class Joined:
    """The units of several designs, side by side."""

    parts: Sequence[Design]
    widths: list[int]

    def scores(self, weights: Tensor) -> Tensor:
        pairs = zip(self.parts, weights.split(self.widths, 1), strict=True)
        return torch.stack([part.scores(own) for part, own in pairs]).sum(0)

    def sums(self, residuals: Tensor) -> Tensor:
        return torch.cat([part.sums(residuals) for part in self.parts], 1)

    def at(self, rows: Tensor) -> Tensor:
        return torch.cat([part.at(rows) for part in self.parts])


@dataclass(frozen=True)
class Streamed:
    """Computed again for each product, a chunk of rows at a time."""

    source: RowSource
    activations: Callable[[Tensor], Tensor]  # (rows, d) to (rows, H)

    def scores(self, weights: Tensor) -> Tensor:
        result = weights.new_empty(len(weights), len(self.source))
        for rows, values in self.blocks():
            result[:, rows] = weights @ values.T
        return result

    def sums(self, residuals: Tensor) -> Tensor:
        return sum((residuals[:, rows] @ values for rows, values in self.blocks()), torch.zeros(()))

    def at(self, rows: Tensor) -> Tensor:
        return torch.cat([self.activations(chunk) for chunk in self.source.chunks(rows)]).T

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        end = 0
        for chunk in self.source.chunks(torch.arange(len(self.source))):
            for block in chunk.split(BLOCK_ROWS):
                start, end = end, end + len(block)
                yield slice(start, end), self.activations(block)


def descend(
    design: Design,
    loss: Loss,
    scales: Tensor,
    penalties: Tensor,
    start: Tensor,
    precondition: Preconditioner,
    max_steps: int,
) -> Tensor:
    """The (L, K, H) weights, from positive (H,) `scales`, (L,) `penalties` and a (K, H) `start`."""
    penalty, n_penalties = penalties[:, None, None], len(penalties)
    weights = (start / scales).expand(n_penalties, -1, -1)
    scores = design.scores(start) if start.any() else start.new_zeros(len(start), len(loss.weights))
    scores = (scores + loss.offset).expand(n_penalties, -1, -1)
    point, previous = loss(scores), None
    objective = point.value + penalty * dot(weights, weights) / 2
    for step in range(max_steps):
        sums = design.sums(point.gradient.flatten(0, 1)).reshape(weights.shape)
        gradient = sums * scales + penalty * weights
        descent = precondition(gradient)
        norm = dot(gradient, descent)
        if previous is None:
            direction = -descent
        else:  # Polak and Ribière's rule
            momentum = (norm - dot(previous[0], descent)) / previous[1].clamp_min(1e-30)
            direction = momentum.clamp(0, MAX_MOMENTUM) * direction - descent
        previous = gradient, norm

        change = design.scores((direction * scales).flatten(0, 1)).view(scores.shape)
        slope, stiffness = dot(gradient, direction), penalty * dot(direction, direction)
        length = -slope / (point.curvature(change) + stiffness).clamp_min(1e-30)  # Newton's step
        for attempt in range(1, LINE_SEARCH_STEPS + 1):
            moved, moved_scores = weights + length * direction, scores.addcmul(length, change)
            point = loss(moved_scores)
            value = point.value + penalty * dot(moved, moved) / 2
            end_slope = dot(point.gradient, change) + penalty * dot(moved, direction)
            share_left = (end_slope / slope).nan_to_num(0, 0, 0)
            is_off = (share_left.abs() > SLOPE_TOLERANCE) & (length * slope < -1e-5 * objective)
            if not is_off.any() or attempt == LINE_SEARCH_STEPS:
                break
            length = length.where(~is_off, length / (1 - share_left).clamp(1 / 3, 10))  # secant
        if not (is_lower := value <= objective).all():  # the next step then has no momentum
            moved, moved_scores = (
                moved.where(is_lower, weights),
                moved_scores.where(is_lower, scores),
            )
            point, value = loss(moved_scores), value.where(is_lower, objective)
        gain = float((1 - value / objective.clamp_min(1e-30)).max())
        weights, scores, objective = moved, moved_scores, value
        if gain < TOLERANCE and step > 1:
            break
    return weights * scales
