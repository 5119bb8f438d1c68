"""A network in the form that gradient descent works on."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sgai._utils.layers import Layer
from sgai.geometry.source import CHUNK_ROWS, RowSource
from sgai.geometry.standardizer import Standardizer
from sgai.models.inference import FixedLayer
from sgai.models.step_sizes import StepSizes


def sigmoid_network(hidden: Layer, output: Layer) -> nn.Sequential:
    """The plain float32 network on the CPU that every method here fills in."""
    return nn.Sequential(hidden.to_linear(), nn.Sigmoid(), output.to_linear())


class TrainableNetwork(nn.Module):
    """Linear, Sigmoid, Linear with an optional standardiser and step sizes kept apart.

    If they were folded into the weights, each weight would have its own scale, and no single
    learning rate would suit them all. `export` folds them in after training.
    """

    def __init__(
        self,
        hidden: Layer,
        output: Layer,
        standardizer: Standardizer | None,
        steps: StepSizes | None = None,
    ) -> None:
        super().__init__()
        self.standardizer, self.steps = standardizer, steps
        if steps is not None:
            hidden = Layer(hidden.weight / steps.hidden[:, None], hidden.bias / steps.hidden)
            weight = output.weight.double()
            output = Layer(weight / steps.output, output.bias + weight @ steps.centres.double())
        self.hidden = hidden.to_linear()
        self.output = output.to_linear()

    @classmethod
    def shaped_like(cls, state: Mapping[str, Tensor]) -> "TrainableNetwork":
        """A network that can load this `state_dict()`."""

        def part(name: str) -> dict[str, Tensor]:
            prefix = f"{name}."
            return {
                k.removeprefix(prefix): v.cpu() for k, v in state.items() if k.startswith(prefix)
            }

        return cls(
            Layer(**part("hidden")),
            Layer(**part("output")),
            Standardizer(**part("standardizer")) if part("standardizer") else None,
            StepSizes(**part("steps")) if part("steps") else None,
        ).to(state["hidden.weight"].dtype)

    def standardized(self, features: Tensor) -> Tensor:
        """(n, d) rows as the geometry and the hidden layer see them."""
        rows = features.flatten(1).to(self.hidden.weight)
        return rows if self.standardizer is None else self.standardizer(rows)

    def activations(self, features: Tensor) -> Tensor:
        inputs = self.hidden(self.standardized(features))
        return torch.sigmoid(inputs if self.steps is None else inputs * self.steps.hidden)

    def logits(self, activations: Tensor) -> Tensor:
        if self.steps is None:
            return self.output(activations)
        weight = self.output.weight * self.steps.output
        return nn.functional.linear(activations - self.steps.centres, weight, self.output.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.logits(self.activations(features))

    @torch.no_grad()
    def fixed_activations(self, source: RowSource) -> Tensor:
        """`activations` for many rows, without ever holding a second (n, H) array."""
        weight = self.hidden.weight
        layer = FixedLayer(self.hidden_layer(), weight.device)
        result = weight.new_empty(len(source), len(weight))
        with torch.autocast(weight.device.type, enabled=False):
            for rows, chunk in zip(result.split(CHUNK_ROWS), source.own_chunks(), strict=True):
                rows.copy_(layer(self.standardized(source.take(chunk))))
        return result

    def hidden_layer(self) -> Layer:
        weight, bias = Layer.of(self.hidden)
        if self.steps is None:
            return Layer(weight, bias)
        return Layer(weight * self.steps.hidden[:, None], bias * self.steps.hidden)

    def export(self) -> nn.Sequential:
        """A plain float32 copy on the CPU, from unstandardised features to logits."""
        hidden, output = self.hidden_layer(), Layer.of(self.output).double()
        if self.standardizer is not None:
            hidden = self.standardizer.fold_into(hidden.double())
        if self.steps is not None:
            weight = output.weight * self.steps.output.cpu()
            output = Layer(weight, output.bias - weight @ self.steps.centres.cpu().double())
        return sigmoid_network(hidden, output)
