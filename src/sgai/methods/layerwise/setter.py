"""Gives an initialiser or a readout the inputs of one layer, and writes what it returns."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgai._utils.devices import geometry_device
from sgai._utils.matrices import zero_linear
from sgai._utils.progress import progress_bar
from sgai._utils.user_code import name_of
from sgai.core.networks import Layer
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.geometry.receptive_fields import Convolution, Weighted, mean_fields, receptive_fields
from sgai.geometry.whitening import fit_whitening
from sgai.methods.layerwise import LayerwiseOptions
from sgai.methods.layerwise.directions import LayerContext, max_fields
from sgai.methods.layerwise.head import solve_head
from sgai.methods.layerwise.model_state import with_batch_statistics
from sgai.methods.layerwise.passes import Passes
from sgai.methods.layerwise.probes import find_pooling, targets_at_head
from sgai.methods.layerwise.sample import MAX_ROWS
from sgai.methods.layerwise.scales import (
    MAX_GAIN,
    quantity_head_norm,
    surroundings,
    training_gain,
    trains_below,
)
from sgai.methods.layerwise.shrinkage import Shrinkage
from sgai.methods.layerwise.tasks import is_labelled, target_of
from sgai.methods.layerwise.tracing import BatchNorm, Call, Role
from sgai.methods.options import initializer_traits
from sgai.methods.parts import UserFunction, load_parts

# The most numbers of one layer's inputs that are held, and the most rows of them.
MAX_NUMBERS = 2**26
# A row with many patches or tokens goes a long way, but class means need more rows: those of
# whole feature maps, and above all those of averages over the positions.
MIN_ROWS, MAP_ROWS, POOLED_ROWS = 256, 2000, 4096
# The readout's cost grows with the square of the fewer of its rows and its features.
MAX_READOUT_SIDE = 4096
# A BatchNorm's statistics come from this many numbers of each channel, or from this many rows.
NORM_NUMBERS, NORM_ROWS = 2**14, 1024
BATCH_ROWS, MIN_BATCH_ROWS = 32, 8  # for BatchNorms that act as in training

CONVOLUTIONS: dict[int, type[Convolution]] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
GEOMETRY = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")


class Outcome(NamedTuple):
    note: str
    reason_to_leave: str | None = None


class Setter:
    def __init__(self, passes: Passes, options: LayerwiseOptions, has_adam: bool = False) -> None:
        self.has_adam = has_adam
        self.passes, self.options, self.seed = passes, options, options.seed or 0
        self.initializer, self.readout = load_parts(options.init, options.readout, layerwise=True)
        self.generator = torch.Generator().manual_seed(self.seed)

    def set_all(self, free: list[Call], shrinkage: Shrinkage) -> dict[nn.Module, Outcome]:
        """In one pass, each layer as the data reaches it."""
        passes, head, outcomes = self.passes, self.passes.trace.head, {}
        with passes.in_order(free), progress_bar("Layers", len(free), "layer") as bar:
            for call in free:
                if call is head:
                    passes.may_wait &= call is not free[-1]
                    outcomes[call.layer] = self.read_out(call, free, shrinkage)
                elif isinstance(call.layer, BatchNorm):
                    outcomes[call.layer] = self.settle(call)
                else:
                    outcomes[call.layer] = self.initialize(call)
                bar.update()
        return outcomes

    def settle(self, call: Call) -> Outcome:
        """Gives a BatchNorm the mean and variance of its inputs."""
        n_rows = min(max(NORM_NUMBERS // call.positions, MIN_ROWS), NORM_ROWS)
        counts, means, variances = [], [], []
        for inputs, _ in self.passes.arrivals(call, n_rows):
            x, axes = inputs.float(), [0, *range(2, inputs.ndim)]
            mean = x.mean(axes, keepdim=True)
            counts.append(x.numel())
            means.append(mean.flatten())
            variances.append((x - mean).square_().mean(axes))
        shares, parts = torch.tensor(counts).to(means[0]) / sum(counts), torch.stack(means)
        call.layer.running_mean.copy_(mean := shares @ parts)
        call.layer.running_var.copy_(shares @ (torch.stack(variances) + (parts - mean).square()))
        return Outcome("running statistics from the sample")

    def initialize(self, call: Call) -> Outcome:
        layer, traits = call.layer, initializer_traits(self.options.init)
        if traits.keeps_weights:
            return Outcome("", "init=default keeps the model's own weights")
        note = f"init={name_of(self.options.init)}"
        n_fields = max_fields(layer, self.passes.n_rows)
        n_rows = rows_needed(call, n_fields) if traits.reads_rows else 2
        inputs, labels = self.passes.inputs_of(call, n_rows)
        if traits.reads_rows and (inputs == inputs[0]).all():
            return Outcome("", "its inputs are the same for all rows")
        if isinstance(self.initializer, UserFunction):
            with contiguous_weight(layer):
                self.initializer.apply(layer, inputs, labels)
            return Outcome(note)

        inputs = inputs.to(geometry_device(inputs.device)).float()
        copy, source = zero_copy(layer), RowSource(inputs, inputs.device)
        target = target_of(labels, self.passes.task)
        setting = call.role, surroundings(call, self.passes.trace, self.deviation), n_fields
        self.initializer(copy, LayerContext(source, target, self.seed, self.generator, 0, *setting))
        assert copy.bias is not None
        values = Layer(copy.weight.flatten(1), copy.bias)
        if layer.bias is None and copy.bias.any() and not call.role.is_centred:
            fields, _ = receptive_fields(layer, source.features, MAX_ROWS, self.generator)
            values = without_bias(values, fields)
        write(layer, values)
        return Outcome(f"{note}, {described(call.role)}" if traits.layerwise_function else note)

    @cached_property
    def deviation(self) -> float | None:
        """Of the quantities that the head must give. None for other tasks."""
        passes, head = self.passes, self.passes.trace.head
        if passes.task != "regression":
            return None
        if head is None or (pooling := find_pooling(passes, head)) is None:
            return 1.0
        labels = torch.cat([group.labels for group in passes.sample])
        targets = targets_at_head(passes, head, pooling, labels[is_labelled(labels)])
        return 1.0 if targets is None else float(targets.std(0).max())

    def read_out(self, head: Call, free: list[Call], shrinkage: Shrinkage) -> Outcome:
        layer, note = head.layer, f"readout={name_of(self.options.readout)}"
        if self.options.readout == "none":
            return self.initialize(head)
        if (task := self.passes.task) is None:
            return Outcome("", f"{note} needs labels")
        if isinstance(self.readout, UserFunction):
            n_rows = self.options.max_rows or MAX_NUMBERS // head.numbers_per_row
            self.readout.apply(layer, *self.passes.inputs_of(head, n_rows))
            return Outcome(note)

        width, n_rows = layer.weight[0].numel(), self.passes.n_rows
        if self.options.max_rows is None and width > MAX_READOUT_SIDE:
            n_rows = min(MAX_READOUT_SIDE, MAX_NUMBERS // width)
        if (pooling := find_pooling(self.passes, head)) is None:
            return Outcome("", "the logits are not its mean, first or last output over positions")
        reduce = partial(mean_fields, layer, position=pooling.position)
        features, labels = self.head_inputs(head, free, n_rows, reduce)
        features = features.to(geometry_device(features.device))
        fields = features[:MAX_ROWS, None].clone() if layer.bias is None else None
        if task == "regression":
            if (inverted := targets_at_head(self.passes, head, pooling, labels)) is None:
                return Outcome("", "the model's outputs are no simple function of its own")
            labels = inverted
        target = target_of(labels, task)
        trace, max_norm = self.passes.trace, math.inf
        is_tamed = self.options.gain is None and trains_below(head, trace)  # or else the best fit
        if is_tamed and self.deviation is not None:
            max_norm = quantity_head_norm(trace, self.deviation, is_alone=free == [head])
        weight, bias = shrinkage(
            solve_head(self.readout, features, target, len(layer.weight), self.options, max_norm)
        )
        gain = self.options.gain or 1.0
        if is_tamed and task != "regression":
            gain = MAX_GAIN if self.has_adam else training_gain(weight, trace.is_normalised)
        if task == "regression":  # the gain draws a quantity towards its mean
            bias = bias + (1 / gain - 1) * target.best_constant()
        if fields is not None:
            is_softmax = task == "classification" and len(bias) > 1
            weight, bias = without_bias(Layer(weight, bias - bias.mean() * is_softmax), fields)
        gain /= pooling.factor
        write(layer, Layer(gain * weight, gain * bias))
        return Outcome(f"{note}, for {described_outputs(target, len(layer.weight))}")

    def head_inputs(
        self, head: Call, free: list[Call], n_rows: int, reduce: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Before training, each row also comes as it will once the kept BatchNorms train.

        Their statistics are those of other data, and the first steps replace them. A head that
        knew only the old features would then lose most of its accuracy.
        """
        passes, behind = self.passes, self.passes.trace.upstream[head.layer]
        found = [passes.inputs_of(head, n_rows, reduce)]
        kept = [c.layer for c in passes.trace.calls if c not in free and c.layer in behind]
        norms = [
            layer for layer in kept if isinstance(layer, BatchNorm) and layer.track_running_stats
        ]
        groups = [group for group in passes.sample if len(group.labels) >= MIN_BATCH_ROWS]
        if self.options.gain is not None or not norms or not groups:
            return found[0]
        training = passes.over(groups)
        training.batch_rows, training.may_wait = BATCH_ROWS, False
        with with_batch_statistics(norms):
            found.append(training.inputs_of(head, n_rows, reduce))
        features, labels = map(torch.cat, zip(*found, strict=True))
        return features, labels


def described_outputs(target: Target, n_outputs: int) -> str:
    if target.task == "multilabel":
        return f"{n_outputs:,} labels, of which a row may have several"
    if target.task == "regression":
        return "a quantity" if n_outputs == 1 else f"{n_outputs:,} quantities"
    n_classes = len(target.values.unique())
    unused = f", which leaves {n_outputs - n_classes:,} outputs low" * (n_outputs > n_classes)
    return f"{n_classes:,} classes{unused}"


def rows_needed(call: Call, n_fields: int) -> int:
    n_rows = max(math.ceil(2 * n_fields / call.positions), MIN_ROWS)
    if call.role.is_near_pooling and call.positions > 1:
        n_rows = max(n_rows, POOLED_ROWS)
    elif call.role.layers_to_pooling is None and not call.role.is_first:
        n_rows = max(n_rows, MAP_ROWS)
    limit = MAX_ROWS if len(call.input_shape) == 2 else POOLED_ROWS
    return max(min(n_rows, limit, MAX_NUMBERS // call.numbers_per_row), 2)


def described(role: Role) -> str:
    kind = "ReLU-like" if role.activation == "ReLU" else role.activation
    return f"for a {kind} activation" if kind else "with no activation"


def zero_copy(layer: Weighted) -> Weighted:
    """A float32 layer of the same shape on the CPU, for a built-in part. It always has a bias."""
    if isinstance(layer, nn.Linear):
        return zero_linear(layer.in_features, layer.out_features)
    options = {name: getattr(layer, name) for name in GEOMETRY}
    copy = CONVOLUTIONS[len(layer.kernel_size)](layer.in_channels, layer.out_channels, **options)
    for tensor in copy.parameters():
        nn.init.zeros_(tensor)
    return copy


def write(layer: Weighted, values: Layer) -> None:
    layer.weight.copy_(values.weight.view(layer.weight.shape))
    if layer.bias is not None:
        layer.bias.copy_(values.bias)


@contextmanager
def contiguous_weight(layer: Weighted) -> Iterator[None]:
    """For a user's function: `view` and `nn.init.orthogonal_` fail on channels-last weights."""
    weight, own = layer.weight, layer.weight.data
    weight.data = own.contiguous()
    try:
        yield
    finally:
        if weight.shape == own.shape:
            weight.data = own.copy_(weight.data)


def without_bias(values: Layer, fields: Tensor) -> Layer:
    """The nearest layer with no bias, for (m, groups, d) fields.

    The bias moves onto the direction u that brings uᵀx closest to 1.
    """
    weights = []
    blocks = (tensor.tensor_split(fields.shape[1]) for tensor in values)
    for rows, weight, bias in zip(fields.unbind(1), *blocks, strict=True):
        if whitening := fit_whitening(rows, 1e-3):
            mean = whitening.axes @ whitening.mean
            u = mean @ whitening.axes / (1 + mean @ mean)  # by Sherman and Morrison's formula
            weight = weight + torch.outer(bias, u.cpu().to(bias))
        weights.append(weight)
    return Layer(torch.cat(weights), torch.zeros_like(values.bias))
