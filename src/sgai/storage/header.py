"""A model file's name, description and checksum. A sweep checks its jobs with it, without torch."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors

from sgai._utils.errors import InputError
from sgai.storage.migrations import checksum_order, migrate_description

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 4
# What reading a file that is damaged, or no model of sgai's, can raise.
READ_ERRORS = (safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError)


def stored_description(file: Path) -> dict[str, Any]:
    """As it was written, in any format."""
    with safetensors.safe_open(file, framework="numpy") as opened:
        return json.loads(opened.metadata()["sgai"])


def read_description(file: Path) -> dict[str, Any]:
    """In today's format. The package's docstring lists the fields."""
    description = stored_description(file)
    if (version := description["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{file} has format {version}: upgrade sgai to read it")
    return migrate_description(description)


def checksum(contents: Mapping[str, Any], description: Mapping[str, Any]) -> str:
    """Of each tensor's bytes. safetensors has no checksum, so a flipped bit would go unnoticed."""
    described = {key: value for key, value in description.items() if key != "sha256"}
    total = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for name in checksum_order(contents, description):
        total.update(contents[name])
    return total.hexdigest()


def is_intact(contents: Mapping[str, Any], file: Path) -> bool:
    description = stored_description(file)
    return description.get("sha256") in (None, checksum(contents, description))


def has_whole_model(folder: Path) -> bool:
    try:
        tensors = safetensors.deserialize((folder / FILE_NAME).read_bytes())
        return is_intact({name: tensor["data"] for name, tensor in tensors}, folder / FILE_NAME)
    except (OSError, *READ_ERRORS):
        return False
