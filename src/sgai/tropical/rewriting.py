"""Builds a network from a rational function, and rescales a network to integer weights."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import nn

from sgai._utils.checks import POSITIVE_COUNT, checked
from sgai._utils.errors import InputError
from sgai.tropical.layers import Layer, layers_of, network_of
from sgai.tropical.polynomials import Polynomial, Rational, as_rational, lifted

MAX_TERMS = 5_000  # the second layer is a dense matrix of about that many rows and columns

# max(a, b) = relu(a − b) + relu(b) − relu(−b)
PAIR_TO_UNITS, UNITS_TO_MAXIMUM = np.array([[1, -1], [0, 1], [0, -1]]), np.array([1, 1, -1])


def to_network(function: Polynomial | Rational) -> nn.Sequential:
    """Builds a ReLU network that computes a tropical polynomial or rational function.

    Parameters
    ----------
    function : Polynomial or Rational
        In d variables. Numerator and denominator may have 5,000 terms together, where a
        Polynomial has a denominator of one term.

    Returns
    -------
    torch.nn.Sequential
        In float64, from (n_points, d) to (n_points, 1). It has ⌈log₂ r⌉ + 1 Linear layers, where r
        is the number of terms in the longer of numerator and denominator.
    """
    if not isinstance(function, Polynomial | Rational):
        raise InputError("to_network takes a Polynomial or a Rational, such as one output, f[0]")
    rational = as_rational(function, function.dimension)
    # Each row is one argument of a maximum, as an affine function of the latest layer's outputs.
    sides = [lifted(rational.numerator), lifted(rational.denominator)]
    if not 0 < len(sides[0]) <= MAX_TERMS - len(sides[1]):
        n_terms = " and ".join(f"{len(side):,}" for side in sides)
        raise InputError(f"to_network takes 1 to {MAX_TERMS:,} terms in all; got {n_terms}")
    layers = []
    while max(map(len, sides)) > 1:
        pairs = [np.r_[s, s[-1:]][: len(s) + len(s) % 2].reshape(-1, 2, s.shape[1]) for s in sides]
        units = (PAIR_TO_UNITS @ np.concatenate(pairs)).reshape(-1, sides[0].shape[1])
        layers.append(Layer(units[:, :-1], units[:, -1], 0.0))
        maxima = block_diag(*[UNITS_TO_MAXIMUM] * (len(units) // 3))
        sides = np.split(np.c_[maxima, np.zeros(len(maxima))], [len(pairs[0])])
    difference = sides[0] - sides[1]
    return network_of([*layers, Layer(difference[:, :-1], difference[:, -1])])


class Scaled(NamedTuple):
    """The result of `with_integer_weights`, as a named tuple.

    Attributes
    ----------
    network : torch.nn.Sequential
        In float64, with integer weights. Its biases, thresholds and slopes need not be integers.
    scale : float
        The factor by which its outputs are scaled. Multiply a decision level by it too.
    """

    network: nn.Sequential
    scale: float


def with_integer_weights(network: nn.Module, *, denominator: int = 10**6) -> Scaled:
    """Rounds a network's weights, and scales each layer so that they become integers.

    Parameters
    ----------
    network : torch.nn.Module
        A chain of Linear, ReLU, LeakyReLU, Threshold(t, t) and eval-mode BatchNorm1d layers,
        with d inputs.
    denominator : int, default=10**6
        The weights are rounded to multiples of 1 / denominator. Biases and slopes are not
        rounded. A BatchNorm is first folded into a Linear layer.

    Returns
    -------
    Scaled
        The named tuple (`network`, `scale`). The new network, in float64, computes `scale` times
        the output of the rounded one.
    """
    denominator = checked("denominator", denominator, POSITIVE_COUNT)
    layers, scale = [], 1.0
    for weight, bias, threshold, slope in layers_of(network):
        if not np.abs(weight).max() * denominator < 2**53:
            raise InputError(f"denominator={denominator} gives integers too large for float64")
        integers = np.rint(weight * denominator).astype(np.int64)
        common = int(np.gcd.reduce(integers, axis=None, initial=denominator))
        scale *= denominator // common
        if scale > torch.finfo(torch.float64).max ** 0.9:
            raise InputError("the scale overflows at this depth: give a smaller denominator")
        layers.append(Layer(integers // common, scale * bias, scale * threshold, slope))
    return Scaled(network_of(layers), scale)
