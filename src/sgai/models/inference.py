"""The forward pass without gradients, for readouts, scores, predictions and the estimators."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sgai._utils.layers import Layer
from sgai.geometry.products import full_precision
from sgai.models.layerwise.tracing import logits_of

# Few enough that a wide convolution's activations stay in a CPU's cache.
BATCH_ROWS = 32


class FixedLayer:
    """A hidden layer's activations. Two gates of opposite weights share one matrix product."""

    def __init__(self, layer: Layer, device: torch.device) -> None:
        weight, self.bias = (tensor.to(device) for tensor in layer)
        self.is_paired = torch.equal(weight[0::2], -weight[1::2])
        self.weight = weight[1::2].contiguous() if self.is_paired else weight

    def __call__(self, rows: Tensor) -> Tensor:
        projections = rows.to(self.weight) @ self.weight.T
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
            return activations, linear(activations, *self.output)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.activations_and_logits(rows)[1]


class FixedModule:
    """Any other network in eval mode. It has no one hidden layer, and so gives no activations."""

    def __init__(self, network: nn.Module) -> None:
        self.network, self.device = network, next(network.parameters()).device

    def activations_and_logits(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        logits = self(rows)
        return logits[:, :0], logits

    def __call__(self, rows: Tensor) -> Tensor:
        with full_precision(self.device):
            batches = rows.to(self.device).split(BATCH_ROWS)
            return torch.cat([as_logits(self.network(batch.clone())) for batch in batches])


def fixed_form(network: nn.Sequential) -> FixedNetwork | FixedModule:
    """Only the paper's network begins with a Linear layer."""
    return FixedNetwork.of(network) if isinstance(network[0], nn.Linear) else FixedModule(network)


def as_logits(output: Any) -> Tensor:
    """(n, classes), whatever else a user's model returns with them."""
    return logits_of(output).flatten(1)


def warn_about_rounding(hidden: Layer, output: Layer, rows: Tensor, logits: Tensor) -> None:
    """Compares the float32 network's `logits` for these rows with those computed in float64."""
    exact = FixedNetwork(hidden.double(), output.double())(rows)
    moved = float((exact.softmax(1) - logits.softmax(1)).abs().sum(1).mean()) / 2
    if not moved < 0.02:
        warnings.warn(
            f"float32 cannot hold this network: rounding moves {moved:.0%} of its probabilities. "
            "Centre the features that lie far from 0 for their spread, or raise any low beta",
            stacklevel=2,
        )
