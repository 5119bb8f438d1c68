"""Solves the layer that gives the logits."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai._utils.layers import Layer, zero_linear
from sgai._utils.memory import require
from sgai.geometry.source import RowSource
from sgai.geometry.weights import row_weights
from sgai.initializers.protocol import Context, Part
from sgai.models.layerwise.passes import Passes
from sgai.options import Method
from sgai.options.layerwise import ALL
from sgai.readouts.ridge import ridge_bytes

# A class with no row in the sample starts this far below the mean logit.
ABSENT_CLASS_MARGIN = 5
MAX_SPARE_OUTPUTS = 10  # or as many as there are classes
IMAGENET_CLASSES = 1000  # the default head of torchvision's and timm's models


def require_logits(passes: Passes, layers: Sequence[str] | None, n_classes: int | None) -> None:
    """Refuses outputs that are plainly no logits of the labels' classes.

    Outputs beyond the last label may be classes that the sample lacks, so a few are allowed,
    unless `n_classes` is known.
    """
    trace, last = passes.trace, max(int(group.labels.max()) for group in passes.sample)
    n_logits = trace.n_logits
    if n_classes not in (None, n_logits):
        raise InputError(f"the model gives {n_logits} logits, but the data has {n_classes} classes")
    n_classes = n_classes or last + 1
    if n_classes > max(n_logits, 2):
        raise InputError(
            f"the labels go up to {last}, but the model gives {n_logits} logits, for the "
            f"classes 0 to {max(n_logits, 2) - 1}"
        )
    if n_logits <= n_classes or layers not in (None, ALL):
        return
    found = f"the model gives {n_logits:,} outputs for {n_classes:,} classes"
    if passes.sample[0].numbers_per_row in trace.output_sizes:
        raise InputError(
            f"{found}, and returns as many numbers as it takes, like an autoencoder: only a "
            "classifier can be set. To set some layers anyway, name them in layers"
        )
    is_few = n_logits - n_classes <= max(n_classes, MAX_SPARE_OUTPUTS)
    if layers is None and not is_few and n_logits != IMAGENET_CLASSES:
        raise InputError(
            f"{found}, so they are hardly those classes' logits: give its last layer "
            f'{n_classes:,} outputs, or pass layers="all" or the names of the layers to set'
        )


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
