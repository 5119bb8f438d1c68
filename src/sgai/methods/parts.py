"""The one interface of initialisers and readouts: `function(layer, context)`.

options.py lists the built-in ones. A user's own has a simpler signature, and is adapted here.
"""

import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.global_state import seeded
from sgai._utils.user_code import import_callable, name_of
from sgai.core.duplicates import merge_duplicates
from sgai.core.networks import Layer
from sgai.core.source import RowSource, in_chunks
from sgai.core.splitter import sample, stratified_sample
from sgai.core.target import Target
from sgai.linear.ridge import FIRST_EXPONENT, fit_ridge
from sgai.methods.options import NameOrFunction, initializer_traits, readout_traits

# The sample stays within both, apart from the rows that are added for rare classes.
MAX_ROWS, MAX_NUMBERS = 10_000, 2**26


@dataclass(frozen=True)
class Context:
    inputs: RowSource  # the training rows as this layer sees them, with their weights
    target: Target
    seed: int
    generator: torch.Generator  # seeded by `seed`, and shared by the layers
    refits: int

    # Where ridge's search for a penalty begins.
    first_exponent: ClassVar[int] = FIRST_EXPONENT
    max_norm: float = field(default=math.inf, kw_only=True)  # as in `fit_ridge`

    @property
    def activation(self) -> str | None:
        """What follows the layer."""
        return "sigmoid"

    def sample(self, size: int) -> tuple[Tensor, Target]:
        """At most `size` inputs and their target, on the CPU. Each layer gets the same rows."""
        indices = self.sampled_indices(size)
        return self.inputs.take_together(indices).cpu(), self.target[indices]

    def sampled_indices(self, size: int) -> Tensor:
        return sample(torch.arange(len(self.target)), size, self.seed)


# Sets `layer` in place, without gradients. The layer is on the CPU, and starts as zeros.
Part = Callable[[Any, Any], None]


def built_in(path: str) -> Part:
    module, _, name = f"sgai.methods.{path}".rpartition(".")
    return getattr(import_module(module), name)


def ridge(layer: nn.Linear, context: Context) -> None:
    inputs, target = merge_duplicates(context.inputs, context.target)
    options = context.refits, context.seed, context.first_exponent, context.max_norm
    fit_ridge(inputs, target, *options).copy_into(layer)


def load_parts(
    init: NameOrFunction, readout: NameOrFunction, *, layerwise: bool = False
) -> tuple[Part, Part]:
    """This is where a user's import paths are imported."""
    traits, output = initializer_traits(init), readout_traits(readout).function
    hidden = (layerwise and traits.layerwise_function) or traits.function
    return (
        built_in(hidden) if hidden else UserFunction("init", init),
        built_in(output) if output else UserFunction("readout", readout),
    )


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
        indices = stratified_sample(context.target.strata, size, context.seed)
        inputs = torch.cat([context.inputs.take_together(c).float() for c in in_chunks(indices)])

        def solve() -> Layer:
            with seeded(context.seed):
                # PyTorch's default start, for whatever the function leaves alone.
                own = nn.Linear(layer.in_features, layer.out_features, dtype=inputs.dtype)
                self.apply(own.to(inputs.device), inputs, context.target.values[indices])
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
