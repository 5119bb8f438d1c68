"""Lets a job whose files are now read differently keep its result, or go on as it began."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from sgai._utils.errors import InputError
from sgai._utils.memo import Memo
from sgai.data.dataset import Dataset
from sgai.data.readers import read_dataset
from sgai.experiments.data_keys import may_be_old
from sgai.experiments.job_data import cache_of, earlier_fingerprint, embedder_of, remembered_dataset
from sgai.models.integrity import has_whole_model, stored_preprocessing

log = logging.getLogger(__name__)

Config = Mapping[str, Any]


def config_that_gives(fingerprint: str, config: Config, memo: Memo) -> Config | None:
    """`config`, with the old reading if only that gives the fingerprint. None if neither does."""
    if config["backbone"] or not may_be_old(config["data"]):
        return config if remembered_dataset(config, memo).fingerprint == fingerprint else None

    def first_reading() -> Dataset | None:
        old = old_dataset(with_reading(config, 1))
        return old if old and old.fingerprint == fingerprint else None

    def changes() -> str | None:
        try:
            new = remembered_dataset(config, memo)
        except InputError as error:
            if not first_reading():
                raise
            return f"it is refused ({error})"
        if new.fingerprint == fingerprint:
            return ""
        return differences(old, new) if (old := first_reading()) else None

    if not (changed := memo.get("reading", (repr(config["data"]), fingerprint), changes)):
        return None if changed is None else config
    log.warning(
        "warning: %s is now read differently: %s. This job keeps the old reading, which "
        "data.reading=1 gives to any job; data.reading=2 runs it anew, under another name",
        *(Path(config["data"]["path"]).name, changed),
    )
    return with_reading(config, 1)


def is_data_of(fingerprint: str, config: Config, folder: Path, memo: Memo) -> bool:
    """Whether the data is that of a finished job, if it is encoded as the job's model says."""
    new = remembered_dataset(config, memo)
    if fingerprint == earlier_fingerprint(new):
        return True
    if not has_whole_model(folder) or (plan := stored_preprocessing(folder)).get("kind") != "table":
        return False
    if not (old := old_dataset({**config, "data": {**config["data"], "stored_plan": plan}})):
        return False
    if fingerprint not in (old.fingerprint, earlier_fingerprint(old)):
        return False
    log.warning(
        "warning: %s is now read differently: %s. This job keeps its result and its model; another "
        "hydra.sweep.dir runs it anew",
        *(Path(config["data"]["path"]).name, differences(old, new)),
    )
    return True


def with_reading(config: Config, reading: int | None) -> Config:
    return {**config, "data": {**config["data"], "reading": reading}} if reading else config


def old_dataset(config: Config) -> Dataset | None:
    """The data as it was once read, or None if it is refused. Its notes would only confuse."""
    readers = logging.getLogger("sgai.data")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        return read_dataset(
            config["data"], config["data_dir"], cache_of(config), embedder_of(config)
        )
    except InputError:
        return None
    finally:
        readers.setLevel(level)


def differences(old: Dataset, new: Dataset) -> str:
    before, now = old.preprocessing, new.preprocessing
    if now.get("levels") and now["levels"] != before["levels"]:
        return "16-bit images are scaled by the range that they use, not by 65,535"
    if now["kind"] != "table":
        return "palette images that are grey have one channel, not three"
    if before["file_columns"] != now["file_columns"]:
        return "its header gives the columns other names or types"
    if before["label"] != now["label"]:
        return f"the labels come from column {now['label']!r}, not {before['label']!r}"
    columns, changes = {column["name"]: column for column in now["columns"]}, []
    for column in before["columns"]:
        if (found := columns.get(name := column["name"])) is None:
            changes.append(f"{name!r} is left out ({now.get('left_out', {}).get(name, 'empty')})")
        elif found.get("kind") != column.get("kind") or ("fill" in found) != ("fill" in column):
            changes.append(f"{name!r} is read as {found.get('kind', 'categories')}")
        elif found != column:
            changes.append(
                f"{name!r} has other {'categories' if 'categories' in found else 'constants'}"
            )
    more = f", and {len(changes) - 12:,} more" if len(changes) > 12 else ""
    return f"column {', '.join(changes[:12])}{more}" if changes else "its test rows differ"


def checkpoint_fingerprint(path: Path) -> str | None:
    """That of the data which a checkpoint was trained on."""
    with suppress(Exception):  # the job itself reports a damaged checkpoint
        history = torch.load(path, "cpu", weights_only=True)["callbacks"]["History"]
        return history["owner"].split()[1]  # after the config's hash
    return None
