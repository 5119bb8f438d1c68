"""An architecture as one nn.Sequential, from unstandardised samples, flat or shaped, to logits."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sgai._utils.layers import Layer
from sgai.geometry.standardizer import Standardizer
from sgai.models.architectures.convnet import convnet
from sgai.models.architectures.mlp import mlp
from sgai.models.architectures.resnet import resnet
from sgai.models.architectures.wide_conv import wide_conv
from sgai.options.architectures import Architecture

BUILDERS: dict[str, Callable[..., list[nn.Module]]] = {
    builder.__name__: builder for builder in (mlp, convnet, resnet, wide_conv)
}


class Integers(nn.Module):
    """A job keeps all features as floats, but an embedding takes token numbers."""

    def forward(self, features: Tensor) -> Tensor:
        return features.long()


def make_network(
    architecture: Architecture,
    shape: Sequence[int],
    n_classes: int,
    standardizer: Standardizer | None,
) -> nn.Sequential:
    """With PyTorch's own start, drawn from the global generator."""
    options = dict(architecture)
    name = options.pop("name")
    steps = input_steps(standardizer, None if name == "mlp" else shape)
    steps.update(
        (str(i), layer) for i, layer in enumerate(BUILDERS[name](shape, n_classes, **options))
    )
    return with_channels_last(nn.Sequential(steps))


def around(
    model: nn.Module, shape: Sequence[int], standardizer: Standardizer | None, integers: bool
) -> nn.Sequential:
    """A user's own model, after the steps that give it samples as their loader did."""
    steps = input_steps(standardizer, shape)
    return nn.Sequential(steps | ({"integers": Integers()} if integers else {}) | {"model": model})


def input_steps(
    standardizer: Standardizer | None, shape: Sequence[int] | None
) -> OrderedDict[str, nn.Module]:
    steps: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    if standardizer is not None:
        steps["standardize"] = Standardizer(standardizer.shift.clone(), standardizer.scale.clone())
    if shape is not None:
        steps["unflatten"] = nn.Unflatten(1, tuple(shape))
    return steps


def with_channels_last(network: nn.Sequential) -> nn.Sequential:
    """Convolutions and pooling are much faster in this layout, and give it to their outputs."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return network


def with_standardizer_folded(network: nn.Sequential) -> nn.Sequential:
    """An MLP with nothing but torch's own layers. It shares their weights, and changes them."""
    steps = OrderedDict(network.named_children())
    if isinstance(standardizer := steps.pop("standardize", None), Standardizer):
        steps["0"] = standardizer.fold_into(Layer.of(steps["0"]).double()).to_linear()
    return nn.Sequential(steps)
