"""A linear layer's weight and bias as a pair of tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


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


def zero_linear(n_inputs: int, n_outputs: int, dtype: torch.dtype = torch.float32) -> nn.Linear:
    """A layer on the CPU, made without drawing from the caller's random generator."""
    linear = nn.Linear(n_inputs, n_outputs, device="meta")
    linear.weight = nn.Parameter(torch.zeros(n_outputs, n_inputs, dtype=dtype, device="cpu"))
    linear.bias = nn.Parameter(torch.zeros(n_outputs, dtype=dtype, device="cpu"))
    return linear
