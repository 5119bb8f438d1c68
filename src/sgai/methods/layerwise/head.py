"""Solves the layer that gives the logits or the quantities."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from sgai._utils.matrices import zero_linear
from sgai._utils.memory import require
from sgai.core.networks import Layer
from sgai.core.scaling import Standardizer
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.linear.ridge import ridge_bytes
from sgai.methods.layerwise import LayerwiseOptions
from sgai.methods.parts import Context, Part

# A class with no row in the sample starts this far below the mean logit.
ABSENT_CLASS_MARGIN = 5


def solve_head(
    readout: Part,
    features: Tensor,
    target: Target,
    n_outputs: int,
    options: LayerwiseOptions,
    max_norm: float = math.inf,
) -> Layer:
    """The float64 layer for (n, H) features, which this overwrites.

    `max_norm` limits the weights of a quantity of unit variance.
    """
    (n_rows, width), seed, units = features.shape, options.seed or 0, None
    if target.task == "classification":  # without the classes that the sample lacks
        target = Target.of(target.values, n_rows)
    elif target.task == "regression":
        target, units = in_unit_variance(target)
    n_bytes = ridge_bytes(n_rows, width, target.n_outputs) + 32 * width * n_outputs
    work = f"a readout from {width:,} features to {n_outputs:,} logits"
    require(n_bytes, features.device, work, "lower max_rows")
    # The penalty is the same for all features, and must not vanish beside their rounding.
    standardizer = Standardizer.isotropic(features)
    features.sub_(standardizer.shift).div_(standardizer.scale)
    source = RowSource(features, features.device, weights=target.weights(options.class_weight))
    solved, generator = zero_linear(width, target.n_outputs, torch.float64), torch.Generator()
    generator.manual_seed(seed)
    max_norm *= float(standardizer.scale[0])
    readout(solved, Context(source, target, seed, generator, options.refits, max_norm=max_norm))
    layer = standardizer.fold_into(Layer.of(solved))
    if units is not None:
        return Layer(layer.weight * units.scale[:, None], units.undo(layer.bias))
    if target.task == "multilabel":
        return layer
    return for_all_outputs(layer, torch.tensor(target.classes), n_outputs)


def in_unit_variance(target: Target) -> tuple[Target, Standardizer]:
    deviations, means = torch.std_mean(target.values, 0)
    units = Standardizer(means, deviations.where(deviations > 0, 1))
    return replace(target, values=units(target.values)), units


def for_all_outputs(solved: Layer, classes: Tensor, n_outputs: int) -> Layer:
    """`solved` has a row for each of `classes`. A single output is the log-odds of class 1."""
    if n_outputs == 1:
        return Layer(*(tensor[1:] - tensor[:1] for tensor in solved))
    weight = solved.weight.mean(0).repeat(n_outputs, 1)
    bias = (solved.bias.mean() - ABSENT_CLASS_MARGIN).repeat(n_outputs)
    weight[classes], bias[classes] = solved
    return Layer(weight, bias)
