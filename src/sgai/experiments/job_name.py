"""A job's folder name: a part for people to read, and a hash of all that affects the result."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sgai.experiments.keys import KEYS
from sgai.options.architectures import EMBEDDING, SLAB, is_slab
from sgai.options.parts import AUTO_INIT

KEYS_WITHOUT_EFFECT = ("data_dir", "cache_dir", "cache_gb", "trainer.enable_progress_bar")
# These are always in the hash. Never add one: later keys count only away from their defaults, so
# that a sweep finds the jobs that an earlier release has run.
FORMAT_1_KEYS = {
    *("tau", "rho", "beta", "standardize", "init", "readout", "components", "rank", "patches"),
    *("refits", "solver", "seed", "lam", "protocol", "val_fraction", "epochs", "batch_size"),
    *("data", "optimizer", "trainer.accelerator", "trainer.devices", "trainer.precision"),
}
GROUP_DEFAULTS = {"model": SLAB, "callbacks": {}, "logger": {}}
MAX_PART_LENGTH = 40
RUN_LABEL = (
    "SGAI_RUN_LABEL"  # the variable in which a sweep passes the swept keys that a name lacks
)


def job_name(config: Mapping[str, Any]) -> str:
    size = next(key for key in ("width", "rank", "tau") if config.get(key) is not None)
    cut = f"tau{config['tau']:g}" if size == "tau" else f"{size}{config[size]}"
    method = [
        config["init"][-MAX_PART_LENGTH:],
        *([] if config["readout"] == "mean" else [config["readout"][-MAX_PART_LENGTH:]]),
        config["protocol"],
    ]
    parts = [
        plain(data_label(config)) or "data",
        *([plain(Path(config["backbone"]).name)] if config.get("backbone") else []),
        *([] if is_slab(config) else [model_label(config)[:MAX_PART_LENGTH]]),
        *([] if config.get("model") == EMBEDDING else method),
        *([cut] if is_slab(config) and config["init"] != AUTO_INIT else []),
        f"seed{config['seed']}",
        config_hash(config),
    ]
    return "-".join(parts)


def plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:MAX_PART_LENGTH].lstrip(".-")


def config_hash(config: Mapping[str, Any]) -> str:
    text = json.dumps(relevant_keys(config), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def relevant_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that tell this job from others."""
    trainer = {k: v for k, v in config["trainer"].items() if is_relevant(f"trainer.{k}", v)}
    # The old reading names the jobs that used it before it had a key.
    data = {k: v for k, v in config["data"].items() if (k, v) != ("reading", 1)}
    relevant = {k: v for k, v in config.items() if is_relevant(k, v)}
    return relevant | {"data": data, "trainer": trainer}


def is_relevant(key: str, value: Any) -> bool:
    default = GROUP_DEFAULTS.get(key, KEYS[key].default if key in KEYS else ...)
    is_unused = key not in FORMAT_1_KEYS and value == default
    return not is_unused and key not in KEYS_WITHOUT_EFFECT


def data_label(config: Mapping[str, Any]) -> str:
    """A built-in data set's name, the last part of the user's path, or a DataModule's class."""
    data = config["data"]
    if "_target_" in data:
        return data["_target_"].rpartition(".")[2]
    return Path(data.get("path", data["name"])).name


def model_label(config: Mapping[str, Any]) -> str:
    """An architecture's name, or that of the user's own class or function."""
    model = config.get("model", SLAB)
    return model.get("_target_", model["name"]).rpartition(".")[2]
