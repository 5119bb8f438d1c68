"""The data that a checked config names."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sgai._utils.cache import Cache, cache_in
from sgai._utils.memo import Memo
from sgai.core.ranks import ALONE, Ranks
from sgai.core.source import RowSource
from sgai.core.target import Target
from sgai.core.vector_targets import Quantities
from sgai.data.custom import prepared, read_datamodule
from sgai.data.datamodule import TensorDataModule
from sgai.data.dataset import Dataset, Rows
from sgai.data.embedder import Embedder
from sgai.data.readers import DOWNLOADS, read_dataset
from sgai.data.tables.columns import bags_of, spans_of
from sgai.experiments.add_ons import instantiate_target
from sgai.experiments.config import own_device_index, why_no_regression
from sgai.experiments.job_name import texts_by_key
from sgai.experiments.trainer import quiet_lightning
from sgai.methods.base import TrainingSet
from sgai.methods.table import method_type

DATAMODULE_KEYS = ("val_fraction", "batch_size", "seed", "augment", "shots", "label_noise")


def load_data(
    config: Mapping[str, Any], memo: Memo | None = None, ranks: Ranks = ALONE
) -> TensorDataModule:
    memo = memo or Memo()
    options = {key: config[key] for key in DATAMODULE_KEYS}
    dataset = remembered_dataset(config, memo)
    return TensorDataModule(dataset, **options, cache=cache_of(config), memo=memo, ranks=ranks)


def remembered_dataset(config: Mapping[str, Any], memo: Memo) -> Dataset:
    keys, data_dir = config["data"], config["data_dir"]
    task = "classification" if why_no_regression(config) else config["task"]
    reading = task, method_type(config).reads_tokens(config) and keys["name"] == "table"
    if keys["name"] == "custom":
        read = partial(read_datamodule, partial(make_datamodule, keys), Path(data_dir))
    else:
        read = partial(
            read_dataset, keys, data_dir, cache_of(config), embedder_of(config), *reading
        )
    code = [config.get("code", {}).get(text) for text in texts_by_key(config).get("data", ())]
    return memo.get("data set", repr((keys, data_dir, config["backbone"], reading, code)), read)


def cache_of(config: Mapping[str, Any]) -> Cache:
    return cache_in(config["cache_dir"], config["cache_gb"])


def embedder_of(config: Mapping[str, Any]) -> Embedder | None:
    if not config["backbone"]:
        return None
    device, index = config["trainer"]["accelerator"], own_device_index(config["trainer"])
    return Embedder(config["data"]["name"], config["backbone"], cache_of(config), device, index)


def download_data(config: Mapping[str, Any]) -> None:
    """Fetches what `load_data` would, without reading it."""
    keys, data_dir = config["data"], Path(config["data_dir"])
    if keys["name"] == "custom":
        prepared(partial(make_datamodule, keys), data_dir)
    elif config["backbone"]:
        _ = Embedder(keys["name"], config["backbone"], device="cpu").backbone
    elif keys["name"] in DOWNLOADS:
        DOWNLOADS[keys["name"]](data_dir)


def make_datamodule(keys: Mapping[str, Any]) -> Any:
    quiet_lightning()
    return instantiate_target("data", keys)


def training_set(dataset: Dataset, rows: Rows, source: RowSource) -> TrainingSet:
    """One of the data set's splits, as a method takes it."""
    return TrainingSet(
        source,
        Quantities.single(rows.labels, rows.grouping)
        if rows.is_regression
        else Target(rows.labels.cpu(), dataset.class_names, grouping=rows.grouping),
        preprocessing=dataset.preprocessing,
        input_shape=dataset.input_shape,
        feature_names=dataset.feature_names,
        has_integers=dataset.has_integers,
        spans=list(spans_of(dataset.preprocessing).values()),
        bags=bags_of(dataset.preprocessing),
    )
