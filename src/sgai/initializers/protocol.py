"""The one interface of initialisers and readouts: `initialize(layer, context)`.

Each built-in one is a module with a function of that name, listed in options/parts.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sgai.geometry.fit import Geometry
from sgai.geometry.source import RowSource, sample
from sgai.options import Method


class Role(NamedTuple):
    """What a network does with a layer's outputs."""

    activation: str | None = None  # the kind: "ReLU" for all rectifiers, "tanh" or "sigmoid"
    norm: str | None = None  # the function that comes before the activation, such as "batch_norm"
    is_residual: bool = False  # it ends a branch that is added to a shortcut
    is_first: bool = False  # it sees the network's own inputs
    is_head: bool = False
    # The weighted layers between it and an average over all positions, if the network has one.
    layers_to_pooling: int | None = None

    @property
    def is_centred(self) -> bool:
        """Whether a norm removes each unit's bias."""
        return self.norm in ("batch_norm", "instance_norm")

    @property
    def is_near_pooling(self) -> bool:
        return self.layers_to_pooling is not None and self.layers_to_pooling < 3


@dataclass(frozen=True)
class Context:
    inputs: RowSource  # the training rows as this layer sees them, with their weights
    labels: Tensor  # (n,) class indices, on the CPU
    options: Method
    generator: torch.Generator  # seeded by `options.seed`, and shared by the layers

    def sample(self, size: int) -> tuple[Tensor, Tensor]:
        """At most `size` inputs and their labels, on the CPU. Each layer gets the same rows."""
        indices = self.sampled_indices(size)
        return self.inputs.take_together(indices).cpu(), self.labels[indices]

    def sampled_indices(self, size: int) -> Tensor:
        return sample(torch.arange(len(self.labels)), size, self.options.seed)


@dataclass(frozen=True)
class SlabContext(Context):
    """For the two layers of the paper's network."""

    geometry: Geometry  # of the hidden layer's inputs


@dataclass(frozen=True)
class LayerContext(Context):
    """For a layer of any network. Its inputs keep their channel, position or token axes."""

    role: Role


# Sets `layer` in place, without gradients. The layer is on the CPU, and starts as zeros.
Part = Callable[[Any, Any], None]


def built_in(package: str, module: str) -> Part:
    return import_module(f"sgai.{package}.{module}").initialize
