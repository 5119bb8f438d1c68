"""The paper's hidden layer: a pair of gates for each direction (equation 12), and two controls."""

import math
from dataclasses import dataclass, replace

import torch
from torch import nn
from torch.nn.functional import normalize

from sgai._utils.errors import InputError
from sgai.core.networks import Layer
from sgai.geometry.fit import Geometry, decompose_classes
from sgai.geometry.solvers import solve
from sgai.geometry.spectrum import Cut, Spectrum
from sgai.methods.parts import Context
from sgai.methods.slab import Slab

# On validation rows, a patch's gates did best at twice the sharpness of a class's.
PATCH_SHARPNESS = 2

# The pre-activations are about this small, where sigmoid(t) ≈ ½ + t/4.
LINEAR_RANGE = 0.05


@dataclass(frozen=True)
class SlabContext(Context):
    """For the two layers of the paper's network."""

    geometry: Geometry  # of the hidden layer's inputs
    options: Slab

    first_exponent = -4  # slabs need a smaller penalty than other units


def slabs(layer: nn.Linear, context: SlabContext) -> None:
    """The units, in order: each class's gates, offsets, patches, an unpaired gate, linear units."""
    geometry, (rho, beta) = context.geometry, context.options.rho_and_beta
    units = [gate_pairs(spectrum, rho, beta) for spectrum in geometry.spectra + geometry.offsets]
    units += [gate_pairs(patch, rho, PATCH_SHARPNESS * beta) for patch in geometry.patches]
    if geometry.unpaired:
        weight, bias = gate_pairs(geometry.unpaired.spectrum, rho, beta)
        units.append(Layer(weight[:1], bias[:1]))
    if context.options.readout_traits.needs_linear_units:
        units.append(linear_units(geometry))
    hidden = Layer.stack(units)
    require_width(layer.out_features, len(hidden.bias), context)
    hidden.copy_into(layer)


def gate_pairs(spectrum: Spectrum, rho: float, beta: float) -> Layer:
    """Units 2i and 2i + 1 are sigmoid(β(ρ ∓ z_i)): both are open inside the slab |z_i| < ρ."""
    slopes = (beta * spectrum.directions / spectrum.scales[:, None]).float()
    pairs = torch.stack([-slopes, slopes], dim=1).flatten(0, 1)  # (2m, d)
    # From the rounded weights, so that each slab stays centred on the mean.
    return Layer(pairs, (beta * rho - pairs.double() @ spectrum.mean.double()).float())


def require_width(width: int, nearest: int, context: SlabContext) -> None:
    """`nearest` is the number of units that the geometry gives, as near to `width` as it can."""
    options = context.options
    if nearest > width:
        raise InputError(
            f"width={width} is too small: init=sgai needs at least {nearest} here, with a pair of "
            f"gates for each {'component' if options.components > 1 else 'class'}"
            + (f" and those of patches={options.patches}" if options.patches else "")
            + (" and a linear unit for each" if options.readout_traits.needs_linear_units else "")
        )
    if nearest < width:
        raise InputError(
            f"width={width} is too large: init=sgai has directions for at most {nearest} units in "
            "this data" + (f" at rank={options.rank}" if options.rank else "")
        )


def linear_units(geometry: Geometry) -> Layer:
    """The rows must be centred on their overall mean, which keeps these units linear."""
    means = torch.stack([spectrum.mean.double() for spectrum in geometry.spectra])
    return Layer((linear_slope(geometry) * normalize(means)).float(), torch.zeros(len(means)))


def linear_slope(geometry: Geometry) -> float:
    """The length of each unit's weights: small enough for the rows furthest from the centre."""
    variance = max(spectrum.total_variance for spectrum in geometry.spectra)
    offset = max(float(spectrum.mean.double().norm()) for spectrum in geometry.spectra)
    return LINEAR_RANGE / math.sqrt(variance + offset**2)


def shuffled(layer: nn.Linear, context: SlabContext) -> None:
    """S-GAI on shuffled labels. It keeps all of the method but what the classes add.

    The output layer is made as for S-GAI: the mean readout's is the same, and a fitted one gets the
    true labels.
    """
    target = context.target[torch.randperm(len(context.target), generator=context.generator)]
    # At the same τ, mixed classes would keep more directions, and the network would be wider.
    options = context.options.geometry_options(len(target.classes))
    inputs = replace(context.inputs, cache=context.inputs.cache.at("shuffled", target.values))
    geometry = decompose_classes(inputs, target, replace(options, n_gates=layer.out_features))
    slabs(layer, replace(context, target=target, geometry=geometry))


def pca(layer: nn.Linear, context: SlabContext) -> None:
    """Units sigmoid(β(z − offset)) on the directions of all rows together, cut at τ.

    Where those are fewer than the width, they are reused at evenly spaced quantiles of a normal z.
    """
    options, all_rows = context.options, torch.arange(len(context.inputs))
    ((_, spectrum),) = solve(context.inputs, [all_rows], Cut(options.tau), options.solver)
    units = torch.arange(layer.out_features)
    direction, repeat = units % spectrum.rank, units // spectrum.rank
    offsets = torch.special.ndtri((repeat + 0.5) / math.ceil(len(units) / spectrum.rank))
    _, beta = options.rho_and_beta
    weight = (beta * spectrum.directions / spectrum.scales[:, None]).float()[direction]
    Layer(weight, -weight.double() @ spectrum.mean.double() - beta * offsets).copy_into(layer)
