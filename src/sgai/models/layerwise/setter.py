"""Gives an initialiser or a readout the inputs of one layer, and writes what it returns."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import nn

from sgai._utils.devices import geometry_device
from sgai._utils.imports import name_of
from sgai._utils.layers import Layer
from sgai.geometry.receptive_fields import Weighted, mean_fields, receptive_fields
from sgai.geometry.source import RowSource
from sgai.initializers.loading import load_parts
from sgai.initializers.protocol import LayerContext, Role
from sgai.initializers.unit_pairs import max_fields
from sgai.initializers.user_function import UserFunction
from sgai.models.layerwise.head import solve_head
from sgai.models.layerwise.head_positions import find_reading
from sgai.models.layerwise.held_out import Shrinkage
from sgai.models.layerwise.passes import Passes
from sgai.models.layerwise.sample import MAX_ROWS
from sgai.models.layerwise.tracing import BatchNorm, Call
from sgai.models.layerwise.writing import contiguous_weight, without_bias, write, zero_twin
from sgai.options.layerwise import TRAINING_GAIN, Layerwise
from sgai.options.parts import initializer_traits

# The most numbers of one layer's inputs that are held, and the most rows of them.
MAX_NUMBERS = 2**26
# A row with many patches or tokens goes a long way, but class means need more rows: those of
# whole feature maps, and above all those of averages over the positions.
MIN_ROWS, MAP_ROWS, POOLED_ROWS = 256, 2000, 4096
# The readout's cost grows with the square of the fewer of its rows and its features.
MAX_READOUT_SIDE = 4096


class Outcome(NamedTuple):
    note: str
    reason_to_leave: str | None = None


class Setter:
    def __init__(self, passes: Passes, options: Layerwise) -> None:
        self.passes, self.options, self.method = passes, options, options.method
        self.initializer, self.readout = load_parts(self.method, layerwise=True)
        self.generator = torch.Generator().manual_seed(self.method.seed)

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
        layer, traits = call.layer, initializer_traits(self.method.init)
        if traits.keeps_weights:
            return Outcome("", "init=default keeps the model's own weights")
        note = f"init={name_of(self.method.init)}"
        n_rows = rows_needed(call) if traits.reads_rows else 2
        inputs, labels = self.passes.inputs_of(call, n_rows)
        if traits.reads_rows and (inputs == inputs[0]).all():
            return Outcome("", "its inputs are the same for all rows")
        if isinstance(self.initializer, UserFunction):
            with contiguous_weight(layer):
                self.initializer.apply(layer, inputs, labels)
            return Outcome(note)

        inputs = inputs.to(geometry_device(inputs.device)).float()
        twin, source = zero_twin(layer), RowSource(inputs, inputs.device)
        self.initializer(twin, LayerContext(source, labels, self.method, self.generator, call.role))
        assert twin.bias is not None
        values = Layer(twin.weight.flatten(1), twin.bias)
        if layer.bias is None and twin.bias.any() and not call.role.is_centred:
            fields, _ = receptive_fields(layer, source.features, MAX_ROWS, self.generator)
            values = without_bias(values, fields)
        write(layer, values)
        return Outcome(f"{note}, {described(call.role)}" if traits.layerwise_module else note)

    def read_out(self, head: Call, gain: float, shrinkage: Shrinkage) -> Outcome:
        layer, note = head.layer, f"readout={name_of(self.method.readout)}"
        if self.method.readout == "none":
            return self.initialize(head)
        if isinstance(self.readout, UserFunction):
            n_rows = self.options.max_rows or MAX_NUMBERS // head.numbers_per_row
            self.readout.apply(layer, *self.passes.inputs_of(head, n_rows))
            return Outcome(note)

        width, n_rows = layer.weight[0].numel(), self.passes.n_rows
        if self.options.max_rows is None and width > MAX_READOUT_SIDE:
            n_rows = min(MAX_READOUT_SIDE, MAX_NUMBERS // width)
        if (reading := find_reading(self.passes, head)) is None:
            return Outcome("", "the logits are not its mean, first or last output over positions")
        reduce = partial(mean_fields, layer, position=reading.position)
        features, labels = self.passes.inputs_of(head, n_rows, reduce)
        features = features.to(geometry_device(features.device))
        fields = features[:MAX_ROWS, None].clone() if layer.bias is None else None
        values = solve_head(self.readout, features, labels, len(layer.weight), self.method)
        values = shrinkage(values)
        if fields is not None:
            values = without_bias(
                Layer(values.weight, values.bias - values.bias.mean() * (len(values.bias) > 1)),
                fields,
            )
        gain /= reading.factor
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
