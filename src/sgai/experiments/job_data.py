"""The data that a checked config names."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sgai._utils.cache import Cache, cache_in
from sgai._utils.memo import Memo
from sgai._utils.ranks import ALONE, Ranks
from sgai.data.backbones.embedder import Embedder
from sgai.data.custom import prepared, read_datamodule
from sgai.data.datamodule import TensorDataModule
from sgai.data.dataset import Dataset
from sgai.data.files.bit_depth import FULL
from sgai.data.readers import DOWNLOADS, read_dataset
from sgai.experiments.own_code import texts_by_key
from sgai.experiments.targets import instantiate_target
from sgai.experiments.trainer import quiet_lightning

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
    if keys["name"] == "custom":
        read = partial(read_datamodule, partial(make_datamodule, keys), Path(data_dir))
    else:
        read = partial(read_dataset, keys, data_dir, cache_of(config), embedder_of(config))
    code = [config.get("code", {}).get(text) for text in texts_by_key(config).get("data", ())]
    return memo.get("data set", repr((keys, data_dir, config["backbone"], code)), read)


def earlier_fingerprint(dataset: Dataset) -> str | None:
    """As releases made it that left out a backbone's settings, if they embedded the same pixels."""
    if not (embedded := dataset.embedded):
        return None
    if dataset.preprocessing["backbone"].get("levels") not in (None, list(FULL)):
        return None
    return replace(dataset, embedded=embedded._replace(digests=embedded.digests[1:])).fingerprint


def cache_of(config: Mapping[str, Any]) -> Cache:
    return cache_in(config["cache_dir"], config["cache_gb"])


def embedder_of(config: Mapping[str, Any]) -> Embedder | None:
    if not config["backbone"]:
        return None
    device, devices = (config["trainer"].get(key) for key in ("accelerator", "devices"))
    index = devices[0] if isinstance(devices, list) else None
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
