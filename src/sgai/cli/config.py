"""Checks a composed Hydra config, and turns it into plain Python values."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from platformdirs import user_cache_path

from sgai.cli.data_keys import PATH, checked_data
from sgai.errors import InputError
from sgai.options import COUNT, POSITIVE_COUNT, Method, Rule, checked, checked_optimizer, one_of

Config = dict[str, Any]

JOB_KEYS = ("lam", "protocol", "val_fraction", "epochs", "batch_size", "cache_gb")
TRAINER_RULES = {
    "accelerator": one_of("auto", "cpu", "gpu", "cuda", "mps"),
    "devices": Rule(
        "a count of 1 or more, or a list of device numbers such as [0,2]",
        lambda value: (
            bool(value) and all(map(COUNT.accepts, value))
            if isinstance(value, list)
            else POSITIVE_COUNT.accepts(value)
        ),
        lambda value: value,
    ),
    "precision": one_of("32-true", "64-true", "bf16-mixed", "16-mixed", 32, 64),
    "enable_progress_bar": one_of(True, False),
}
TRAINER_KEYS_SET_BY_THE_JOB = {
    "max_epochs": "set epochs",
    **dict.fromkeys(("strategy", "num_nodes"), "trainer.devices above 1 gives DDP on one machine"),
    **dict.fromkeys(
        ("callbacks", "default_root_dir", "enable_checkpointing", "logger", "plugins"),
        "for that, use sgai.SlabMLP with a Trainer of your own",
    ),
}


def checked_config(composed: DictConfig) -> Config:
    """The job's config with every value checked, `lam=1` made 1.0, and paths made absolute."""
    job_keys = [str(key) for key in composed if key != "hydra"]
    given = cast(
        Config, OmegaConf.to_container(OmegaConf.masked_copy(composed, job_keys), resolve=True)
    )
    method = Method.from_keys(given)
    config = {
        "data": checked_data(given.get("data"), given.pop("cifar10_folder", None)),
        **{key: checked_folder(key, given.get(key)) for key in ("data_dir", "cache_dir")},
        **asdict(method),
        **{key: checked(key, given.get(key)) for key in JOB_KEYS},
        "optimizer": checked_optimizer(given.get("optimizer", "adam")),
        "trainer": checked_trainer(given.get("trainer", {})),
    }
    if unknown := given.keys() - config.keys():
        raise InputError(f"{min(unknown)} is not a key; --help lists them")
    method.check_precision(config["trainer"].get("precision"))
    return config


def checked_folder(key: str, given: object) -> str:
    usual = {"data_dir": user_cache_path("sgai"), "cache_dir": user_cache_path("sgai") / "cache"}
    return checked(key, given or str(usual[key]), PATH)


def checked_trainer(trainer: Mapping[str, Any]) -> Config:
    """Keys without a rule go to Lightning as they are, and it checks them."""
    for key, advice in TRAINER_KEYS_SET_BY_THE_JOB.items():
        if key in trainer:
            raise InputError(f"trainer.{key} cannot be set: {advice}")
    return {
        key: checked(f"trainer.{key}", value, TRAINER_RULES[key]) if key in TRAINER_RULES else value
        for key, value in trainer.items()
    }
