"""Which keys have no effect on a job, so that a sweep need not run it again for their values."""

from collections.abc import Mapping
from typing import Any

from sgai.experiments.job_name import config_hash, relevant_keys
from sgai.options.architectures import is_slab
from sgai.options.parts import initializer_traits

TRAINING_KEYS = ("optimizer", "epochs", "batch_size", "scheduler", "early_stopping", "val_every")


def keys_without_effect(config: Mapping[str, Any]) -> set[str]:
    """`config` may be that of an earlier release, which lacks some keys."""
    idle = set(TRAINING_KEYS) if config["protocol"] == "zero_epoch" else set()
    if is_slab(config):
        idle |= {"rho", "beta"} - set(initializer_traits(config["init"]).gate_options)
        if (config.get("width") or config["rank"]) and config["init"] != "pca":
            idle.add("tau")
    return idle


def work_of(config: Mapping[str, Any]) -> str:
    """Equal for jobs that give the same network and the same scores."""
    idle = keys_without_effect(config)
    return config_hash({k: v for k, v in relevant_keys(config).items() if k not in idle})
