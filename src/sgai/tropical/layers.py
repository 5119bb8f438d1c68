"""A torch network as layers max(Ax + b, t), in float64, and back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx, nn

from sgai.errors import InputError, first_line
from sgai.matrices import finite_array, linear_layer

RELUS = (torch.relu, torch.relu_, nn.functional.relu, "relu", "relu_")
# These do nothing to flat rows, in eval mode.
IDLE_MODULES = (nn.Identity, nn.Flatten, nn.Dropout)
SUPPORTED = "only a chain of Linear, ReLU and Threshold(t, t) layers is tropical here"


class Layer(NamedTuple):
    weight: np.ndarray  # A, (outputs, inputs)
    bias: np.ndarray
    threshold: float = -np.inf  # 0 is ReLU, and −∞ is no activation


def layers_of(network: nn.Module) -> list[Layer]:
    layers: list[Layer] = []
    floor = -np.inf  # of the input, where an activation comes first
    for name, step in steps_of(network):
        if isinstance(step, nn.Linear):
            n_inputs = len(layers[-1].bias) if layers else "inputs"
            weight = finite_array(f"the weights of {name}", step.weight, "outputs", n_inputs)
            bias = np.zeros(len(weight)) if step.bias is None else step.bias
            layers.append(Layer(weight, finite_array(f"the biases of {name}", bias)))
        elif layers:
            layers[-1] = layers[-1]._replace(threshold=max(layers[-1].threshold, step))
        else:
            floor = max(floor, step)
    if not layers:
        raise InputError("the network has no Linear layer")
    if floor > -np.inf:
        d = layers[0].weight.shape[1]
        layers.insert(0, Layer(np.eye(d), np.zeros(d), floor))
    return layers


def steps_of(network: nn.Module) -> Iterator[tuple[str, nn.Linear | float]]:
    """Linear layers and thresholds, in the order of `forward`, which may be the user's own."""
    if not isinstance(network, nn.Module):
        raise InputError(f"expected a torch.nn.Module; got {type(network).__name__}")
    root = nn.Sequential(network) if fx.Tracer().is_leaf_module(network, "") else network
    try:
        nodes = list(fx.Tracer().trace(root).nodes)
    except Exception as error:  # the user's `forward` may raise anything
        raise InputError(f"cannot follow {type(network).__name__}: {first_line(error)}") from error
    last = nodes[0]
    for node in nodes[1:]:
        if is_about_shape(node):
            continue
        step: Any = root.get_submodule(node.target) if node.op == "call_module" else node.target
        name = f"layer {node.target} ({step})" if node.op == "call_module" else repr(node.name)
        name = " ".join(name.split())
        if node.args[:1] != (last,):
            raise InputError(f"{name} does not take just the step before it: {SUPPORTED}")
        last = node
        if isinstance(step, nn.Linear):
            yield name, step
        elif isinstance(step, nn.ReLU) or step in RELUS:
            yield name, 0.0
        elif isinstance(step, nn.Threshold) and step.threshold == step.value:
            yield name, float(step.threshold)
        elif not (node.op == "output" or isinstance(step, IDLE_MODULES) or is_flattening(node)):
            raise InputError(f"{name} is not supported: {SUPPORTED}")


def is_about_shape(node: fx.Node) -> bool:
    """As in x.size(0) or x.shape[0]."""
    if node.op == "call_method":
        return node.target == "size"
    if node.target is getattr:
        return str(node.args[1]) == "shape"
    source = node.args[0] if node.args else None
    return node.op == "call_function" and isinstance(source, fx.Node) and is_about_shape(source)


def is_flattening(node: fx.Node) -> bool:
    return node.target in (torch.flatten, "flatten", "view", "reshape", "squeeze")


def widths_of(layers: Sequence[Layer]) -> list[int]:
    return [layers[0].weight.shape[1], *(len(layer.bias) for layer in layers)]


def network_of(layers: Sequence[Layer]) -> nn.Sequential:
    network = nn.Sequential()
    for weight, bias, threshold in layers:
        network.append(linear_layer(weight, bias, torch.float64))
        if threshold > -np.inf:
            network.append(nn.Threshold(threshold, threshold) if threshold else nn.ReLU())
    return network
