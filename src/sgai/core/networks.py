"""Linear layers as pairs of tensors, and the forward pass without gradients."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.matrices import zero_linear
from sgai.core.products import full_precision, row_products

# On a CPU, few enough that a wide convolution's activations stay in the cache. A GPU would idle.
CPU_BATCH_ROWS, GPU_BATCH_ROWS = 32, 1024


class Layer(NamedTuple):
    weight: Tensor  # (outputs, inputs)
    bias: Tensor  # (outputs,)

    @classmethod
    def of(cls, linear: nn.Module) -> "Layer":
        assert isinstance(linear, nn.Linear)
        return cls(linear.weight.detach(), linear.bias.detach())

    @classmethod
    def stack(cls, layers: Sequence["Layer"]) -> "Layer":
        """One layer with the units of all, side by side."""
        return cls(*map(torch.cat, zip(*layers, strict=True)))

    def double(self) -> "Layer":
        """In float64 on the CPU, for arithmetic that should round only once."""
        return Layer(*(tensor.cpu().double() for tensor in self))

    def copy_into(self, linear: nn.Linear) -> None:
        for target, values in zip(Layer.of(linear), self, strict=True):
            assert target.shape == values.shape  # copy_ would broadcast
            target.copy_(values)

    def to_linear(self, dtype: torch.dtype = torch.float32) -> nn.Linear:
        linear = zero_linear(self.weight.shape[1], len(self.weight), dtype)
        self.copy_into(linear)
        return linear


class FixedLayer:
    """A hidden layer's activations. Two gates of opposite weights share one matrix product."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        weight, self.bias = (tensor.to(device) for tensor in layer)
        self.is_paired = torch.equal(weight[0::2], -weight[1::2])
        self.weight = weight[1::2].contiguous() if self.is_paired else weight

    def __call__(self, rows: Tensor) -> Tensor:
        projections = row_products(rows.to(self.weight), self.weight)
        if not self.is_paired:
            return projections.add_(self.bias).sigmoid_()
        result = projections.new_empty(len(rows), len(self.bias))
        torch.sub(self.bias[0::2], projections, out=result[:, 0::2])
        torch.add(self.bias[1::2], projections, out=result[:, 1::2])
        return result.sigmoid_()


class FixedNetwork:
    """Linear, Sigmoid, Linear, in the precision of its layers, and by default on their device."""

    def __init__(self, hidden: Layer, output: Layer, device: torch.device | None = None) -> None:
        self.device = device or output.bias.device
        self.hidden = FixedLayer(hidden, self.device)
        self.output = Layer(*(tensor.to(self.device) for tensor in output))

    @classmethod
    def of(cls, network: nn.Sequential) -> "FixedNetwork":
        return cls(Layer.of(network[0]), Layer.of(network[2]))

    def activations_and_logits(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(n, d) rows to (n, H) and (n, classes)."""
        with full_precision(self.device):
            activations = self.hidden(rows)
            return activations, row_products(activations, self.output.weight) + self.output.bias

    def __call__(self, rows: Tensor) -> Tensor:
        return self.activations_and_logits(rows)[1]


class FixedModule:
    """Any other network in eval mode. It has no one hidden layer, and so gives no activations."""

    def __init__(self, network: nn.Sequential, *, without_last: bool = False) -> None:
        """`without_last` gives the scores that the last step of a regression would take."""
        self.network = nn.Sequential(*list(network)[:-1]) if without_last else network
        self.device = next(network.parameters()).device
        self.batch_rows = CPU_BATCH_ROWS if self.device.type == "cpu" else GPU_BATCH_ROWS

    def activations_and_logits(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        logits = self(rows)
        return logits[:, :0], logits

    def __call__(self, rows: Tensor) -> Tensor:
        while True:
            try:
                with full_precision(self.device):
                    batches = rows.to(self.device).split(self.batch_rows)
                    return torch.cat([as_logits(self.network(batch.clone())) for batch in batches])
            except torch.OutOfMemoryError:
                if self.batch_rows == 1:
                    raise
                self.batch_rows //= 2


def fixed_form(network: nn.Sequential) -> FixedNetwork | FixedModule:
    return FixedNetwork.of(network) if is_sigmoid_network(network) else FixedModule(network)


def as_logits(output: Any) -> Tensor:
    """(n, classes), whatever else a user's model returns with them."""
    return logits_of(output).flatten(1)


def logits_of(output: Any) -> Tensor:
    """A model's output; of several, the one called logits, else the first of the narrowest."""
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    found = [x for x in tensors_in(getattr(output, "logits", output)) if x.is_floating_point()]
    if not (found := [tensor for tensor in found if tensor.ndim > 0]):
        raise InputError(f"the model must return a tensor of logits; got {type(output).__name__}")
    return min(found, key=Tensor.numel)


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def sigmoid_network(hidden: Layer, output: Layer) -> nn.Sequential:
    """Linear, Sigmoid, Linear in float32 on the CPU."""
    return nn.Sequential(hidden.to_linear(), nn.Sigmoid(), output.to_linear())


def is_sigmoid_network(network: nn.Sequential) -> bool:
    return [type(layer) for layer in network] == [nn.Linear, nn.Sigmoid, nn.Linear]
