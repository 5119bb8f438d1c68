"""`readout=gaussian`: the logits are the log-likelihoods of one Gaussian per class.

Class k has variance max(σ_i², δ) along its kept directions, and all classes have δ elsewhere. The
term ‖x‖² is then the same for every class, and what is left is linear in x and in the z_i².
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sgai._utils.layers import Layer
from sgai.geometry.fit import Geometry
from sgai.initializers.linear_units import linear_slope
from sgai.initializers.protocol import SlabContext
from sgai.readouts.calibration import calibrate

CALIBRATION_ROWS = 2048


def initialize(layer: nn.Linear, context: SlabContext) -> None:
    totals = context.labels.bincount(context.inputs.weights)
    weight, bias = log_likelihoods(context.geometry, totals, *context.options.rho_and_beta)
    activations, labels = context.sample(CALIBRATION_ROWS)
    weights = context.inputs.weights_of(context.sampled_indices(CALIBRATION_ROWS))
    # Real classes have heavier tails than a Gaussian, so its logits are far too confident.
    gain = calibrate(linear(activations.double(), weight, bias), labels, weights).gain
    Layer(gain * weight, gain * bias).copy_into(layer)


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
