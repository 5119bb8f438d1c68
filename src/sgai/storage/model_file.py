"""model.safetensors: a finished network, with no pickle and no need for the data."""

import json
import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sgai._utils.errors import InputError, first_line
from sgai._utils.files import write_atomically
from sgai._utils.global_state import standard_settings
from sgai.core.scaling import Standardizer, standardizer_in
from sgai.data.dataset import PIXELS
from sgai.inference.predictor import Predictor, explaining_extras
from sgai.inference.rows import RowReader
from sgai.methods.base import Architecture
from sgai.methods.table import DEFAULT_MODEL, checked_model, restoring_method
from sgai.storage.header import (
    FILE_NAME,
    FORMAT_VERSION,
    READ_ERRORS,
    checksum,
    is_intact,
    read_description,
    stored_description,
)
from sgai.storage.migrations.tensors import migrate_extras

EXTRA = "extra."  # begins the names of tensors that are no part of the network


class SavedNetwork(nn.Sequential):
    """What `sgai.load` returns. As a module, it maps (n, d) features to logits, or to a quantity.

    Its methods take the kind of raw rows that it was trained on: a frame, dictionaries, an array,
    texts or paths of images.
    """

    architecture: Architecture  # the keys under `model`
    class_names: list[str]  # in the order of the logits; none for a quantity
    input_shape: tuple[int, ...]  # of one sample before flattening
    feature_names: list[str] | None  # a table's
    preprocessing: dict[str, Any]  # from a file to the features
    _extras: dict[str, Tensor]  # for `explain`, `reject` and `sgai.update`

    def __getstate__(self) -> dict[str, Any]:
        """Only the commands use the other extras, and they read them from the file."""
        state = super().__getstate__() | {"_extras": explaining_extras(self._extras)}
        state.pop("_reader", None)
        return state

    @property
    def positive_class(self) -> int:
        """Of two classes, the index of the one that a threshold decides on."""
        return self.preprocessing.get("positive", 1) if len(self.class_names) == 2 else 1

    @cached_property
    def _reader(self) -> RowReader:
        return RowReader(self.preprocessing, self.input_shape)

    def _predictor(self) -> Predictor:
        return Predictor(self, self._reader, self.class_names, self._extras)

    def predict(self, rows: Any) -> np.ndarray:
        """The (n_rows,) classes or numbers. A class's name such as "3" becomes the number."""
        return self._predictor().predict(self._reader.features(rows))

    def predict_proba(self, rows: Any) -> np.ndarray:
        """The (n_rows, n_classes) probabilities, in the order of `class_names`."""
        return self._predictor().predict_proba(self._reader.features(rows))

    def predict_interval(self, rows: Any, coverage: float = 0.9) -> np.ndarray:
        """The (n_rows, 2) ends of a regression's intervals."""
        return self._predictor().predict_interval(self._reader.features(rows), coverage)

    def explain(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """As `AutoClassifier.explain`."""
        return self._predictor().explain(self._reader.features(rows), *self._reader.places(rows))


def save(
    network: nn.Sequential,
    path: Path,
    class_names: Sequence[str],
    input_shape: Sequence[int],
    preprocessing: Mapping[str, Any] = PIXELS,
    feature_names: Sequence[str] | None = None,
    architecture: Architecture = DEFAULT_MODEL,
    extras: Mapping[str, Tensor] | None = None,
    *,
    replace: bool = True,
) -> None:
    """`path` is the file, or an existing folder. Of two writers to a new name, one is refused."""
    file = path / FILE_NAME if path.is_dir() else path
    replace, tensors = replace and os.path.lexists(file), stored_tensors(network, extras or {})
    description = {
        "format_version": FORMAT_VERSION,
        "model": architecture,
        "class_names": list(class_names),
        "input_shape": list(input_shape),
        "feature_names": feature_names,
        "preprocessing": preprocessing,
    }
    description["sha256"] = checksum(as_bytes(tensors), description)
    # One entry: safetensors orders several at random, and equal models should be equal files.
    content = safetensors.torch.save(tensors, {"sgai": json.dumps(description)})
    try:
        write_atomically(file, content, replace=replace)
    except FileExistsError as error:
        raise InputError(f"another process has just written {file}: give a new name") from error


def stored_tensors(network: nn.Module, extras: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies, as safetensors takes neither tied weights nor the channels-last layout."""
    named = network.state_dict() | {EXTRA + name: tensor for name, tensor in extras.items()}
    return {k: v.cpu().clone(memory_format=torch.contiguous_format) for k, v in named.items()}


def weights_and_extras(
    tensors: Mapping[str, Tensor],
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The inverse of `stored_tensors`."""
    extras = {k.removeprefix(EXTRA): v for k, v in tensors.items() if k.startswith(EXTRA)}
    return {k: v for k, v in tensors.items() if not k.startswith(EXTRA)}, extras


def as_bytes(tensors: Mapping[str, Tensor]) -> dict[str, memoryview]:
    return {k: tensor.flatten().view(torch.uint8).numpy().data for k, tensor in tensors.items()}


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
        return bool(stored_description(file))
    except (OSError, *READ_ERRORS):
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
        features from a file, and the keys under `model` as its `architecture`. A regression has no
        `class_names`, and gives (n_rows, 1) predictions in float64.

        Its methods `predict`, `predict_proba`, `predict_interval` and `explain` take raw rows,
        as the estimators do: a frame, a list of dictionaries, an array, texts or paths of images.
    """
    path = model_file(job_dir)
    try:
        description, tensors = read_description(path), safetensors.torch.load_file(path)
        if not is_intact(as_bytes(tensors), path):
            raise ValueError("its content does not match its checksum")
        return assemble(tensors, description, model)
    except InputError:
        raise
    except READ_ERRORS as error:
        raise InputError(f"{path} is damaged or not an sgai model: {first_line(error)}") from error


def assemble(
    tensors: Mapping[str, Tensor], description: dict[str, Any], model: nn.Module | None
) -> nn.Module:
    architecture, (tensors, extras) = description["model"], weights_and_extras(tensors)
    network: Any
    if "_target_" in architecture:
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
        description = description | {"model": checked_model(architecture)}
        restored = restoring_method(description, tensors).restore(tensors, description)
        network = SavedNetwork(OrderedDict(restored.named_children()))
        network._extras = migrate_extras(extras)
    attributes = {
        "architecture": architecture,
        "class_names": description["class_names"],
        "input_shape": tuple(description["input_shape"]),
        "feature_names": description["feature_names"],
        "preprocessing": description["preprocessing"],
    }
    if network is model:  # it keeps any attribute of its own
        free = [name for name in attributes if not hasattr(network, name)]
        names = vars(network).setdefault("_sgai_attributes", free)
        attributes = {name: attributes[name] for name in names}
    vars(network).update(attributes)
    return network.eval()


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
