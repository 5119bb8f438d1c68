"""The starts that any_network.py compares, each a function of (model, rows, seed)."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch
from lsuv import lsuv_with_singlebatch
from short_runs import Data
from torch import nn

import sgai
from sgai.methods.layerwise.directions import class_directions, set_units

Start = Callable[[nn.Module, Data, int], object]
OURS, OWN = "S-GAI", "PyTorch's own"
LSUV_ROWS = 512


def built_in(model: nn.Module, data: Data, seed: int, init: str, readout: str | None) -> None:
    sgai.initialize(model, data, init=init, readout=readout, seed=seed)


def lsuv(model: nn.Module, data: Data, seed: int, readout: str | None) -> None:
    """The `lsuv` package, not the built-in `init=lsuv`."""
    model.to(memory_format=torch.contiguous_format)  # which torch's `orthogonal_` needs
    lsuv_with_singlebatch(model, data[0][:LSUV_ROWS], verbose=False)
    model.to(memory_format=torch.channels_last)
    if readout:
        built_in(model, data, seed, "default", readout)


def sampled_patches(model: nn.Module, data: Data, seed: int) -> None:
    """Our own whitening and pairs, with random patches or rows in place of class directions."""

    def find(cloud, count):
        return cloud.rows[torch.randperm(len(cloud.rows))[:count]]

    with patch.object(class_directions, "initialize", partial(set_units, find=find)):
        built_in(model, data, seed, "sgai", "ridge")


RANDOM = {"Xavier": "xavier", "Kaiming": "kaiming", "Orthogonal": "orthogonal"}
WITH_RIDGE: dict[str, Start] = {
    OURS: partial(built_in, init="sgai", readout="ridge"),
    "Sampled patches + ridge": sampled_patches,
    "PCA + ridge": partial(built_in, init="pca", readout="ridge"),
    "LSUV + ridge": partial(lsuv, readout="ridge"),
    **{
        f"{title} + ridge": partial(built_in, init=init, readout="ridge")
        for title, init in (RANDOM | {OWN: "default"}).items()
    },
}
WITHOUT_RIDGE: dict[str, Start] = {
    OWN: lambda model, data, seed: None,
    "LSUV": partial(lsuv, readout=None),
    **{title: partial(built_in, init=init, readout=None) for title, init in RANDOM.items()},
}
STARTS = WITH_RIDGE | WITHOUT_RIDGE
