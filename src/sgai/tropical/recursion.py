"""A ReLU network as a difference F − G of tropical polynomials, layer by layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from sgai._utils.checks import POSITIVE, checked
from sgai._utils.errors import InputError
from sgai._utils.matrices import float_array
from sgai.tropical import hulls
from sgai.tropical.layers import layers_of
from sgai.tropical.polynomials import Polynomial, Rational, from_lifted, match_input_type, values_at
from sgai.tropical.polytopes import pairwise_sums

BUDGET = 3_000_000
ENTRIES_PER_TERM = 50  # copying this many numbers costs as much as pruning one term
Terms = np.ndarray  # a row (α, c) for each monomial


class Polynomials(tuple[Polynomial, ...]):
    """A callable tuple with one Polynomial for each output of a layer."""

    def __call__(self, points: Any) -> Any:
        """The (n_points, n_outputs) values at `points` of shape (n_points, d)."""
        rows = float_array("points", points, "n", self[0].dimension)
        return match_input_type(points, np.stack([values_at(f, rows) for f in self], 1))


@dataclass(frozen=True, repr=False)
class TropicalNetwork:
    """The result of `from_network`: a network as the difference F − G of tropical polynomials.

    `len` is the number of outputs, and indexing or iterating gives each output as a Rational.

    Attributes
    ----------
    numerator, denominator : Polynomials
        F and G. Each is a tuple with a pruned Polynomial for each output, and is callable from
        (n_points, d) points to (n_points, n_outputs) values.
    layers : tuple of TropicalNetwork
        The network up to each Linear layer and its activation. The last is this one.
    earlier : tuple of TropicalNetwork
        `layers` without the last.
    """

    numerator: Polynomials
    denominator: Polynomials
    earlier: tuple["TropicalNetwork", ...] = ()

    @property
    def layers(self) -> tuple["TropicalNetwork", ...]:
        """The network up to each Linear layer and its activation; the last is this one."""
        return (*self.earlier, self)

    def __call__(self, points: Any) -> Any:
        """The (n_points, n_outputs) outputs at `points` of shape (n_points, d).

        A tensor has its further axes flattened, and gives a tensor without gradients.
        """
        rows = points.flatten(1) if isinstance(points, torch.Tensor) and points.ndim > 2 else points
        rows = float_array("points", rows)  # float64, since F and G nearly cancel
        return match_input_type(points, self.numerator(rows) - self.denominator(rows))

    def __len__(self) -> int:
        return len(self.numerator)

    def __getitem__(self, output: int) -> Rational:
        return Rational(self.numerator[output], self.denominator[output])

    def __iter__(self) -> Iterator[Rational]:
        return map(Rational, self.numerator, self.denominator)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(f.numerator)} - {len(f.denominator)}" for f in self)
        return f"<TropicalNetwork; terms of F - G for each output: {sizes}>"


def from_network(network: nn.Module, *, budget: float = BUDGET) -> TropicalNetwork:
    """Converts a ReLU network to a difference F − G of tropical polynomials.

    Parameters
    ----------
    network : torch.nn.Module
        A chain of Linear, ReLU, LeakyReLU, Threshold(t, t) and eval-mode BatchNorm1d layers,
        with d inputs.
    budget : float, default=3_000_000
        A limit on the work, past which a ValueError is raised. It counts the intermediate terms,
        each weighted by the cost of pruning it, which grows with d.

    Returns
    -------
    TropicalNetwork
        Callable like the network, from (n_points, d) to (n_points, n_outputs). It has F as
        `numerator` and G as `denominator`, and indexing gives one output as a Rational.
    """
    layers, pruner = layers_of(network), Pruner(checked("budget", budget, POSITIVE))
    d = layers[0].weight.shape[1]
    pruner.spend(d * d / ENTRIES_PER_TERM)  # F⁰ = x is a matrix of that size
    F, G = list(np.eye(d, d + 1)[:, None]), [np.zeros((1, d + 1))] * d
    done: tuple[TropicalNetwork, ...] = ()
    for weight, bias, threshold, slope in layers:
        pruner.layer += 1
        units = []
        for row, b in zip(weight, bias, strict=True):
            H = add_constant(pruner.weighted_sum(row, F, G), b)  # A₊F + A₋G + b
            new_G = pruner.weighted_sum(row, G, F)  # A₊G + A₋F
            units.append(activated(H, new_G, threshold, slope, pruner))
        F, G = (list(side) for side in zip(*units, strict=True))
        numerator, denominator = Polynomials(map(from_lifted, F)), Polynomials(map(from_lifted, G))
        done = TropicalNetwork(numerator, denominator, done).layers
    return done[-1]


def activated(
    H: Terms, G: Terms, threshold: float, slope: float, pruner: "Pruner"
) -> tuple[Terms, Terms]:
    """The numerator and denominator of s·z + (1 − s)·max(z, t), where z = H − G."""
    if threshold == -np.inf:
        return H, G
    M = pruner.pruned(np.r_[H, add_constant(G, threshold)])
    if slope == 0:
        return M, G
    # It is s·H + (1 − s)·M − G. A part with a negative factor belongs to the denominator.
    factors, parts, zeros = np.array([slope, 1 - slope, -1]), [H, M, G], [np.zeros_like(G[:1])] * 3
    return pruner.weighted_sum(factors, parts, zeros), pruner.weighted_sum(factors, zeros, parts)


def add_constant(terms: Terms, constant: float) -> Terms:
    return np.c_[terms[:, :-1], terms[:, -1] + constant]


def pruning_cost(n_terms: int, dimension: int) -> float:
    """The estimated time to prune, in units of the time for one term in two dimensions."""
    if dimension < hulls.MAX_QHULL_DIMENSION:
        return 100 + n_terms * 5 ** max(dimension - 2, 0)
    return 100 + n_terms * (20 + n_terms + dimension / 10)


@dataclass
class Pruner:
    """Forms and prunes sums of terms, and raises an InputError once they exceed the budget."""

    budget: float
    spent: float = 0
    layer: int = 0

    def spend(self, cost: float) -> None:
        self.spent += cost
        if self.spent > self.budget:
            raise InputError(
                f"the tropical form exceeds its budget of {self.budget:,.0f} terms at layer "
                f"{max(self.layer, 1)}: raise budget (regions and boundaries do not depend on it)"
            )

    def pruned(self, terms: Terms) -> Terms:
        self.spend(pruning_cost(len(terms), terms.shape[1] - 1))
        return terms[hulls.upper_vertices(terms)]

    def weighted_sum(
        self, weights: np.ndarray, if_positive: Sequence[Terms], if_negative: Sequence[Terms]
    ) -> Terms:
        """Σ_j |w_j| P_j, a Minkowski sum, with each P_j chosen by the sign of w_j."""
        self.spend(len(weights))
        sides = zip(weights, if_positive, if_negative, strict=True)
        parts = sorted((abs(w) * (p if w > 0 else n) for w, p, n in sides if w), key=len)
        total = np.zeros((1, if_positive[0].shape[1]))
        for part in parts:
            if min(len(total), len(part)) == 1:  # a translation, which needs no pruning
                total = total + part
            else:
                self.spend(pruning_cost(len(total) * len(part), total.shape[1] - 1))
                terms = pairwise_sums(total, part)
                total = terms[hulls.upper_vertices(terms)]
        return total
