"""Solves the layer that gives the logits, and calibrates it on rows that no layer has seen.

The readout calibrates on its own folds. But hidden layers that were set from those rows' labels
separate them better than new rows, most of all where the rows are few or noise.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, linear

from sgai._utils.devices import CPU
from sgai._utils.errors import InputError
from sgai._utils.matrices import zero_linear
from sgai._utils.memory import require
from sgai.core.duplicates import first_duplicates
from sgai.core.networks import Layer, logits_of
from sgai.core.scaling import Standardizer
from sgai.core.source import RowSource
from sgai.core.splitter import Splitter
from sgai.core.target import Target
from sgai.geometry.receptive_fields import mean_fields
from sgai.linear.calibration import fit_gains, shares_of
from sgai.linear.ridge import ridge_bytes
from sgai.methods.layerwise import ALL, LayerwiseOptions
from sgai.methods.layerwise.passes import Passes
from sgai.methods.layerwise.sample import MIN_ROWS, Examples
from sgai.methods.layerwise.tracing import Call
from sgai.methods.parts import Context, Part

# A class with no row in the sample starts this far below the mean logit.
ABSENT_CLASS_MARGIN = 5
MAX_SPARE_OUTPUTS = 10  # or as many as there are classes
IMAGENET_CLASSES = 1000  # the default head of torchvision's and timm's models

PROBE_ROWS, MIN_COSINE = 16, 0.95

# With more rows for each input of the hidden layers, they cannot learn enough noise to matter.
MAX_ROWS_PER_INPUT = 50
# A smaller drop of the held-out log loss is not worth a change.
MIN_LOSS_DROP = 0.01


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
    readout: Part, features: Tensor, labels: Tensor, n_outputs: int, options: LayerwiseOptions
) -> Layer:
    """The float64 layer for (n, H) features, which this overwrites."""
    target, (n_rows, width), seed = (
        Target.of(labels, len(labels)),
        features.shape,
        options.seed or 0,
    )
    n_bytes = ridge_bytes(n_rows, width, target.n_outputs) + 32 * width * n_outputs
    work = f"a readout from {width:,} features to {n_outputs:,} logits"
    require(n_bytes, features.device, work, "lower max_rows")
    # The penalty is the same for all features, and must not vanish beside their rounding.
    standardizer = Standardizer.isotropic(features)
    features.sub_(standardizer.shift).div_(standardizer.scale)
    source = RowSource(features, features.device, weights=target.weights(options.class_weight))
    solved, generator = zero_linear(width, target.n_outputs, torch.float64), torch.Generator()
    readout(solved, Context(source, target, seed, generator.manual_seed(seed), options.refits))
    classes = torch.tensor(target.classes)
    return for_all_outputs(standardizer.fold_into(Layer.of(solved)), classes, n_outputs)


def for_all_outputs(solved: Layer, classes: Tensor, n_outputs: int) -> Layer:
    """`solved` has a row for each of `classes`. A single output is the log-odds of class 1."""
    if n_outputs == 1:
        return Layer(*(tensor[1:] - tensor[:1] for tensor in solved))
    weight = solved.weight.mean(0).repeat(n_outputs, 1)
    bias = (solved.bias.mean() - ABSENT_CLASS_MARGIN).repeat(n_outputs)
    weight[classes], bias[classes] = solved
    return Layer(weight, bias)


class Pooling(NamedTuple):
    """How a model gets its logits from a head that gives an output at each position or token."""

    position: int | None = None  # None for the mean over all of them
    factor: float = 1.0  # above 1 for a sum


def find_pooling(passes: Passes, head: Call) -> Pooling | None:
    """Replaces the head's outputs by noise, and sees what the logits follow, if anything."""
    if len(head.input_shape) == 2 or head.positions == 1:
        return Pooling()
    probes = []

    def replace(layer: nn.Module, args: Any, output: Tensor) -> Tensor:
        noise = torch.randn(output.shape) / 10  # small enough that a softmax is nearly linear
        units_last = noise if isinstance(layer, nn.Linear) else noise.movedim(1, -1)
        probe = units_last.movedim(head.row_axis or 0, 0).flatten(1, -2)  # (n, positions, logits)
        probes.append(probe)
        return noise.to(output)

    with head.layer.register_forward_hook(replace):
        logits = logits_of(passes.run(passes.first_rows(PROBE_ROWS))).float().cpu()
    given = centred(logits.view(PROBE_ROWS, -1))
    for position in (None, 0, -1):
        expected = centred(probes[0].mean(1) if position is None else probes[0][:, position])
        if cosine_similarity(given, expected, dim=0) > MIN_COSINE:
            return Pooling(position, max(round(float(given.norm() / expected.norm())), 1))
    return None


def head_outputs(passes: Passes, n_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The head's features, its logits before any softmax, and the labels, all on the CPU."""
    head = passes.trace.head
    if head is None or (pooling := find_pooling(passes, head)) is None:
        raise InputError("no layer gives the logits")
    layer = head.layer
    reduce = partial(mean_fields, layer, position=pooling.position)
    features, labels = passes.inputs_of(head, n_rows, reduce)
    bias = None if layer.bias is None else layer.bias.float()
    logits = pooling.factor * linear(features, layer.weight.flatten(1).float(), bias)
    return features.cpu(), logits.cpu(), labels


def centred(logits: Tensor) -> Tensor:
    """Without what a log-softmax adds to each row, or a sigmoid to a single logit."""
    return (logits - logits.mean(1 if logits.shape[1] > 1 else 0, keepdim=True)).flatten()


class Shrinkage(NamedTuple):
    """Moves logits towards the log of the classes' shares."""

    factor: float = 1.0
    log_shares: Tensor | None = None  # (outputs,), or the log-odds for a single output

    def __call__(self, head: Layer) -> Layer:
        if self.log_shares is None:
            return head
        return Layer(self.factor * head.weight, self.log_shares.lerp(head.bias, self.factor))


def fit_shrinkage(
    sample: list[Examples],
    logits_after_fit: Callable[[list[Examples], list[Examples]], Tensor],
    options: LayerwiseOptions,
) -> Shrinkage:
    """`logits_after_fit(rows, held_out)` sets all layers from `rows`, and scores `held_out`."""
    sizes = [len(group.labels) for group in sample]
    labels = torch.cat([group.labels for group in sample])
    starts = torch.tensor([0, *sizes]).cumsum(0)
    firsts = torch.cat([first_copies(g) + start for g, start in zip(sample, starts, strict=False)])
    folds, multiples = Splitter(labels, firsts).sampled_folds(options.seed or 0)

    def rows(mask: Tensor) -> list[Examples]:
        parts = zip(sample, mask.split(sizes), strict=True)
        return [group.take(chosen) for group, chosen in parts if chosen.any()]

    scored, held = [], []
    for fold in folds:
        is_held = torch.zeros(len(labels), dtype=torch.bool).index_fill_(0, fold, True)
        is_fitted = ~is_held
        if is_fitted.sum() >= MIN_ROWS and len(labels[is_fitted].unique()) > 1:
            scored.append(logits_after_fit(rows(is_fitted), rows(is_held)))
            held.append(is_held.nonzero()[:, 0])
    if not scored:
        return Shrinkage()
    weights = Target.of(labels, len(labels)).weights(options.class_weight)
    weights = torch.ones(len(labels), dtype=torch.float64) if weights is None else weights
    logits, order = torch.cat(scored).double(), torch.cat(held)
    counts = labels.bincount(weights, max(logits.shape[1], 2))
    target = Target.numbered(labels[order], len(counts)).smoothed()
    return best_shrinkage(logits, target, shares_of((weights * multiples)[order], target), counts)


def first_copies(group: Examples) -> Tensor:
    """For each row, the first one that equals it. Copies must stay in one fold."""
    columns = [x.reshape(len(x), -1).float() for x in group.inputs.values()]
    features = columns[0] if len(columns) == 1 else torch.cat(columns, 1)
    return first_duplicates(RowSource(features, CPU), group.labels)


def best_shrinkage(logits: Tensor, target: Target, shares: Tensor, counts: Tensor) -> Shrinkage:
    """`counts` has each class's total weight."""
    log_shares = counts.clamp_min(math.exp(-5)).log()
    log_shares -= log_shares.mean()
    if is_single := logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)

    # Above 0, so that the head still ranks the rows, and passes gradients back.
    scores, bounds = (logits - log_shares)[None], (math.log(0.01), 0)
    factor, loss = fit_gains(scores, target, shares, log_shares, log_bounds=bounds)
    if not loss < target.row_losses(logits) @ shares - MIN_LOSS_DROP:
        return Shrinkage()
    return Shrinkage(float(factor), log_shares.diff() if is_single else log_shares)
