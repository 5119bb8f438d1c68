"""The one table of the methods, and the rules by which keys choose one. It imports no torch."""

from collections.abc import Collection, Mapping
from typing import Any

from sgai._utils import checks
from sgai._utils.checks import Option, checked, one_of
from sgai._utils.errors import InputError
from sgai.methods.base import Architecture, Keys, Method
from sgai.methods.embedding import Embedding
from sgai.methods.layerwise import Layerwise
from sgai.methods.options import AUTO_INIT, AUTO_READOUT, NETWORK_OPTIONS
from sgai.methods.slab import Slab
from sgai.methods.tabular import Tabular

METHODS: tuple[type[Method], ...] = (Slab, Tabular, Layerwise, Embedding)
MODEL_KEYS = {name: keys for method in METHODS for name, keys in method.models.items()}
MODEL = Option(
    "slab",
    one_of(*MODEL_KEYS),
    "The architecture. slab is the paper's network, and embedding the head for a backbone",
)
DEFAULT_MODEL = {"name": MODEL.default}


def method_type(keys: Keys) -> type[Method]:
    """By `model`. Two methods end in the paper's architecture, and `init` chooses between those."""
    model = keys.get("model", DEFAULT_MODEL)["name"]
    method = next((method for method in METHODS if model in method.models), None)
    if method is None:
        raise InputError(f"model={model} is unknown: upgrade sgai")
    is_auto = keys.get("init") == AUTO_INIT or keys.get("readout") == AUTO_READOUT
    return Tabular if method is Slab and is_auto else method


def restoring_method(description: Keys, tensor_names: Collection[str]) -> type[Method]:
    """For a model file, which records no `init`."""
    return Tabular if "polytopes.members" in tensor_names else method_type(description)


def method_of(keys: Keys) -> Method:
    return method_type(keys).from_keys(keys)


def with_auto_resolved(config: dict[str, Any]) -> dict[str, Any]:
    """`experiment=auto` is the tabular method, or for photographs the head for embeddings."""
    if config["init"] != AUTO_INIT:
        return config
    if is_table := config["data"]["name"] == "table":
        config = config | {
            "data": config["data"] | {"mark_gaps": config["data"].get("mark_gaps", True)}
        }
    method = method_type(config)
    is_head = method is Embedding or (method is Tabular and config["backbone"] and not is_table)
    return as_head(config) if is_head else config


def with_table_known(config: Keys, preprocessing: Keys, task: str) -> Keys:
    """Classes of a text alone get the head for embeddings too, as that can be updated."""
    is_text = "text" in preprocessing and not preprocessing["columns"]
    is_head = is_text and task == "classification" and method_type(config) is Tabular
    return as_head(config) if is_head else config


def as_head(config: Keys) -> dict[str, Any]:
    parts = ("init", "readout") if config["readout"] == AUTO_READOUT else ()
    return {**config, "model": {"name": "embedding"}} | {
        k: NETWORK_OPTIONS[k].default for k in parts
    }


def checked_model(model: Any) -> Architecture:
    given = dict(model) if isinstance(model, Mapping) else {"name": model}
    if "_target_" in given:  # any other key is an argument, even `name`
        if given["_target_"] is None:
            raise InputError("model=custom needs model._target_")
        target = checked("model._target_", given.pop("_target_"), checks.IMPORT_PATH)
        return {"name": "custom", "_target_": target, "arguments": given}
    name = checked("model", given.pop("name", None), MODEL.rule)
    keys = MODEL_KEYS[name]
    if unknown := given.keys() - keys.keys():
        raise InputError(f"model.{min(unknown)} is not a key of model={name}")
    return {"name": name} | {
        key: checked(f"model.{key}", given.get(key, option.default), option.rule)
        for key, option in keys.items()
    }
