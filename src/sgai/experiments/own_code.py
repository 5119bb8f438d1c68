"""The version of the user's own code that a config names. It is part of a job's identity."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sgai._utils.sources import current_sources

DOTTED_NAME = re.compile(r"\w+(\.\w+)+")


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
        "init": {"_target_": config["init"]},
        "readout": {"_target_": config["readout"]},
        "data": config["data"],
        "model._target_": config.get("model", {}),
        **{f"callbacks.{name}": keys for name, keys in config.get("callbacks", {}).items()},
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
