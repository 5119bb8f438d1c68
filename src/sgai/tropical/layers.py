"""Converts a torch network to float64 layers max(Ax + b, t), and back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from sgai._utils.errors import InputError
from sgai._utils.matrices import finite_array, linear_layer
from sgai.tropical.tracing import steps_of


class Layer(NamedTuple):
    weight: np.ndarray  # A, (outputs, inputs)
    bias: np.ndarray
    threshold: float = -np.inf  # 0 is ReLU, and −∞ is no activation


def layers_of(network: nn.Module) -> list[Layer]:
    layers: list[Layer] = []
    input_threshold = -np.inf  # set if an activation precedes the first Linear layer
    for name, step in steps_of(network):
        if isinstance(step, nn.Linear):
            n_inputs = len(layers[-1].bias) if layers else "inputs"
            weight = finite_array(f"the weights of {name}", step.weight, "outputs", n_inputs)
            bias = np.zeros(len(weight)) if step.bias is None else step.bias
            layers.append(Layer(weight, finite_array(f"the biases of {name}", bias)))
        elif layers:
            layers[-1] = layers[-1]._replace(threshold=max(layers[-1].threshold, step))
        else:
            input_threshold = max(input_threshold, step)
    if not layers:
        raise InputError("the network has no Linear layer")
    if input_threshold > -np.inf:
        d = layers[0].weight.shape[1]
        layers.insert(0, Layer(np.eye(d), np.zeros(d), input_threshold))
    return layers


def widths_of(layers: Sequence[Layer]) -> list[int]:
    return [layers[0].weight.shape[1], *(len(layer.bias) for layer in layers)]


def network_of(layers: Sequence[Layer]) -> nn.Sequential:
    network = nn.Sequential()
    for weight, bias, threshold in layers:
        network.append(linear_layer(weight, bias, torch.float64))
        if threshold > -np.inf:
            network.append(nn.Threshold(threshold, threshold) if threshold else nn.ReLU())
    return network
