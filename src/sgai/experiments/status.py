"""A job's state. Until it has a result, unfinished.json holds its config and its last error."""

import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sgai._utils.errors import InputError, first_line
from sgai._utils.files import write_atomically
from sgai.experiments.job_name import config_hash
from sgai.experiments.results import Result, check_config, read_result
from sgai.storage.header import has_whole_model
from sgai.storage.migrations import migrate_config

FILE_NAME = "unfinished.json"
CHECKPOINT = Path("checkpoints", "last.ckpt")
JOB_FILES = (
    *("model.safetensors", "diagnostics.json", "test_rows.csv"),
    *(str(CHECKPOINT), str(CHECKPOINT.with_name("best.ckpt"))),
)


@dataclass(frozen=True)
class Status:
    folder: Path
    config: Mapping[str, Any] | None
    result: Result | None
    error: str | None  # of the latest attempt; there may be an earlier result too

    @property
    def state(self) -> str:
        return "failed" if self.error else "finished" if self.result else "unfinished"


def read_status(folder: Path) -> Status:
    """Never raises: an unreadable file becomes the job's error."""
    unfinished = read_unfinished(folder)
    try:
        result = read_result(folder)
    except (InputError, OSError) as error:
        return Status(folder, unfinished.get("config"), None, first_line(error))
    return Status(folder, (result or unfinished).get("config"), result, unfinished.get("error"))


def checked_status(folder: Path) -> Status:
    """For running a sweep, where a result without its model does not count. A report needs none."""
    status = read_status(folder)
    return replace(status, result=None) if status.result and not has_whole_model(folder) else status


def read_unfinished(folder: Path) -> dict[str, Any]:
    try:
        content = json.loads((folder / FILE_NAME).read_bytes())
        content["config"] = migrate_config(content["config"])
        check_config(content["config"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}  # the next attempt writes it again
    return content


def mark_unfinished(folder: Path, config: Mapping[str, Any], error: str | None = None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"config": config, "error": error}, indent=2)
    write_atomically(folder / FILE_NAME, f"{text}\n".encode())


def mark_finished(folder: Path) -> None:
    (folder / FILE_NAME).unlink(missing_ok=True)


def require_own_folder(folder: Path, config: Mapping[str, Any]) -> None:
    """Refuses a folder that holds another config's work, or a user's file with a job's name."""
    begun = read_unfinished(folder).get("config")
    if result := read_result(folder):
        kind, owner = "result", result["config"]
    elif begun and (folder / CHECKPOINT).exists():
        kind, owner = "checkpoint", begun
    else:
        taken = [name for name in JOB_FILES if (folder / name).exists()]
        taken += [FILE_NAME] if not begun and (folder / FILE_NAME).exists() else []
        if taken and not is_folder_of(config, folder):
            raise InputError(f"a job would overwrite {folder / taken[0]}: choose another folder")
        return
    if config_hash(owner) != config_hash(config):
        is_code = config_hash({**owner, "code": 0}) == config_hash({**config, "code": 0})
        other = "another version of your code" if is_code else "another config"
        raise InputError(f"{folder} holds the {kind} of {other}: choose another folder")


def is_folder_of(config: Mapping[str, Any], folder: Path) -> bool:
    """By its name or its checkpoint, for a job that has lost its JSON files."""
    own = config_hash(config)
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(folder / CHECKPOINT) as archive:
        # `History.owner` has the hash. Unpickling it would need torch, which is slow to import.
        pickles = (archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))
        if any(own.encode() in content for content in pickles):
            return True
    return folder.name.endswith(own)
