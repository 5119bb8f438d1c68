"""The one interface of initialisers and readouts: `initialize(layer, context)`.

Each built-in one is a module with a function of that name, listed in options/parts.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import torch
from torch import Tensor, nn

from sgai.geometry.fit import Geometry
from sgai.geometry.source import RowSource, sample
from sgai.options import Method


@dataclass(frozen=True)
class Context:
    inputs: RowSource  # the training rows as this layer sees them
    labels: Tensor  # (n,) class indices, on the CPU
    geometry: Geometry  # of the hidden layer's inputs
    options: Method
    generator: torch.Generator  # seeded by `options.seed`, and shared by the layers

    def sample(self, size: int) -> tuple[Tensor, Tensor]:
        """At most `size` inputs and their labels, on the CPU. Each layer gets the same rows."""
        indices = sample(torch.arange(len(self.labels)), size, self.options.seed)
        return self.inputs.take(indices).cpu(), self.labels[indices]


# Sets `layer` in place, without gradients. The layer is on the CPU, and starts as zeros.
Part = Callable[[nn.Linear, Context], None]


def built_in(package: str, module: str) -> Part:
    return import_module(f"sgai.{package}.{module}").initialize
