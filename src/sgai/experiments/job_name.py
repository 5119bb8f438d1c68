"""A job's identity: its folder name, and a hash of the keys and the code that affect its result."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sgai._utils.user_code import current_sources
from sgai.experiments.keys import KEYS
from sgai.methods.base import MAX_NAME_LENGTH
from sgai.methods.options import parametrization_for
from sgai.methods.table import DEFAULT_MODEL, method_type

KEYS_WITHOUT_EFFECT = ("data_dir", "cache_dir", "cache_gb", "trainer.enable_progress_bar")
# These are always in the hash. Never add one: later keys count only away from their defaults, so
# that a sweep finds the jobs that an earlier release has run.
FORMAT_1_KEYS = {
    *("tau", "rho", "beta", "standardize", "init", "readout", "components", "rank", "patches"),
    *("refits", "solver", "seed", "lam", "protocol", "val_fraction", "epochs", "batch_size"),
    *("data", "optimizer", "trainer.accelerator", "trainer.devices", "trainer.precision"),
}
GROUP_DEFAULTS = {"model": DEFAULT_MODEL, "callbacks": {}, "logger": {}}
RUN_LABEL = (
    "SGAI_RUN_LABEL"  # the variable in which a sweep passes the swept keys that a name lacks
)

TRAINING_KEYS = (
    "parametrization",
    "optimizer",
    "epochs",
    "batch_size",
    "scheduler",
    "early_stopping",
    "val_every",
)

DOTTED_NAME = re.compile(r"\w+(\.\w+)+")


def job_name(config: Mapping[str, Any]) -> str:
    parts = [
        plain(data_label(config)) or "data",
        *([plain(Path(config["backbone"]).name)] if config["backbone"] else []),
        *method_type(config).name_parts(config),
        f"seed{config['seed']}",
        config_hash(config),
    ]
    return "-".join(parts)


def plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:MAX_NAME_LENGTH].lstrip(".-")


def config_hash(config: Mapping[str, Any]) -> str:
    return hash_of(relevant_keys(config))


def hash_of(keys: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()[:10]


def relevant_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that tell this job from others."""
    trainer = {k: v for k, v in config["trainer"].items() if is_relevant(f"trainer.{k}", v)}
    keys = {k: v for k, v in config.items() if is_relevant(k, v) and k != "parametrization"}
    # Its default in a name is null, by which jobs without the key were trained.
    if (own := parametrization_of(config)) != parametrization_of(
        {**config, "parametrization": None}
    ):
        keys["parametrization"] = own
    return keys | {"trainer": trainer}


def parametrization_of(config: Mapping[str, Any]) -> str | None:
    """The one in effect. None for a job that it does not affect."""
    if config["protocol"] == "zero_epoch" or "parametrization" in method_type(config).unused_keys:
        return None
    return parametrization_for(config["parametrization"], config["readout"])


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


def keys_without_effect(config: Mapping[str, Any]) -> set[str]:
    """A sweep need not run a job again for their other values."""
    idle = set(TRAINING_KEYS) if config["protocol"] == "zero_epoch" else set()
    return idle | method_type(config).idle_keys(config)


def work_of(config: Mapping[str, Any]) -> str:
    """Equal for jobs that give the same network and the same scores."""
    idle = keys_without_effect(config)
    return hash_of({k: v for k, v in relevant_keys(config).items() if k not in idle})


def code_versions(config: Mapping[str, Any]) -> dict[str, str]:
    """A hash for each of the user's import paths, and for each file that a model is given.

    It imports the user's modules: call it only for a config that the user has just given.
    """
    sources, versions = current_sources(), {}
    for key, values in texts_by_key(config).items():
        for text, is_target in values.items():
            # Such as pretrained weights. A DataModule's files count through the data's fingerprint.
            if key == "model._target_" and not is_target and is_file(text):
                if text not in sources.digests:
                    sources.digests[text] = hashlib.sha256(Path(text).read_bytes()).hexdigest()[:16]
                versions[text] = sources.digests[text]
            elif DOTTED_NAME.fullmatch(text):
                versions[text] = sources.digest(text, imports=is_target)
    return {text: version for text, version in versions.items() if version}


def is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # too long for a name
        return False


def texts_by_key(config: Mapping[str, Any]) -> dict[str, dict[str, bool]]:
    """For each part that affects the result: its texts, and whether each is an import path.

    An argument's text may name code too, as in +model.block=my_blocks.Wide. Loggers change nothing.
    """
    parts = {
        "init": {"_target_": config["init"], "arguments": config["init_args"]},
        "readout": {"_target_": config["readout"], "arguments": config["readout_args"]},
        "data": config["data"],
        "model._target_": config["model"],
        **{f"callbacks.{name}": keys for name, keys in config["callbacks"].items()},
    }
    return {
        key: dict(texts_in([{"_target_": part["_target_"]}, part.get("arguments")]))
        for key, part in parts.items()
        if "_target_" in part
    }


def texts_in(value: Any, key: Any = None) -> Iterator[tuple[str, bool]]:
    if isinstance(value, str):
        yield value, key == "_target_"
    elif isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(inner, name)
