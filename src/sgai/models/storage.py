"""model.safetensors: a finished network, with no pickle and no need for the data."""

import hashlib
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from sgai._utils.errors import InputError, first_line
from sgai._utils.files import write_atomically
from sgai._utils.layers import Layer
from sgai.models.trainable import sigmoid_network

FORMAT_VERSION = 1
FILE_NAME = "model.safetensors"
TENSORS = ("0.weight", "0.bias", "2.weight", "2.bias")
PIXELS = {"kind": "pixels", "white": 255}  # the default `preprocessing`


class SavedNetwork(nn.Sequential):
    """Linear, Sigmoid, Linear from (n, d) features to logits."""

    class_names: list[str]  # in the order of the logits
    input_shape: tuple[int, ...]  # of one sample before flattening
    feature_names: list[str] | None  # a table's
    preprocessing: dict[str, Any]  # from a file to the features


def save(
    network: nn.Sequential,
    folder: Path,
    class_names: Sequence[str],
    input_shape: Sequence[int],
    preprocessing: Mapping[str, Any] = PIXELS,
    feature_names: Sequence[str] | None = None,
) -> None:
    tensors = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    description = {
        "format_version": FORMAT_VERSION,
        "class_names": list(class_names),
        "input_shape": list(input_shape),
        "feature_names": feature_names,
        "preprocessing": preprocessing,
    }
    description["sha256"] = checksum(tensors, description)
    # One entry: safetensors orders several at random, and equal models should be equal files.
    content = safetensors.torch.save(tensors, {"sgai": json.dumps(description)})
    write_atomically(folder / FILE_NAME, content)


def checksum(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> str:
    """safetensors has no checksum, so a flipped bit would go unnoticed."""
    total = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in TENSORS:
        total.update(tensors[name].contiguous().numpy().data)
    return total.hexdigest()


def model_file(job_dir: str | os.PathLike[str]) -> Path:
    """Given the file itself, a job's folder, or an output folder that holds just one job."""
    path = Path(job_dir).expanduser()
    if path.is_dir():
        found = [*path.glob(FILE_NAME)] or sorted(path.glob(f"*/{FILE_NAME}"))
        if len(found) > 1:
            raise InputError(f"{path} holds {len(found)} jobs: give one, such as {found[0].parent}")
        path = found[0] if found else path / FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist: give the folder of one finished job")
    return path


def load(job_dir: str | os.PathLike[str]) -> SavedNetwork:
    """Opens the network that a job saved. It needs neither the data nor Lightning.

    Parameters
    ----------
    job_dir : str or path
        A job's folder, its model.safetensors, or an output folder that holds just one job.

    Returns
    -------
    torch.nn.Sequential
        From unstandardised (n_rows, n_features) to (n_rows, n_classes) logits, in float32. Pixels
        lie in 0..1, channel by channel. It also has `class_names` in the order of the logits,
        one sample's `input_shape`, a table's `feature_names` or None, and the `preprocessing`
        that makes the features from a file.
    """
    path = model_file(job_dir)
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            description = json.loads(file.metadata()["sgai"])
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format {version}: upgrade sgai to read it")
            tensors = {name: file.get_tensor(name) for name in TENSORS}
        return assemble(tensors, description)
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or not an sgai model: {first_line(error)}") from error


def assemble(tensors: Mapping[str, Tensor], description: dict[str, Any]) -> SavedNetwork:
    if "sha256" in description and description.pop("sha256") != checksum(tensors, description):
        raise ValueError("its content does not match its checksum")
    width, n_classes = tensors["0.bias"].numel(), len(description["class_names"])
    shapes = [
        (width, math.prod(description["input_shape"])),
        (width,),
        (n_classes, width),
        (n_classes,),
    ]
    if [tensor.shape for tensor in tensors.values()] != shapes:
        raise ValueError("its layers do not fit its inputs and classes")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("its weights are not finite")
    hidden, output = (Layer(tensors[f"{i}.weight"], tensors[f"{i}.bias"]) for i in (0, 2))
    network = SavedNetwork(*sigmoid_network(hidden, output))
    network.class_names = description["class_names"]
    network.input_shape = tuple(description["input_shape"])
    network.feature_names = description.get("feature_names")
    network.preprocessing = description.get("preprocessing", dict(PIXELS))
    return network.eval()
