"""One hidden unit for each class, held in the sigmoid's linear range, that gives μᵀx."""

import math

import torch
from torch.nn.functional import normalize

from sgai._utils.layers import Layer
from sgai.geometry.fit import Geometry

# The pre-activations are about this small, where sigmoid(t) ≈ ½ + t/4.
LINEAR_RANGE = 0.05


def linear_units(geometry: Geometry) -> Layer:
    """The rows must be centred on their overall mean, which keeps these units linear."""
    means = torch.stack([spectrum.mean.double() for spectrum in geometry.spectra])
    return Layer((linear_slope(geometry) * normalize(means)).float(), torch.zeros(len(means)))


def linear_slope(geometry: Geometry) -> float:
    """The length of each unit's weights: small enough for the rows furthest from the centre."""
    variance = max(spectrum.total_variance for spectrum in geometry.spectra)
    offset = max(float(spectrum.mean.double().norm()) for spectrum in geometry.spectra)
    return LINEAR_RANGE / math.sqrt(variance + offset**2)
