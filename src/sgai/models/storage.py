"""model.safetensors: a finished network, with no pickle and no need for the data."""

import json
import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sgai._utils.defaults import standard_settings
from sgai._utils.errors import InputError, first_line
from sgai._utils.files import write_atomically
from sgai.models.embedding.old_extras import without_rows
from sgai.models.integrity import FILE_NAME, checksum_of_bytes
from sgai.models.restoring import restore_built_in, restore_into, restore_slab
from sgai.options.architectures import EMBEDDING, SLAB, Architecture

FORMAT_VERSION = 4  # a file gets the lowest format that can hold it
EXTRA = "extra."  # begins the names of tensors that are no part of the network
PIXELS = {"kind": "pixels", "white": 255}  # the default `preprocessing`


class SavedNetwork(nn.Sequential):
    """From (n, d) features to logits."""

    architecture: Architecture = SLAB  # the keys under `model`
    class_names: list[str]  # in the order of the logits
    input_shape: tuple[int, ...]  # of one sample before flattening
    feature_names: list[str] | None  # a table's
    preprocessing: dict[str, Any]  # from a file to the features
    _extras: dict[str, Tensor]  # for `reject` and `sgai.update`

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_extras": without_rows(getattr(self, "_extras", {}))}


def save(
    network: nn.Sequential,
    path: Path,
    class_names: Sequence[str],
    input_shape: Sequence[int],
    preprocessing: Mapping[str, Any] = PIXELS,
    feature_names: Sequence[str] | None = None,
    architecture: Architecture = SLAB,
    extras: Mapping[str, Tensor] | None = None,
    *,
    replace: bool = True,
) -> None:
    """`path` is the file, or an existing folder. Of two writers to a new name, one is refused."""
    file, extras = path / FILE_NAME if path.is_dir() else path, without_rows(extras or {})
    replace = replace and os.path.lexists(file)
    named = network.state_dict() | {EXTRA + name: tensor for name, tensor in extras.items()}
    # Copies, as safetensors takes neither tied weights nor the channels-last layout.
    tensors = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in named.items()
    }
    description = {
        "format_version": 1,
        "class_names": list(class_names),
        "input_shape": list(input_shape),
        "feature_names": feature_names,
        "preprocessing": preprocessing,
    }
    if architecture != SLAB:
        description |= {"format_version": 2, "model": architecture}
    if extras or "backbone" in preprocessing:
        description |= {"format_version": 3, "model": architecture}
    if architecture == EMBEDDING or has_new_encoding(preprocessing):
        description |= {"format_version": 4, "model": architecture}
    description["sha256"] = checksum(tensors, description)
    # One entry: safetensors orders several at random, and equal models should be equal files.
    content = safetensors.torch.save(tensors, {"sgai": json.dumps(description)})
    try:
        write_atomically(file, content, replace=replace)
    except FileExistsError as error:
        raise InputError(f"another process has just written {file}: give a new name") from error


def has_new_encoding(preprocessing: Mapping[str, Any]) -> bool:
    """Whether it has offsets or codes, which a release that knows only format 3 would misread."""
    plans = [preprocessing, *preprocessing.get("columns", ())]
    has_codes = any(part.startswith("=") for plan in plans for part in plan.get("parts", ()))
    return has_codes or any("offsets" in plan for plan in plans)


def checksum(tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> str:
    contents = {k: tensor.flatten().view(torch.uint8).numpy().data for k, tensor in tensors.items()}
    return checksum_of_bytes(contents, description)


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


def free_model_file(path: str | os.PathLike[str]) -> Path:
    """Where to write a model that is no job's. A name with no suffix is a folder."""
    file = Path(path).expanduser()
    if file.is_dir() or not file.suffix:
        file /= FILE_NAME
    if file.name == FILE_NAME and file.with_name("result.json").exists():
        raise InputError(f"{file.parent} is the folder of a finished job: give another path")
    if file.name == FILE_NAME and any(file.parent.glob("*/result.json")):
        raise InputError(f"{file.parent} holds a finished job: give another path")
    if file.exists() and file.suffix != ".safetensors":
        raise InputError(f"{file} exists: give a new name, or one that ends in .safetensors")
    if file.exists() and not is_replaceable(file):
        raise InputError(f"{file} exists, and is not an sgai model: give a new name, or remove it")
    return file


def is_replaceable(file: Path) -> bool:
    try:
        with safetensors.safe_open(file, framework="pt") as opened:
            return "sgai" in (opened.metadata() or {})
    except (OSError, safetensors.SafetensorError):
        return file.is_file() and file.stat().st_size == 0  # as `tempfile` makes one


@standard_settings()
def load(job_dir: str | os.PathLike[str], model: nn.Module | None = None) -> Any:
    """Opens the network that a job saved. It needs neither the data nor Lightning.

    Parameters
    ----------
    job_dir : str or path
        A job's folder, its model.safetensors, or an output folder that holds just one job. Or the
        path that `sgai.save` was given.
    model : torch.nn.Module or None; default=None
        For a job with `model=custom`: an instance of that network. It gets the weights, and is
        returned in place of a Sequential.

    Returns
    -------
    torch.nn.Sequential
        In eval mode, from unstandardised (n_rows, n_features) to (n_rows, n_classes) logits, in
        float32. Pixels lie in 0..1, channel by channel. All but the paper's network also take
        samples in their own shape. It has `class_names` in the order of the logits, one sample's
        `input_shape`, a table's `feature_names` or None, the `preprocessing` that makes the
        features from a file, and the keys under `model` as its `architecture`.
    """
    path = model_file(job_dir)
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            description = json.loads(file.metadata()["sgai"])
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format {version}: upgrade sgai to read it")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return assemble(tensors, description, model)
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or not an sgai model: {first_line(error)}") from error


def assemble(
    tensors: Mapping[str, Tensor], description: dict[str, Any], model: nn.Module | None
) -> nn.Module:
    if "sha256" in description and description.pop("sha256") != checksum(tensors, description):
        raise ValueError("its content does not match its checksum")
    architecture = description.get("model", SLAB)
    extras = {k.removeprefix(EXTRA): v for k, v in tensors.items() if k.startswith(EXTRA)}
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(EXTRA)}
    network: Any
    if architecture["name"] == "custom":
        if not isinstance(model, nn.Module):
            raise InputError(
                f"this is a custom model, and sgai never imports what a file names. In Python, "
                f"open it with sgai.load(path, model=instance), an instance of "
                f"{architecture['_target_']}"
            )
        network = restore_into(model, tensors)
    elif model is not None:
        raise InputError(f"model= is only for custom models; this one is {architecture['name']}")
    elif not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("its weights are not finite")
    else:
        restore = restore_slab if architecture == SLAB else restore_built_in
        network = SavedNetwork(OrderedDict(restore(tensors, description).named_children()))
        network._extras = extras
    attributes = {
        "architecture": architecture,
        "class_names": description["class_names"],
        "input_shape": tuple(description["input_shape"]),
        "feature_names": description.get("feature_names"),
        "preprocessing": description.get("preprocessing", dict(PIXELS)),
    }
    if network is model:  # it keeps any attribute of its own
        free = [name for name in attributes if not hasattr(network, name)]
        names = vars(network).setdefault("_sgai_attributes", free)
        attributes = {name: attributes[name] for name in names}
    vars(network).update(attributes)
    return network.eval()
