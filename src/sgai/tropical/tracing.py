"""Traces a network's `forward` with torch.fx, and rejects any step that is not tropical."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn import functional

from sgai._utils.errors import InputError, first_line

RELUS = (torch.relu, torch.relu_, functional.relu, "relu", "relu_")
LEAKY_RELUS = (functional.leaky_relu, functional.leaky_relu_)
DEFAULT_SLOPE = 0.01  # torch's
CLAMPS = (torch.clamp, torch.clamp_min, "clamp", "clamp_min")
# These are the identity on flat rows in eval mode.
NO_OP_MODULES = (nn.Identity, nn.Flatten, nn.Dropout)
NO_OP_CALLS = (functional.dropout, torch.flatten, "flatten", "squeeze", "contiguous")
SUPPORTED = (
    "only a chain of Linear, BatchNorm1d, ReLU, LeakyReLU and Threshold(t, t) layers can be "
    "converted"
)


class Activation(NamedTuple):
    """x above the threshold t, and t + slope · (x − t) below it."""

    threshold: float
    slope: float = 0.0


class Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_known = type(module).forward in (nn.Linear.forward, nn.BatchNorm1d.forward)
        return is_known or super().is_leaf_module(module, name)


def steps_of(network: nn.Module) -> Iterator[tuple[str, nn.Linear | nn.BatchNorm1d | Activation]]:
    """Linear layers, BatchNorms and activations, in their order and with their names."""
    root = checked_root(network)
    try:
        last, *nodes = Tracer().trace(root).nodes
    except Exception as error:  # the user's `forward` may raise anything
        raise InputError(f"cannot follow {type(network).__name__}: {first_line(error)}") from error
    width = None
    for node in nodes:
        if is_shape_query(node):
            continue
        step: Any = root.get_submodule(node.target) if node.op == "call_module" else node.target
        name = name_of(node, step)
        if node.args[:1] != (last,):
            raise InputError(f"{name} does not take just the step before it: {SUPPORTED}")
        last = node
        if isinstance(step, nn.Linear):
            width = step.out_features
            yield name, step
        elif isinstance(step, nn.BatchNorm1d):
            width = step.num_features
            yield name, step
        elif (threshold := threshold_of(node, step)) is not None:
            yield name, Activation(threshold)
        elif isinstance(step, nn.LeakyReLU) or step in LEAKY_RELUS:
            if (slope := slope_of(name, node, step)) != 1:  # 1 is the identity, and cuts nothing
                yield name, Activation(0.0, slope)
        elif not (node.op == "output" or is_no_op(node, step, width)):
            raise InputError(f"{name} is not supported: {SUPPORTED}")


def checked_root(network: nn.Module) -> nn.Module:
    """Rejects a network with hooks, and wraps it in a Sequential for tracing.

    A lone layer is then traced as a step, and extra arguments of `forward` keep their defaults.
    """
    if not isinstance(network, nn.Module):
        raise InputError(f"expected a torch.nn.Module; got {type(network).__name__}")
    for name, module in network.named_modules():
        if module._forward_hooks or module._forward_pre_hooks:
            raise InputError(
                f"{f'layer {name}' if name else 'the network'} has a hook, which may change what "
                "it computes: remove it first, as prune.remove and remove_weight_norm do"
            )
    return nn.Sequential(network)


def name_of(node: fx.Node, step: Any) -> str:
    if not isinstance(step, nn.Module):
        return repr(node.name)
    path = str(node.target).partition(".")[2] or "0"
    return f"layer {path} ({type(step).__name__}({step.extra_repr()}))"


def threshold_of(node: fx.Node, step: Any) -> float | None:
    """t, if the step is max(x, t)."""
    if isinstance(step, nn.ReLU) or step in RELUS:
        return 0.0
    others: list[Any] = [*node.args[1:], *(v for k, v in node.kwargs.items() if k != "inplace")]
    if isinstance(step, nn.Threshold):
        pair = [step.threshold, step.value]
    elif step is functional.threshold:
        pair = others[:2]
    elif step in CLAMPS and len(others) == 1 and "max" not in node.kwargs:
        pair = others * 2
    else:
        return None
    return float(pair[0]) if isinstance(pair[0], int | float) and pair[0] == pair[1] else None


def slope_of(name: str, node: fx.Node, step: Any) -> float:
    if isinstance(step, nn.LeakyReLU):
        slope: Any = step.negative_slope
    elif len(node.args) > 1:
        slope = node.args[1]
    else:
        slope = node.kwargs.get("negative_slope", DEFAULT_SLOPE)
    if not (isinstance(slope, Real) and math.isfinite(slope)):
        raise InputError(f"the slope of {name} must be a fixed, finite number; got {slope}")
    return float(slope)


def is_no_op(node: fx.Node, step: Any, width: int | None) -> bool:
    if step not in ("view", "reshape"):
        return isinstance(step, NO_OP_MODULES) or step in NO_OP_CALLS
    shape = node.args[1] if isinstance(node.args[-1], tuple | list) else node.args[1:]
    assert isinstance(shape, tuple | list)
    return width is None or (len(shape) <= 2 and shape[-1] in (-1, width))


def is_shape_query(node: fx.Node) -> bool:
    """Whether the node only computes with a shape, as in x.size(0) or x.shape[0]."""
    if node.op == "call_method":
        return node.target == "size"
    if node.target is getattr:
        return str(node.args[1]) == "shape"
    source = node.args[0] if node.args else None
    return node.op == "call_function" and isinstance(source, fx.Node) and is_shape_query(source)
