"""Checks the keys that go with a backbone, and with the head for embeddings."""

from typing import Any

from sgai._utils.errors import InputError
from sgai.experiments.keys import PLAIN_KEYS
from sgai.options.architectures import SLAB_KEYS
from sgai.options.parts import AUTO_INIT, AUTO_READOUT

UNUSED_KEYS = (*SLAB_KEYS, "init", "readout", "refits", "max_rows", "augment")


def check_backbone(config: dict[str, Any]) -> None:
    data = config["data"]
    if not config["backbone"]:
        if "text" in data:
            raise InputError(
                "data.text needs a backbone, as in backbone=sentence-transformers/all-MiniLM-L6-v2"
            )
    elif data["name"] != "folder" and "text" not in data:
        raise InputError("backbone needs data=folder, or data=table with data.text=COLUMN")
    elif "size" in data:
        raise InputError("data.size has no effect beside a backbone, which has a size of its own")
    elif config["augment"] != "none":
        raise InputError("augment has no effect beside a backbone, which embeds each image once")


def for_embedding_head(config: dict[str, Any]) -> dict[str, Any]:
    """The config without the parts that `experiment=auto` names for tables."""
    if (config["init"], config["readout"]) == (AUTO_INIT, AUTO_READOUT):
        config = config | {key: PLAIN_KEYS[key].default for key in ("init", "readout")}
    for key in (*UNUSED_KEYS, *(["standardize"] if config["backbone"] else [])):
        if config[key] != PLAIN_KEYS[key].default:
            raise InputError(f"{key} has no effect on model=embedding, which has no settings")
    if config["protocol"] != "zero_epoch":
        raise InputError(
            f"model=embedding is never trained; for protocol={config['protocol']}, use model=mlp"
        )
    return config
