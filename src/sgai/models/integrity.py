"""The model file's name and checksum. It needs no torch, so a sweep can check its jobs quickly."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors

FILE_NAME = "model.safetensors"
SLAB_TENSORS = ("0.weight", "0.bias", "2.weight", "2.bias")


def checksum_of_bytes(contents: Mapping[str, Any], description: Mapping[str, Any]) -> str:
    """safetensors has no checksum, so a flipped bit would go unnoticed."""
    total = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in SLAB_TENSORS if description["format_version"] == 1 else sorted(contents):
        total.update(contents[name])
    return total.hexdigest()


def has_whole_model(folder: Path) -> bool:
    try:
        tensors = safetensors.deserialize((folder / FILE_NAME).read_bytes())
        with safetensors.safe_open(folder / FILE_NAME, framework="numpy") as file:
            description = json.loads(file.metadata()["sgai"])
        stored = description.pop("sha256", None)
        return stored in (None, checksum_of_bytes({k: v["data"] for k, v in tensors}, description))
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return False


def stored_preprocessing(folder: Path) -> dict[str, Any]:
    """Of a folder that has a whole model."""
    with safetensors.safe_open(folder / FILE_NAME, framework="numpy") as file:
        return json.loads(file.metadata()["sgai"]).get("preprocessing", {})
