"""The one path from rows to weights: rows → class geometry → hidden layer → readout."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sgai._utils.devices import CPU, geometry_device
from sgai._utils.errors import InputError
from sgai._utils.layers import Layer, zero_linear
from sgai._utils.memory import require
from sgai.geometry.fit import Geometry, decompose_classes
from sgai.geometry.patches import DIRECTIONS_PER_PATCH
from sgai.geometry.preparation import usable_rows
from sgai.geometry.products import full_precision
from sgai.geometry.source import RowSource, sample
from sgai.geometry.standardizer import Standardizer, standardize
from sgai.geometry.weights import row_weights
from sgai.initializers.loading import load_parts
from sgai.initializers.protocol import Part, SlabContext
from sgai.models.auto.network import auto_layers
from sgai.models.inference import FixedLayer, warn_about_rounding
from sgai.models.step_sizes import step_sizes
from sgai.models.trainable import TrainableNetwork
from sgai.options import Method
from sgai.readouts.ridge import ridge_bytes

STEP_SIZE_ROWS, AUTO_STEP_SIZE_ROWS, ROUNDING_CHECK_ROWS = 2048, 256, 128
OUTPUT_BYTES = 64  # for each weight of the output layer, which has several copies in float64


class Built(NamedTuple):
    geometry: Geometry | None  # init=auto decomposes no class
    network: TrainableNetwork
    decomposition_seconds: float = 0.0  # which a baseline spends only to learn its width


def build_network(
    source: RowSource,
    labels: Tensor,
    classes: Sequence[Any],
    method: Method,
    sample_weight: Any = None,
) -> Built:
    """`source` holds finite (n, d) features, and the (n,) `labels` index `classes`.

    The (n,) `sample_weight`, times `method.class_weight`, reaches the parts as `inputs.weights`.
    If `source` has several ranks, all must call this. They get the same network, on the CPU.
    """
    if len(classes) < 2:
        raise InputError(f"a classifier needs 2 or more classes; got one class, {classes[0]!r}")
    source = replace(source, device=geometry_device(source.device))
    weights = row_weights(labels, classes, method.class_weight, sample_weight)
    source, labels = usable_rows(source, labels, classes, weights, keeps_outliers=method.is_auto)
    if not method.is_auto:
        return slab_network(source, labels, classes, method)
    source = replace(source, device=CPU)
    with full_precision(CPU):
        layers = source.ranks.from_first(lambda: auto_layers(source.alone(), labels, method.seed))
        return Built(None, trainable(*layers, source, method))


def slab_network(
    source: RowSource, labels: Tensor, classes: Sequence[Any], method: Method
) -> Built:
    initializer, readout = load_parts(method)
    is_fitted = method.readout_traits.is_fitted
    least = method.width or least_width(labels, source.n_features, method)
    require_memory(least, len(classes), source, method)
    standardizer, inputs = standardize(source, method.standardize, labels, centre=is_fitted)

    # Every initialiser gets the geometry, as the baselines take S-GAI's width.
    options = method.geometry_options(len(classes))
    started = time.perf_counter()
    geometry = inputs.cache.at(options, list(classes), inputs.device, inputs.ranks.size).remember(
        "geometry", lambda: decompose_classes(inputs, labels, classes, options)
    )
    seconds = time.perf_counter() - started
    width = method.width or geometry.n_gates + method.n_linear_units(len(classes))
    require_memory(width, len(classes), source, method)

    generator = torch.Generator().manual_seed(method.seed)
    context = SlabContext(inputs, labels, method, generator, geometry)
    with full_precision(inputs.device):
        hidden = set_layer(initializer, context, inputs.n_features, width, torch.float32)
        hidden = source.ranks.from_first(lambda: hidden)  # the ranks sum its activations
        if not all(tensor.isfinite().all() for tensor in hidden):
            raise InputError(
                "the gates' weights overflow float32: lower rho or beta, or standardize"
            )
        activations = replace(context, inputs=inputs.through(FixedLayer(hidden, inputs.device)))
        # A fitted readout's large weights cancel, so they are rounded only after rescaling.
        precision = torch.float64 if is_fitted else torch.float32
        output = set_layer(readout, activations, width, len(classes), precision)
        return Built(geometry, trainable(hidden, output, standardizer, source, method), seconds)


def trainable(
    hidden: Layer,
    output: Layer,
    standardizer: Standardizer | None,
    source: RowSource,
    method: Method,
) -> TrainableNetwork:
    """The same network on all ranks. After a fitted readout, it has step sizes for training."""
    if not method.readout_traits.is_fitted:
        return source.ranks.from_first(lambda: TrainableNetwork(hidden, output, standardizer))
    assert standardizer  # a fitted readout's rows are at least centred
    inputs = source.through(standardizer)
    size = AUTO_STEP_SIZE_ROWS if method.is_auto else STEP_SIZE_ROWS
    some = sample(torch.arange(len(inputs)), size, method.seed)
    rows = inputs.take_together(some[: inputs.chunk_rows]).cpu()
    activations = inputs.through(FixedLayer(hidden, inputs.device)).take_together(some)
    steps = step_sizes(rows, activations.cpu().double(), output)
    network = source.ranks.from_first(lambda: TrainableNetwork(hidden, output, standardizer, steps))
    if source.ranks.rank == 0:
        few = rows[:ROUNDING_CHECK_ROWS]
        warn_about_rounding(hidden, output, few, network.export()(standardizer.undo(few).float()))
    return network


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


def require_memory(width: int, n_classes: int, source: RowSource, method: Method) -> None:
    """The layers are made in main memory, and the ridge readout is solved on the rows' device."""
    hidden = 16 * width * source.n_features  # with its temporary copies
    sampled = 24 * width * min(len(source), STEP_SIZE_ROWS)  # a sample's activations
    needs = [(CPU, hidden + sampled + OUTPUT_BYTES * width * n_classes)]
    if method.readout == "ridge":
        solving = ridge_bytes(len(source), width, n_classes)
        needs.append((source.device, hidden + 8 * width * n_classes + solving))
    advice = "lower width" if method.width else "lower tau, rank, components or patches"
    for device, n_bytes in sorted(needs, key=lambda need: -need[1]):
        require(n_bytes, device, f"a network of width {width:,} for {n_classes:,} classes", advice)
