"""Least squares with an intercept, from sums over rows that are seen a chunk at a time."""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from sgai._utils.layers import Layer
from sgai._utils.ranks import Ranks
from sgai.geometry.products import add_lower_gram, row_sum, scale_by_roots


class NormalEquations:
    """For activations A of shape (n, H) and targets T of shape (n, outputs), in float64."""

    def __init__(self, width: int, n_outputs: int, device: torch.device) -> None:
        self.gram = torch.zeros(width, width, dtype=torch.float64, device=device)
        self.sums = self.gram.new_zeros(width)
        self.moments = self.gram.new_zeros(width + 1, n_outputs)  # see `moments_of`
        self.n_rows = 0.0  # or their total weight
        self.factor = torch.empty_like(self.gram)

    def add(
        self, activations: Tensor, targets: Tensor, sign: int = 1, weights: Tensor | None = None
    ) -> None:
        """With `sign=-1`, takes rows out again."""
        scaled = activations if weights is None else scale_by_roots(activations.clone(), weights)
        add_lower_gram(self.gram, scaled, sign)
        self.sums += sign * row_sum(activations, weights)
        self.moments += sign * self.moments_of(activations, targets, weights)
        self.n_rows += sign * (len(activations) if weights is None else float(weights.sum()))

    def add_other_ranks(self, ranks: Ranks) -> None:
        ranks.reduce(self.gram, self.sums, self.moments)
        self.n_rows = sum(ranks.gather(self.n_rows))

    def moments_of(
        self, activations: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """AᵀT, with the sum of T's rows as one more row."""
        targets = targets if weights is None else targets * weights.to(targets)[:, None]
        moments = torch.cat([(targets.T @ activations).T, targets.sum(0, keepdim=True)])
        return moments.double()

    def factorise(self, penalty: float) -> bool:
        """Prepares `solve`. The penalty is a share of a unit's mean variance.

        Returns False where the penalty is too small to outweigh the rounding in AᵀA.
        """
        torch.addr(self.gram, self.sums, self.sums, alpha=-1 / self.n_rows, out=self.factor)
        diagonal = self.factor.diagonal()
        diagonal += penalty * diagonal.mean().clamp_min(1e-12)
        # Transposed, it has LAPACK's layout and is factorised in place: at H = 12,000, 1.2 GB less.
        upper, info = self.factor.T, self.gram.new_empty((), dtype=torch.int32)
        torch.linalg.cholesky_ex(upper, upper=True, out=(upper, info))
        return not info

    def solve(self, moments: Tensor) -> Layer:
        means, target_means = self.sums / self.n_rows, moments[-1] / self.n_rows
        centred = moments[:-1] - torch.outer(self.sums, target_means)
        half = solve_triangular(self.factor, centred, upper=False)
        weight = solve_triangular(self.factor.T, half, upper=True).T
        return Layer(weight.cpu(), (target_means - weight @ means).cpu())
