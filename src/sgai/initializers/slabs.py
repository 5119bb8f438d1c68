"""`init=sgai`: each direction becomes a pair of gates, both open inside a slab (equation 12)."""

import torch
from torch import nn

from sgai._utils.errors import InputError
from sgai._utils.layers import Layer
from sgai.geometry.spectrum import Spectrum
from sgai.initializers.linear_units import linear_units
from sgai.initializers.protocol import SlabContext

# On validation rows, a patch's gates did best at twice the sharpness of a class's.
PATCH_SHARPNESS = 2


def initialize(layer: nn.Linear, context: SlabContext) -> None:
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
