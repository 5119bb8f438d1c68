"""Solves the layer that gives the logits."""

import math

import torch
from torch import Tensor

from sgai._utils.layers import Layer, zero_linear
from sgai._utils.memory import require
from sgai.geometry.source import RowSource
from sgai.geometry.weights import row_weights
from sgai.initializers.protocol import Context, Part
from sgai.options import Method
from sgai.readouts.ridge import ridge_bytes

# A class with no row in the sample starts this far below the mean logit.
ABSENT_CLASS_MARGIN = 5


def solve_head(
    readout: Part, features: Tensor, labels: Tensor, n_outputs: int, method: Method
) -> Layer:
    """The float64 layer for (n, H) features, which this overwrites."""
    classes, indices = labels.unique(return_inverse=True)
    n_rows, width = features.shape
    n_bytes = ridge_bytes(n_rows, width, len(classes)) + 32 * width * n_outputs
    work = f"a readout from {width:,} features to {n_outputs:,} logits"
    require(n_bytes, features.device, work, "lower max_rows")
    mean = features.mean(0)
    features -= mean
    # The penalty is the same for all features, and must not vanish beside their rounding.
    scale = float(features.norm()) / math.sqrt(features.numel()) or 1.0
    features /= scale

    solved = zero_linear(width, len(classes), torch.float64)
    generator = torch.Generator().manual_seed(method.seed)
    weights = row_weights(indices, classes.tolist(), method.class_weight)
    source = RowSource(features, features.device, weights=weights)
    readout(solved, Context(source, indices, method, generator))
    weight, bias = Layer.of(solved)
    weight = weight / scale
    return for_all_outputs(Layer(weight, bias - weight @ mean.cpu().double()), classes, n_outputs)


def for_all_outputs(solved: Layer, classes: Tensor, n_outputs: int) -> Layer:
    """`solved` has a row for each of `classes`. A single output is the log-odds of class 1."""
    if n_outputs == 1:
        return Layer(*(tensor[1:] - tensor[:1] for tensor in solved))
    weight = solved.weight.mean(0).repeat(n_outputs, 1)
    bias = (solved.bias.mean() - ABSENT_CLASS_MARGIN).repeat(n_outputs)
    weight[classes], bias[classes] = solved
    return Layer(weight, bias)
