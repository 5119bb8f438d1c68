"""Reads a user's saved weights as a ReLU network, and the three samples that span a plane."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from torch import nn

from sgai._utils.errors import InputError, unreadable
from sgai._utils.matrices import finite_array
from sgai.tropical.layers import Layer, network_of


def is_sgai_model(path: Path) -> bool:
    """Such a file names its own activations, so it is not for `read_network`."""
    if path.suffix.lower() != ".safetensors" or not path.is_file():
        return False
    with unreadable(path, "file of weights"), safetensors.safe_open(path, framework="pt") as file:
        return "sgai" in (file.metadata() or {})


def read_network(path: Path) -> tuple[nn.Sequential, list[str]]:
    """The network and its layers' names. A state dict names no activation, so ReLU is assumed."""
    tensors = read_tensors(path)
    names = [key.removesuffix("weight") for key in tensors if key.endswith("weight")]
    for key, tensor in tensors.items():
        stem = re.sub("(weight|bias)$", "", key)
        is_matrix = getattr(tensors.get(f"{stem}weight"), "ndim", None) == 2
        if stem == key or not is_matrix or not hasattr(tensor, "ndim"):
            raise InputError(f"{path}: {key!r} is not the weight or bias of a Linear layer")
    if not names:
        raise InputError(f"{path} holds no layers")
    layers: list[Layer] = []
    for name in names:
        weight = finite_array(f"{name}weight", tensors[f"{name}weight"])
        if layers and weight.shape[1] != len(layers[-1].bias):
            raise InputError(
                f"{path}: {name}weight takes {weight.shape[1]} inputs, but the layer before it "
                f"gives {len(layers[-1].bias)}; save the layers in their order, or number them"
            )
        bias = tensors.get(f"{name}bias", np.zeros(len(weight)))
        threshold = -np.inf if name == names[-1] else 0.0
        layers.append(Layer(weight, finite_array(f"{name}bias", bias, len(weight)), threshold))
    return network_of(layers), [name.rstrip("._") for name in names]


def read_tensors(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if is_sgai_model(path):
        raise InputError(f"{path} is an sgai model, not a state dict: open it with sgai.load")
    with unreadable(path, "file of weights"):
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
        if path.suffix.lower() == ".safetensors":  # this format does not keep the layers' order
            with safetensors.safe_open(path, framework="pt") as file:
                return {
                    key: file.get_tensor(key) for key in sorted(file.keys(), key=natural_sort_key)
                }
        return read_state_dict(path)


def read_state_dict(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "TorchScript" not in str(error):
            raise
        raise InputError(
            f"{path} holds more than tensors, and loading it could run code: save it with "
            "torch.save(network.state_dict(), path)"
        ) from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state dict")
    if "sgai_format_version" in content:
        raise InputError(
            f"{path} is an sgai checkpoint: give the folder of a job that was trained with "
            "model=mlp model.activation=relu"
        )
    inner = (content.get(key) for key in ("state_dict", "model_state_dict", "model"))
    return dict(next((found for found in inner if isinstance(found, Mapping)), content))


def natural_sort_key(key: str) -> str:
    """A sort key that puts layer 10 after layer 2."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(9), key)


def read_samples(path: Path) -> np.ndarray:
    with unreadable(path, "npy file"):
        return np.asarray(np.load(path, allow_pickle=False), float)
