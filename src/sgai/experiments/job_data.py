"""The data that a checked config names."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from sgai._utils.cache import NO_CACHE, Cache
from sgai._utils.memo import Memo
from sgai._utils.ranks import ALONE, Ranks
from sgai.data.custom import prepared, read_datamodule
from sgai.data.datamodule import TensorDataModule
from sgai.data.dataset import Dataset
from sgai.data.readers import DOWNLOADS, read_dataset
from sgai.experiments.targets import instantiate_target
from sgai.experiments.trainer import quiet_lightning


def load_data(
    config: Mapping[str, Any], memo: Memo | None = None, ranks: Ranks = ALONE
) -> TensorDataModule:
    memo = memo or Memo()
    options = {key: config[key] for key in ("val_fraction", "batch_size", "seed", "augment")}
    dataset = remembered_dataset(config, memo)
    return TensorDataModule(dataset, **options, cache=cache_of(config), memo=memo, ranks=ranks)


def remembered_dataset(config: Mapping[str, Any], memo: Memo) -> Dataset:
    keys, data_dir = config["data"], config["data_dir"]
    if keys["name"] == "custom":
        read = partial(read_datamodule, partial(make_datamodule, keys), Path(data_dir))
    else:
        read = partial(read_dataset, keys, data_dir, cache_of(config))
    return memo.get("data set", repr((keys, data_dir)), read)


def cache_of(config: Mapping[str, Any]) -> Cache:
    max_bytes = int(config["cache_gb"] * 1e9)
    return Cache(Path(config["cache_dir"]), max_bytes) if max_bytes else NO_CACHE


def download_data(config: Mapping[str, Any]) -> None:
    """Fetches what `load_data` would, without reading it."""
    keys, data_dir = config["data"], Path(config["data_dir"])
    if keys["name"] == "custom":
        prepared(partial(make_datamodule, keys), data_dir)
    elif keys["name"] in DOWNLOADS:
        DOWNLOADS[keys["name"]](data_dir)


def make_datamodule(keys: Mapping[str, Any]) -> Any:
    quiet_lightning()
    return instantiate_target("data", keys)
