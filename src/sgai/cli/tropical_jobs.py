"""A job of sgai.train as the input of python -m sgai.tropical: its network and its data."""

import json
import os
from pathlib import Path

import numpy as np
import safetensors
from torch import nn

from sgai._utils.errors import InputError, first_line, unreadable
from sgai.data.dataset import Dataset
from sgai.experiments import results
from sgai.experiments.config import folder_or_default
from sgai.experiments.data_keys import absolute, checked_data, may_be_old
from sgai.models.storage import SavedNetwork, load, model_file
from sgai.options.architectures import SLAB
from sgai.tropical.examples import Example
from sgai.tropical.weight_files import is_sgai_model

ADVICE = "train one with python -m sgai.train model=mlp model.activation=relu"
PADDING = 0.1  # around the data, as a share of its range


def is_job(path: Path) -> bool:
    return path.is_dir() or is_sgai_model(path)


def architecture_name(file: Path) -> str:
    """Read from the header, as `load` would refuse a custom model with advice that is not ours."""
    with unreadable(file, "sgai model"), safetensors.safe_open(file, framework="pt") as content:
        return str(json.loads(content.metadata()["sgai"]).get("model", SLAB)["name"])


def read_mlp(path: Path) -> SavedNetwork:
    if (name := architecture_name(model_file(path))) != "mlp":
        raise InputError(f"{path} has model={name}, not a ReLU or LeakyReLU MLP: {ADVICE}")
    network: SavedNetwork = load(path)
    allowed = nn.Flatten, nn.Linear, nn.BatchNorm1d, nn.ReLU, nn.LeakyReLU, nn.Dropout
    for module in network:
        if not isinstance(module, allowed):
            kind = type(module).__name__
            raise InputError(f"{path} is an MLP with {kind}, not with ReLU or LeakyReLU: {ADVICE}")
    return network


def default_data_dir() -> str:
    return absolute(folder_or_default("data_dir", os.environ.get("SGAI_DATA_DIR")))


def read_job_data(path: Path) -> Dataset:
    """The data that the job was trained on. An InputError says why it cannot be had."""
    from sgai.data.readers import read_dataset  # torchvision takes seconds to import

    if (result := results.read_result(model_file(path).parent)) is None:
        raise InputError(f"the model has no {results.FILE_NAME} beside it to name its data")
    config = result["config"]
    keys = checked_data(config["data"], None)
    if config.get("backbone"):
        raise InputError("the job's rows are a backbone's embeddings")
    if keys["name"] == "custom":
        raise InputError("the job has data=custom, and code that a stored file names is never run")
    data_dir = str(config.get("data_dir"))
    if not Path(data_dir).is_dir():  # as for a job that was copied from another machine
        data_dir = default_data_dir()
    try:
        data = read_dataset(keys, data_dir)
        if may_be_old(keys) and data.fingerprint != result["data_fingerprint"]:
            data = read_dataset(keys | {"reading": 1}, data_dir)
    except (InputError, OSError) as error:
        raise InputError(f"the job's data cannot be read ({first_line(error)})") from error
    if data.fingerprint != result["data_fingerprint"]:
        raise InputError("the job's data has changed since it was trained")
    return data


def as_example(data: Dataset) -> Example:
    return Example(data.train.features, data.train.labels, data.test.features, data.test.labels)


def window_around(example: Example) -> np.ndarray:
    points = np.concatenate([example.features, example.test_features], dtype=float)
    low, high = points.min(0), points.max(0)
    padding = np.where(high > low, PADDING * (high - low), 1)
    return np.c_[low - padding, high + padding]
