"""Minimises loss(V A + offset) + ½ λ ‖V / scales‖² by preconditioned conjugate gradients.

A is the (H, n) design, and V holds the (K, H) weights. The L penalties λ are solved side by side,
so that they share each pass over A.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from torch import Tensor

from sgai.readouts.design import Design

TOLERANCE = 2e-3  # the relative fall of the objective that ends the descent
MAX_MOMENTUM = 10  # near the minimum, its formula divides rounding errors
LINE_SEARCH_STEPS, SLOPE_TOLERANCE = 4, 0.3

Preconditioner = Callable[[Tensor], Tensor]  # (L, K, H) to the same, in units of `scales`


class Point(NamedTuple):
    """The loss near (L, K, n) scores."""

    value: Tensor  # (L, 1, 1)
    gradient: Tensor  # (L, K, n)
    curvature: Callable[[Tensor], Tensor]  # (L, 1, 1), along an (L, K, n) change of the scores


class Loss(Protocol):
    offset: Tensor  # (K, 1) the best scores that ignore the features

    def __call__(self, scores: Tensor) -> Point: ...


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
    scores = (design.scores(start) + loss.offset).expand(n_penalties, -1, -1)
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


def dot(a: Tensor, b: Tensor) -> Tensor:
    """(L, 1, 1), from two tensors of shape (L, K, ·)."""
    return (a * b).sum((1, 2), keepdim=True)
