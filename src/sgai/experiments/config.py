"""Checks a composed Hydra config, and turns it into plain Python values."""

import math
import os
from collections.abc import Mapping
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from platformdirs import user_cache_path

from sgai._utils.checks import Rule, checked
from sgai._utils.errors import InputError
from sgai._utils.user_code import import_callable
from sgai.experiments.add_ons import ADD_ONS, checked_add_ons, needs_logger
from sgai.experiments.data_keys import checked_data
from sgai.experiments.job_name import code_versions
from sgai.experiments.keys import PLAIN_KEYS, TRAINER_KEYS
from sgai.methods.base import is_own
from sgai.methods.table import MODEL, checked_model, method_of, method_type, with_auto_resolved
from sgai.training.options import OPTIMIZER, checked_optimizer

Config = dict[str, Any]

DEFAULT_FOLDERS = {"data_dir": "", "cache_dir": "cache"}  # within the user's cache folder
CLASS_KEYS = ("class_weight", "shots", "label_noise")
TRAINER_KEYS_SET_BY_THE_JOB = {
    "max_epochs": "set epochs",
    "strategy": "trainer.devices or trainer.num_nodes above 1 gives DDP",
    **{group: f"set +{group}.NAME._target_" for group in ADD_ONS},
    **dict.fromkeys(
        ("default_root_dir", "enable_checkpointing", "plugins"),
        "for that, use sgai.SlabMLP with a Trainer of your own",
    ),
}


def checked_config(composed: DictConfig) -> Config:
    """The job's checked keys. If they name code of the user's, `code` holds its versions."""
    config = checked_keys(composed)
    return config | ({"code": code} if (code := code_versions(config)) else {})


def checked_keys(composed: DictConfig) -> Config:
    """Every value checked, `lam=1` made 1.0, and paths made absolute."""
    job_keys = [str(key) for key in composed if key != "hydra"]
    given = cast(
        Config, OmegaConf.to_container(OmegaConf.masked_copy(composed, job_keys), resolve=True)
    )
    given |= {key: folder_or_default(key, given.get(key)) for key in DEFAULT_FOLDERS}
    given["cifar10_folder"] = given.get("cifar10_folder") or None  # as from an empty variable
    plain = {
        key: checked(key, given.pop(key, option.default), option.rule)
        for key, option in PLAIN_KEYS.items()
    }
    config = {
        "data": checked_data(given.pop("data", None), plain.pop("cifar10_folder")),
        "model": checked_model(given.pop("model", MODEL.default)),
        **plain,
        "optimizer": checked_optimizer(given.pop("optimizer", OPTIMIZER.default)),
        "trainer": checked_trainer(given.pop("trainer", {})),
        **{group: checked_add_ons(group, given.pop(group, None)) for group in ADD_ONS},
    }
    if given:
        raise InputError(f"{min(given)} is not a key; --help lists them")
    for group in ("data", "model"):
        require_finite(group, config[group].get("arguments"))
    for group in ("trainer", "init_args", "readout_args", *ADD_ONS):
        require_finite(group, config[group])
    for key in ("early_stopping", "val_every"):
        is_needed = config[key] and config["protocol"] != "zero_epoch"
        if is_needed and not config["val_fraction"] and config["data"]["name"] != "custom":
            raise InputError(f"{key} needs validation rows: set val_fraction above 0")
    is_unscored = config["data"].get("test_fraction") == 0 and not config["val_fraction"]
    if is_unscored and config["protocol"] != "zero_epoch":
        raise InputError(
            "data.test_fraction=0 leaves no rows to score the training on: set val_fraction above "
            "0, or protocol=zero_epoch"
        )
    if not config["logger"] and any(map(needs_logger, config["callbacks"].values())):
        raise InputError("a callback that monitors has nowhere to write: add logger=csv")
    check_backbone(config)
    method = method_type(config := with_auto_resolved(config))
    for key in method.unused_keys:
        if config[key] != PLAIN_KEYS[key].default:
            raise InputError(method.why_unused(key, config))
    if config["task"] == "regression" and (reason := why_no_regression(config)):
        raise InputError(f"task=regression {reason}")
    config["init_args"] = taken_arguments(config, "init", method.built_in_arguments(config))
    config["readout_args"] = taken_arguments(config, "readout", {})
    method.from_keys(config).check_precision(config["trainer"].get("precision"))
    return config


def why_no_regression(config: Mapping[str, Any]) -> str | None:
    if not method_type(config).can_regress:
        return "needs experiment=auto, and no photographs: the other models only predict classes"
    if config["data"]["name"] not in ("table", "arrays"):
        return "needs data=table or data=arrays"
    key = next((key for key in CLASS_KEYS if config[key]), None)
    return key and f"does not go with {key}, which needs classes"


def taken_arguments(config: Config, part: str, built_in: Mapping[str, Rule]) -> Config | None:
    """A built-in part drops those of the user's own, so that one sweep can have both."""
    given = config[f"{part}_args"] or {}
    if not is_own(config[part]):
        names = sorted(given.keys() & built_in.keys())
        given = {key: checked(f"{part}_args.{key}", given[key], built_in[key]) for key in names}
    return given or None


def require_finite(key: str, value: Any) -> None:
    """result.json holds the config, and JSON has no infinity or NaN."""
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key} cannot be {value}: give a finite number, or quote it as text")
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            require_finite(f"{key}.{name}", inner)


def folder_or_default(key: str, given: Any) -> Any:
    return given or str(user_cache_path("sgai") / DEFAULT_FOLDERS[key])


def checked_trainer(trainer: Mapping[str, Any]) -> Config:
    """Keys that sgai does not declare go to Lightning as they are, and it checks them."""
    for key, advice in TRAINER_KEYS_SET_BY_THE_JOB.items():
        if key in trainer:
            raise InputError(f"trainer.{key} cannot be set: {advice}")
    return dict(trainer) | {
        key: checked(f"trainer.{key}", trainer[key], option.rule)
        for key, option in TRAINER_KEYS.items()
        if key in trainer
    }


def check_import_paths(config: Config) -> None:
    """Imports the user's own parts. Call it only for a config that the user has just given."""
    for group in ("data", "model"):
        if target := config[group].get("_target_"):
            import_callable(f"{group}._target_", target)
    for group in ADD_ONS:
        for name, keys in config[group].items():
            import_callable(f"{group}.{name}._target_", keys["_target_"])
    method_of(config).check_import_paths()


def device_count(trainer: Mapping[str, Any]) -> int:
    devices = trainer.get("devices", 1)
    return len(devices) if isinstance(devices, list) else devices


def own_device_index(trainer: Mapping[str, Any]) -> int:
    """The number of this rank's GPU on its machine."""
    devices = trainer.get("devices", 1)
    local_rank = int(os.environ.get("LOCAL_RANK", 0)) if rank_count(trainer) > 1 else 0
    return devices[local_rank] if isinstance(devices, list) else local_rank


def node_count(trainer: Mapping[str, Any]) -> int:
    return trainer.get("num_nodes", 1)


def rank_count(trainer: Mapping[str, Any]) -> int:
    return node_count(trainer) * device_count(trainer)


def check_backbone(config: dict[str, Any]) -> None:
    data = config["data"]
    if not config["backbone"]:
        if "text" in data and not method_type(config).reads_tokens(config):
            raise InputError(
                "data.text needs experiment=auto, or a backbone, as in "
                "backbone=sentence-transformers/all-MiniLM-L6-v2"
            )
    elif data["name"] != "folder" and "text" not in data:
        raise InputError("backbone needs data=folder, or data=table with data.text=COLUMN")
    elif "size" in data:
        raise InputError("data.size has no effect beside a backbone, which has a size of its own")
    elif config["augment"] != "none":
        raise InputError("augment has no effect beside a backbone, which embeds each image once")
