"""Converts a torch network to float64 layers, each Ax + b and an activation, and back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array, linear_layer
from sgai.tropical.tracing import Activation, steps_of


class Layer(NamedTuple):
    """s·z + (1 − s)·max(z, t), where z = Ax + b."""

    weight: np.ndarray  # A, (outputs, inputs)
    bias: np.ndarray
    threshold: float = -np.inf  # t: 0 is ReLU, and −∞ is no activation
    slope: float = 0.0  # s: other than 0 only for LeakyReLU, whose t is 0


def layers_of(network: nn.Module) -> list[Layer]:
    """Each BatchNorm is folded into a Linear layer next to it, so it adds no layer and no unit."""
    steps = list(steps_of(network))
    if not any(isinstance(step, nn.Linear) for _, step in steps):
        raise InputError("the network has no Linear layer")
    width = next(
        step.weight.shape[1] if isinstance(step, nn.Linear) else step.num_features
        for _, step in steps
        if not isinstance(step, Activation)
    )
    layers: list[Layer] = []
    pending: Scaling | None = None  # BatchNorms that no Linear layer directly precedes
    for name, step in steps:
        ends_in_linear = bool(layers) and layers[-1].threshold == -np.inf
        if isinstance(step, nn.Linear):
            layer = read_linear(name, step, width)
            layers.append(pending.before(layer) if pending else layer)
            width, pending = len(layer.bias), None
        elif isinstance(step, nn.BatchNorm1d):
            scaling = read_batch_norm(name, step, width)
            if ends_in_linear:
                layers[-1] = scaling.after(layers[-1])
            else:
                pending = pending.then(scaling) if pending else scaling
        elif ends_in_linear:
            layers[-1] = Layer(layers[-1].weight, layers[-1].bias, *step)
        elif layers and not pending and layers[-1].slope == step.slope == 0:
            layers[-1] = layers[-1]._replace(threshold=max(layers[-1].threshold, step.threshold))
        else:
            layer = Layer(np.eye(width), np.zeros(width), *step)
            layers.append(pending.before(layer) if pending else layer)
            pending = None
    if pending:
        layers.append(Layer(np.diag(pending.scale), pending.shift))
    return layers


class Scaling(NamedTuple):
    """scale · x + shift, feature by feature."""

    scale: np.ndarray
    shift: np.ndarray

    def then(self, other: "Scaling") -> "Scaling":
        return Scaling(other.scale * self.scale, other.scale * self.shift + other.shift)

    def before(self, layer: Layer) -> Layer:
        """The layer with this applied to its inputs."""
        weight, bias = layer.weight * self.scale, layer.weight @ self.shift + layer.bias
        return layer._replace(weight=weight, bias=bias)

    def after(self, layer: Layer) -> Layer:
        """A layer without an activation, with this applied to its outputs."""
        return Layer(self.scale[:, None] * layer.weight, self.scale * layer.bias + self.shift)


def read_linear(name: str, linear: nn.Linear, n_inputs: int) -> Layer:
    weight = finite_array(f"the weights of {name}", linear.weight, "outputs", n_inputs)
    bias = np.zeros(len(weight)) if linear.bias is None else linear.bias
    return Layer(weight, finite_array(f"the biases of {name}", bias))


def read_batch_norm(name: str, norm: nn.BatchNorm1d, width: int) -> Scaling:
    if norm.running_mean is None or norm.running_var is None:
        raise InputError(
            f"{name} has no running statistics, so its output depends on the batch: "
            "train it with track_running_stats=True"
        )
    if norm.training:
        raise InputError(
            f"{name} is in train mode, where its output depends on the batch: call network.eval()"
        )
    mean = finite_array(f"the running mean of {name}", norm.running_mean, width)
    variance = finite_array(f"the running variance of {name}", norm.running_var, width) + norm.eps
    if not (variance > 0).all():
        raise InputError(f"the running variance of {name}, plus eps, must be positive")
    weight = finite_array(f"the weights of {name}", 1 if norm.weight is None else norm.weight)
    bias = finite_array(f"the biases of {name}", 0 if norm.bias is None else norm.bias)
    scale = weight / np.sqrt(variance)
    return Scaling(scale, bias - scale * mean)


def widths_of(layers: Sequence[Layer]) -> list[int]:
    return [layers[0].weight.shape[1], *(len(layer.bias) for layer in layers)]


def network_of(layers: Sequence[Layer]) -> nn.Sequential:
    network = nn.Sequential()
    for weight, bias, threshold, slope in layers:
        network.append(linear_layer(weight, bias, torch.float64))
        if slope:
            network.append(nn.LeakyReLU(slope))
        elif threshold > -np.inf:
            network.append(nn.Threshold(threshold, threshold) if threshold else nn.ReLU())
    return network
