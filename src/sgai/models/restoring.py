"""From a model file's tensors and description to the network."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError
from sgai._utils.layers import Layer
from sgai.geometry.standardizer import Standardizer
from sgai.models.architectures.network import make_network, with_channels_last
from sgai.models.embedding.layers import restore_head
from sgai.models.integrity import SLAB_TENSORS
from sgai.models.trainable import sigmoid_network
from sgai.options.architectures import EMBEDDING, checked_model


def restore_slab(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> nn.Sequential:
    width, n_classes = tensors["0.bias"].numel(), len(description["class_names"])
    n_features = math.prod(description["input_shape"])
    shapes = [(width, n_features), (width,), (n_classes, width), (n_classes,)]
    if [tensors[name].shape for name in SLAB_TENSORS] != shapes:
        raise ValueError("its layers do not fit its inputs and classes")
    return sigmoid_network(*(Layer(tensors[f"{i}.weight"], tensors[f"{i}.bias"]) for i in (0, 2)))


def restore_built_in(
    tensors: Mapping[str, Tensor], description: Mapping[str, Any]
) -> nn.Sequential:
    architecture, standardizer = checked_model(description["model"]), standardizer_in(tensors)
    shape, n_classes = description["input_shape"], len(description["class_names"])
    if architecture == EMBEDDING:
        return restore_head(tensors, math.prod(shape))
    with torch.device("meta"):  # no memory, and no draw from the caller's generator
        network = make_network(architecture, shape, n_classes, standardizer)
    network.load_state_dict(tensors, assign=True)
    return with_channels_last(network)


def restore_into(model: nn.Module, tensors: Mapping[str, Tensor]) -> nn.Module:
    """Loads a custom model's weights. If its job standardised the features, a hook now does."""
    own = {k.removeprefix("model."): v for k, v in tensors.items() if k.startswith("model.")}
    state = model.state_dict()
    for name in sorted(own.keys() | state.keys()):  # load_state_dict would copy those that fit
        given, stored = state.get(name), own.get(name)
        is_lazy = given is not None and nn.parameter.is_lazy(given)
        if given is None or stored is None or not (is_lazy or given.shape == stored.shape):
            raise InputError(f"model is not the network that was saved: they differ in {name}")
    model.load_state_dict(own)
    if earlier := vars(model).pop("_sgai_hook", None):
        earlier.remove()
    if (standardizer := standardizer_in(tensors)) is not None:
        vars(model)["_sgai_hook"] = model.register_forward_pre_hook(StandardizingHook(standardizer))
    return model


class StandardizingHook:
    def __init__(self, standardizer: Standardizer) -> None:
        self.standardizer = standardizer

    def __call__(self, model: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return self.standardizer(args[0].flatten(1)).view(args[0].shape), *args[1:]


def standardizer_in(tensors: Mapping[str, Tensor]) -> Standardizer | None:
    if "standardize.shift" not in tensors:
        return None
    return Standardizer(tensors["standardize.shift"], tensors["standardize.scale"])
