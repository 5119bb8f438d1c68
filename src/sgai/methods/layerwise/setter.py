"""Gives an initialiser or a readout the inputs of one layer, and writes what it returns."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sgai._utils.devices import geometry_device
from sgai._utils.matrices import zero_linear
from sgai._utils.user_code import name_of
from sgai.core.networks import Layer
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.geometry.receptive_fields import Convolution, Weighted, mean_fields, receptive_fields
from sgai.geometry.whitening import fit_whitening
from sgai.methods.layerwise import TRAINING_GAIN, LayerwiseOptions
from sgai.methods.layerwise.directions import LayerContext, max_fields
from sgai.methods.layerwise.head import Shrinkage, find_pooling, solve_head
from sgai.methods.layerwise.passes import Passes
from sgai.methods.layerwise.sample import MAX_ROWS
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

CONVOLUTIONS: dict[int, type[Convolution]] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
GEOMETRY = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")


class Outcome(NamedTuple):
    note: str
    reason_to_leave: str | None = None


class Setter:
    def __init__(self, passes: Passes, options: LayerwiseOptions) -> None:
        self.passes, self.options, self.seed = passes, options, options.seed or 0
        self.initializer, self.readout = load_parts(options.init, options.readout, layerwise=True)
        self.generator = torch.Generator().manual_seed(self.seed)

    def set_all(self, free: list[Call], shrinkage: Shrinkage) -> dict[nn.Module, Outcome]:
        """The hidden layers in order, then the head. BatchNorms follow the rows that reach them."""
        passes, calls, head = self.passes, self.passes.trace.calls, self.passes.trace.head
        hidden = [call for call in free if isinstance(call.layer, Weighted) and call is not head]
        passes.unsettled = [call.layer for call in free if isinstance(call.layer, BatchNorm)]
        outcomes = dict.fromkeys(passes.unsettled, Outcome("running statistics from the sample"))
        outcomes |= {call.layer: self.initialize(call) for call in hidden}
        if head is not None and head in free:
            passes.settle([call.layer for call in calls[: calls.index(head)]])
            gain = self.options.gain or (TRAINING_GAIN if hidden else 1.0)
            outcomes[head.layer] = self.read_out(head, gain, shrinkage)
        passes.settle(passes.unsettled)
        return outcomes

    def initialize(self, call: Call) -> Outcome:
        layer, traits = call.layer, initializer_traits(self.options.init)
        if traits.keeps_weights:
            return Outcome("", "init=default keeps the model's own weights")
        note = f"init={name_of(self.options.init)}"
        n_rows = rows_needed(call) if traits.reads_rows else 2
        inputs, labels = self.passes.inputs_of(call, n_rows)
        if traits.reads_rows and (inputs == inputs[0]).all():
            return Outcome("", "its inputs are the same for all rows")
        if isinstance(self.initializer, UserFunction):
            with contiguous_weight(layer):
                self.initializer.apply(layer, inputs, labels)
            return Outcome(note)

        inputs = inputs.to(geometry_device(inputs.device)).float()
        copy, source = zero_copy(layer), RowSource(inputs, inputs.device)
        target = Target.numbered(labels)
        self.initializer(
            copy, LayerContext(source, target, self.seed, self.generator, 0, call.role)
        )
        assert copy.bias is not None
        values = Layer(copy.weight.flatten(1), copy.bias)
        if layer.bias is None and copy.bias.any() and not call.role.is_centred:
            fields, _ = receptive_fields(layer, source.features, MAX_ROWS, self.generator)
            values = without_bias(values, fields)
        write(layer, values)
        return Outcome(f"{note}, {described(call.role)}" if traits.layerwise_function else note)

    def read_out(self, head: Call, gain: float, shrinkage: Shrinkage) -> Outcome:
        layer, note = head.layer, f"readout={name_of(self.options.readout)}"
        if self.options.readout == "none":
            return self.initialize(head)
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
        features, labels = self.passes.inputs_of(head, n_rows, reduce)
        features = features.to(geometry_device(features.device))
        fields = features[:MAX_ROWS, None].clone() if layer.bias is None else None
        values = solve_head(self.readout, features, labels, len(layer.weight), self.options)
        values = shrinkage(values)
        if fields is not None:
            values = without_bias(
                Layer(values.weight, values.bias - values.bias.mean() * (len(values.bias) > 1)),
                fields,
            )
        gain /= pooling.factor
        write(layer, Layer(gain * values.weight, gain * values.bias))
        n_classes, n_outputs = len(labels.unique()), len(layer.weight)
        unused = (
            f", which leaves {n_outputs - n_classes:,} outputs low" if n_outputs > n_classes else ""
        )
        return Outcome(f"{note}, for {n_classes:,} classes{unused}")


def rows_needed(call: Call) -> int:
    n_rows = max(math.ceil(2 * max_fields(call.layer) / call.positions), MIN_ROWS)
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
