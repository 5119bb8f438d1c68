"""The one path from rows to weights: rows → class geometry → hidden layer → readout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sgai._utils.errors import InputError
from sgai._utils.layers import Layer, zero_linear
from sgai._utils.memory import require
from sgai.geometry.fit import Geometry, decompose_classes
from sgai.geometry.patches import DIRECTIONS_PER_PATCH
from sgai.geometry.products import full_precision
from sgai.geometry.source import RowSource
from sgai.geometry.standardizer import standardize
from sgai.initializers.loading import load_parts
from sgai.initializers.protocol import Part, SlabContext
from sgai.models.inference import FixedLayer, warn_about_rounding
from sgai.models.step_sizes import step_sizes
from sgai.models.trainable import TrainableNetwork
from sgai.options import Method

STEP_SIZE_ROWS, ROUNDING_CHECK_ROWS = 2048, 128


class Built(NamedTuple):
    geometry: Geometry
    network: TrainableNetwork


def build_network(
    source: RowSource, labels: Tensor, classes: Sequence[Any], method: Method
) -> Built:
    """`source` holds finite (n, d) features, and the (n,) `labels` index `classes`."""
    if len(classes) < 2:
        raise InputError(f"a classifier needs 2 or more classes; got one class, {classes[0]!r}")
    initializer, readout = load_parts(method)
    labels, is_fitted = labels.cpu(), method.readout_traits.is_fitted
    require_memory(method.width or least_width(labels, source.n_features, method), source, method)
    standardizer, inputs = standardize(source, method.standardize, centre=is_fitted)

    # Every initialiser gets the geometry, as the baselines take S-GAI's width.
    options = method.geometry_options(len(classes))
    geometry = inputs.cache.at(options, list(classes), inputs.device).remember(
        "geometry", lambda: decompose_classes(inputs, labels, classes, options)
    )
    width = method.width or geometry.n_gates + method.n_linear_units(len(classes))
    require_memory(width, source, method)

    generator = torch.Generator().manual_seed(method.seed)
    context = SlabContext(inputs, labels, method, generator, geometry)
    with full_precision(inputs.device):
        hidden = set_layer(initializer, context, inputs.n_features, width, torch.float32)
        if not all(tensor.isfinite().all() for tensor in hidden):
            raise InputError(
                "the gates' weights overflow float32: lower rho or beta, or standardize"
            )
        activations = replace(context, inputs=inputs.through(FixedLayer(hidden, inputs.device)))
        # A fitted readout's large weights cancel, so they are rounded only after rescaling.
        precision = torch.float64 if is_fitted else torch.float32
        output = set_layer(readout, activations, width, len(classes), precision)
        if not is_fitted:
            return Built(geometry, TrainableNetwork(hidden, output, standardizer))

        assert standardizer is not None
        rows, _ = context.sample(STEP_SIZE_ROWS)
        steps = step_sizes(rows, activations.sample(STEP_SIZE_ROWS)[0].double(), output)
        network = TrainableNetwork(hidden, output, standardizer, steps)
        few = rows[:ROUNDING_CHECK_ROWS]
        warn_about_rounding(hidden, output, few, network.export()(standardizer.undo(few).float()))
        return Built(geometry, network)


def set_layer(
    part: Part, context: SlabContext, n_inputs: int, n_outputs: int, dtype: torch.dtype
) -> Layer:
    layer = zero_linear(n_inputs, n_outputs, dtype)
    part(layer, context)
    return Layer.of(layer)


def least_width(labels: Tensor, n_features: int, method: Method) -> int:
    """The width, as far as it is known before any class is decomposed."""
    sizes = labels.bincount().tolist()
    per_class = method.components * min(method.rank or 1, n_features)
    directions = sum(min(size, per_class) for size in sizes)
    return 2 * (directions + len(sizes) * method.patches * DIRECTIONS_PER_PATCH)


def require_memory(width: int, source: RowSource, method: Method) -> None:
    n_bytes = 16 * width * source.n_features  # the weights, and their temporary copies
    if method.readout == "ridge":
        n_bytes += 16 * width**2  # the normal equations and their factor
    advice = "lower width" if method.width else "lower tau, rank, components or patches"
    require(n_bytes, source.device, f"a network of width {width:,}", advice)
