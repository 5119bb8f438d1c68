"""The output layers that follow from the class geometry, with nothing to solve."""

import math
from statistics import median

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sgai._utils.errors import warn
from sgai.core.networks import Layer
from sgai.core.target import log_factors
from sgai.geometry.fit import Geometry
from sgai.linear.calibration import calibrate
from sgai.methods.options import INITIALIZERS, initializer_traits
from sgai.methods.parts import UserFunction, built_in
from sgai.methods.slab.gates import SlabContext, linear_slope

MIN_ROWS_PER_DIRECTION = 4

CALIBRATION_ROWS = 2048


def mean(layer: nn.Linear, context: SlabContext) -> None:
    """A class's logit is the mean of its own gates.

    A plain sum would favour the class of highest rank. A baseline's units belong to no class, so it
    gets a random output layer.
    """
    if random_output := initializer_traits(context.options.init).output:
        built_in(INITIALIZERS[random_output].function)(layer, context)
        return
    geometry = context.geometry
    if context.options.init == "sgai" and context.inputs.ranks.rank == 0:
        warn_about_few_rows(geometry)
    owners = torch.repeat_interleave(2 * torch.tensor(geometry.ranks)).tolist()  # (H,) classes
    if geometry.unpaired:
        owners.append(geometry.unpaired.owner)
    layer.weight[owners, range(len(owners))] = 1
    layer.weight.div_(layer.weight.sum(1, keepdim=True))
    layer.bias.copy_(log_factors(geometry.classes, context.options.class_weight))


def warn_about_few_rows(geometry: Geometry) -> None:
    """Directions from few rows fit only those rows, and gates cannot see what lies outside them.

    A new row then has a small z in every class's slabs, so all gates are open.
    """
    if median(s.n_rows / s.rank for s in geometry.spectra) < MIN_ROWS_PER_DIRECTION:
        warn(
            f"most classes have under {MIN_ROWS_PER_DIRECTION} rows for each direction. New rows "
            "then lie inside the slabs of every class, and readout=mean starts poorly: use "
            "readout=ridge"
        )


def gaussian(layer: nn.Linear, context: SlabContext) -> None:
    """The logits are the log-likelihoods of one Gaussian per class.

    Class k has variance max(σ_i², δ) along its kept directions, and all classes have δ elsewhere.
    The term ‖x‖² is then the same for every class, and what is left is linear in x and in the z_i².
    """
    totals = context.target.strata.bincount(context.inputs.weights)
    weight, bias = log_likelihoods(context.geometry, totals, *context.options.rho_and_beta)
    activations, target = context.sample(CALIBRATION_ROWS)
    weights = context.inputs.weights_of(context.sampled_indices(CALIBRATION_ROWS))
    # Real classes have heavier tails than a Gaussian, so its logits are far too confident.
    gains = calibrate(linear(activations.double(), weight, bias), target, weights).gains
    Layer(gains[:, None] * weight, gains * bias).copy_into(layer)


def log_likelihoods(geometry: Geometry, totals: Tensor, rho: float, beta: float) -> Layer:
    """`totals` holds each class's number of rows, or their weight, and gives the prior."""
    spectra = geometry.spectra
    delta = sum(float(s.scales[-1]) ** 2 for s in geometry.subspaces or spectra) / len(spectra)

    # A pair's sum is 2·sigmoid(u) + sigmoid″(u)·β²·z² + O(z⁴), for u = βρ.
    level = 1 / (1 + math.exp(-beta * rho))
    curvature = level * (1 - level) * (1 - 2 * level) * beta**2
    blocks, constants = [], []
    for spectrum, total in zip(spectra, totals.tolist(), strict=True):
        excess = (spectrum.scales.double().square() / delta).clamp_min(1)  # λ̃_i / δ
        pair_weights = (excess - 1) / 2 / curvature  # ½σ²(1/δ − 1/λ̃) z², through the pair
        blocks.append(pair_weights.repeat_interleave(2)[None])
        log_prior = math.log(total)
        constants.append(log_prior - excess.log().sum() / 2 - 2 * level * pair_weights.sum())

    lengths = torch.stack([spectrum.mean.double().norm() for spectrum in spectra])
    linear_weights = 4 * lengths / (linear_slope(geometry) * delta)  # μᵀx / δ, through the unit
    unpaired = lengths.new_zeros(len(spectra), int(bool(geometry.unpaired)))  # it gives no z²
    weight = torch.cat([torch.block_diag(*blocks), unpaired, linear_weights.diag()], dim=1)
    bias = torch.stack(constants) - lengths.square() / (2 * delta) - linear_weights / 2
    return Layer(weight, bias)


def none(layer: nn.Linear, context: SlabContext) -> None:
    """The initialiser sets the output layer too."""
    if initializer_traits(context.options.init).function:
        mean(layer, context)  # each built-in initialiser's own output layer
    else:
        UserFunction("init", context.options.init)(layer, context)
