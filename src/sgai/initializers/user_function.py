"""Adapts a user's `function(layer, inputs, labels)` to the protocol, for `init` and `readout`."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.imports import import_callable, name_of
from sgai._utils.layers import Layer
from sgai._utils.seeding import seeded
from sgai.geometry.source import in_chunks, stratified_sample
from sgai.initializers.protocol import Context

# The sample stays within both, apart from the rows that are added for rare classes.
MAX_ROWS, MAX_NUMBERS = 10_000, 2**26


class UserFunction:
    def __init__(self, key: str, given: str | Callable[..., Any]) -> None:
        """`given` is the value of the option `key`: a function, or its import path."""
        self.name = f"{key}={name_of(given)}"
        self.function = import_callable(key, given) if isinstance(given, str) else given
        try:
            if getattr(self.function, "__module__", None) == nn.init.__name__:
                raise TypeError("it takes a tensor, so call it from a function of your own")
            inspect.signature(self.function).bind("layer", "inputs", "labels")
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name} must take (layer, inputs, labels): {error}") from error

    def __call__(self, layer: nn.Linear, context: Context) -> None:
        size = min(MAX_ROWS, MAX_NUMBERS // layer.in_features)
        indices = stratified_sample(context.labels, size, context.options.seed)
        inputs = torch.cat([context.inputs.take_together(c).float() for c in in_chunks(indices)])

        def solve() -> Layer:
            with seeded(context.options.seed):
                # PyTorch's default start, for whatever the function leaves alone.
                own = nn.Linear(layer.in_features, layer.out_features, dtype=inputs.dtype)
                self.apply(own.to(inputs.device), inputs, context.labels[indices])
            return Layer.of(own.cpu())

        context.inputs.ranks.from_first(solve).copy_into(layer)

    def apply(self, layer: nn.Module, inputs: Tensor, labels: Tensor) -> None:
        before = [tensor.detach().clone() for tensor in layer.parameters()]
        returned = self.function(layer, inputs, labels.to(inputs.device))
        after = list(layer.parameters())
        if [tensor.shape for tensor in after] != [tensor.shape for tensor in before]:
            raise InputError(f"{self.name} must not change the layer's shape")
        if all(map(torch.equal, before, after)):
            if returned is not None:
                raise InputError(
                    f"{self.name} returned a value, but must change the layer in place"
                )
            warnings.warn(f"{self.name} left a layer as it was", stacklevel=2)
        if not all(tensor.isfinite().all() for tensor in after):
            raise InputError(f"{self.name} left NaN or infinity in the layer")
